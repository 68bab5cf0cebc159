// The wide kernel: online softmax for many query rows. Rows lie in the lanes, in panels, so softmax needs no
// step across lanes. K and V are never transposed, only broadcast element by element from a tile that is
// decoded once for all panels. Scores and outputs are kept transposed, so one microkernel does both products.

/// Broadcasts for each panel load: the accumulators fill three quarters of the registers.
inline constexpr int kPanelHeight = kRegisters * 3 / 4 / kPanelVectors;
static_assert(kTileKeys % kPanelHeight == 0 && kTileKeys % kLanes == 0);

/// to[column][row] = from[row][column], for multiples of 4.
HWY_MAYBE_UNUSED HWY_NOINLINE void transpose(const float* from, int64_t from_stride, int64_t rows,
                                             int64_t columns, float* to, int64_t to_stride) {
  if (kLanes == 16 && (rows | columns) % kLanes == 0) {  // with fewer lanes, whole shuffles gain nothing
    for (int64_t c = 0; c < columns; c += kLanes) {
      for (int64_t r = 0; r < rows; r += kLanes) {
        Vec square[kLanes];
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kLanes; ++i) square[i] = load(from + (r + i) * from_stride + c);
        transpose_square(square);
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kLanes; ++i) store(square[i], to + (c + i) * to_stride + r);
      }
    }
    return;
  }
  const hn::Full128<float> d;
  for (int64_t c = 0; c < columns; c += 4) {
    for (int64_t r = 0; r < rows; r += 4) {
      const float* in = from + r * from_stride + c;
      float* out = to + c * to_stride + r;
      const auto row0 = hn::LoadU(d, in);
      const auto row1 = hn::LoadU(d, in + from_stride);
      const auto row2 = hn::LoadU(d, in + 2 * from_stride);
      const auto row3 = hn::LoadU(d, in + 3 * from_stride);
      const auto low_even = hn::InterleaveLower(d, row0, row2);
      const auto low_odd = hn::InterleaveLower(d, row1, row3);
      const auto high_even = hn::InterleaveUpper(d, row0, row2);
      const auto high_odd = hn::InterleaveUpper(d, row1, row3);
      hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, out);
      hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, out + to_stride);
      hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, out + 3 * to_stride);
    }
  }
}

/// Calls `take(offset, v, sum)` with each vector of the Height x kPanelRows sums over i < depth of
/// scalars[h * height_stride + i * depth_stride] * panel[i], where panel[i] is kPanelRows wide.
template <int Height, class Take>
HWY_INLINE void for_panel_sums(const float* scalars, int64_t height_stride, int64_t depth_stride,
                               const float* panel, int64_t depth, const Take& take) {
  Vec sums[size_t{Height}][kPanelVectors];
  HWY_UNROLL(12)
  for (int h = 0; h < Height; ++h) sums[h][0] = sums[h][1] = zeros();
  HWY_UNROLL(4)
  for (const float* end = panel + depth * kPanelRows; panel != end;
       panel += kPanelRows, scalars += depth_stride) {
    const Vec first = load(panel);
    const Vec second = load(panel + kLanes);
    HWY_UNROLL(12)
    for (int h = 0; h < Height; ++h) {
      const Vec scalar = splat(scalars[h * height_stride]);
      sums[h][0] = hn::MulAdd(scalar, first, sums[h][0]);
      sums[h][1] = hn::MulAdd(scalar, second, sums[h][1]);
    }
  }
  HWY_UNROLL(2)
  for (int64_t v = 0; v < kPanelVectors; ++v) {
    HWY_UNROLL(12)
    for (int64_t h = 0; h < Height; ++h) take(h * kPanelRows + v * kLanes, v, sums[h][v]);
  }
}

/// Stores those sums in `out`; with `Accumulate`, added to `out` times `rescales`.
template <int Height, bool Accumulate>
HWY_INLINE void multiply_panel(const float* scalars, int64_t height_stride, int64_t depth_stride,
                               const float* panel, int64_t depth, const float* rescales, float* out) {
  for_panel_sums<Height>(
      scalars, height_stride, depth_stride, panel,
      depth, [=](int64_t at, int64_t v, Vec sum) HWY_ATTR __attribute__((always_inline)) {
        store(Accumulate ? hn::MulAdd(load(out + at), load(rescales + v * kLanes), sum) : sum, out + at);
      });
}

HWY_MAYBE_UNUSED HWY_NOINLINE void score_panel(const float* key_tile, int64_t keys, int64_t dim,
                                               const float* queries, float* scores, Prefetcher& prefetcher) {
  const int64_t stride = tile_stride(dim);
  PrefetchPass ahead(prefetcher, ceil_div(keys, kPanelHeight));
  for (int64_t j = 0; j < keys; j += kPanelHeight) {
    ahead.burst();
    multiply_panel<kPanelHeight, false>(key_tile + j * stride, stride, 1, queries,
                                        min_of(dim, kScoreChannels), nullptr, scores + j * kPanelRows);
  }
  if (dim <= kScoreChannels) return;
  HWY_ALIGN float ones[kPanelRows];
  fill(ones, kPanelRows, 1.0F);
  for (int64_t i = kScoreChannels; i < dim; i += kScoreChannels) {
    for (int64_t j = 0; j < keys; j += kPanelHeight) {
      multiply_panel<kPanelHeight, true>(key_tile + j * stride + i, stride, 1, queries + i * kPanelRows,
                                         min_of(dim - i, kScoreChannels), ones, scores + j * kPanelRows);
    }
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE void mix_panel(const float* value_tile, int64_t keys, int64_t dim,
                                             const float* weights, const float* rescales, float* outputs,
                                             Prefetcher& prefetcher) {
  const int64_t stride = tile_stride(dim);
  const int64_t end = round_up(dim, 4);
  int64_t tall_end = end / kPanelHeight * kPanelHeight;
  if (tall_end % 4 != 0) tall_end -= kPanelHeight;
  PrefetchPass ahead(prefetcher, tall_end / kPanelHeight);
  int64_t i = 0;
  for (; i < tall_end; i += kPanelHeight) {
    ahead.burst();
    multiply_panel<kPanelHeight, true>(value_tile + i, 1, stride, weights, keys, rescales,
                                       outputs + i * kPanelRows);
  }
  for (; i < end; i += 4) {
    multiply_panel<4, true>(value_tile + i, 1, stride, weights, keys, rescales, outputs + i * kPanelRows);
  }
}

/// Of `max` and one vector of rows' scores, for a multiple of four keys.
HWY_INLINE Vec largest_score(const float* scores, const float* end, Vec max) {
  for (const float* at = scores; at != end; at += int64_t{4} * kPanelRows) {
    const Vec first = hn::Max(load(at), load(at + kPanelRows));
    const Vec second = hn::Max(load(at + int64_t{2} * kPanelRows), load(at + int64_t{3} * kPanelRows));
    max = hn::Max(hn::Max(first, second), max);
  }
  return max;
}

/// Turns a panel's scores into weights, and updates its running maxima and sums.
HWY_MAYBE_UNUSED HWY_NOINLINE void weigh_panel(int64_t keys, float* scores, float* maxima, float* sums,
                                               float* rescales) {
  // Four sums at a time hide the latency, and lose less of small weights.
  for (int64_t j = keys; j % 4 != 0; ++j) fill(scores + j * kPanelRows, kPanelRows, -kInfinity);
  for (int v = 0; v < kPanelRows; v += kLanes) {
    float* const end = scores + v + round_up(keys, 4) * kPanelRows;
    const Vec before = load(maxima + v);
    const Vec max = largest_score(scores + v, end, before);
    Vec sum = zeros();
    for (float* at = scores + v; at != end; at += int64_t{4} * kPanelRows) {
      Vec weights[4];
      HWY_UNROLL(4)
      for (int64_t j = 0; j < 4; ++j) weights[j] = weight_of(load(at + j * kPanelRows), max);
      HWY_UNROLL(4)
      for (int64_t j = 0; j < 4; ++j) store(weights[j], at + j * kPanelRows);
      sum = hn::Add(sum, hn::Add(hn::Add(weights[0], weights[1]), hn::Add(weights[2], weights[3])));
    }
    const Vec rescale = weight_of(before, max);
    store(rescale, rescales + v);
    store(max, maxima + v);
    store(hn::MulAdd(load(sums + v), rescale, sum), sums + v);
  }
}

class WideKernel : protected KernelBase {
 public:
  static constexpr int kGroupRows = kPanelRows;

  explicit WideKernel(const KernelContext& context) : KernelBase(context) {
    fill(scores_, int64_t{kPanelRows} * kTileKeys, 0.0F);
    fill(transposed_, int64_t{kPanelRows} * kTileKeys + kLanes, 0.0F);
  }

  static int group_rows(int64_t left) { return static_cast<int>(min_of(left, kPanelRows)); }

  void load_queries(const QueryRow* rows, const RowGroup& group) const {
    const int64_t stride = tile_stride(call_.head_dim());
    for (int r = 0; r < group.count; ++r)
      load_query(call_, rows[group.first + r], memory_.staging + r * stride);
    fill(memory_.staging + group.count * stride, (kPanelRows - group.count) * stride, 0.0F);
    float* const panel = memory_.queries + group.first * query_stride_;
    transpose(memory_.staging, stride, kPanelRows, query_stride_, panel, kPanelRows);
    if (dots_.wide_formats != 0)
      dots_.panel.pack_queries(panel, query_stride_, call_.scale, packed_queries(group));
  }

  void reset(const RowGroup& group) const {
    reset_outputs(group);
    fill(memory_.sums + group.first, kPanelRows, 0.0F);
  }

  void open(const KeyTile& tile) const {
    open_rows({tile.k, tile.count, call_.head_dim(), tile.k_format, tile.k_scale}, kPanelHeight,
              codecs_.decode_keys, dots_.panel.keys, memory_.key_tile);
    open_rows({tile.v, tile.count, call_.value_dim(), tile.v_format, tile.v_scale}, 4, codecs_.decode_values,
              dots_.panel.values, memory_.value_tile);
  }

  void score(const RowGroup& group, const KeyTile& tile, int keys, Prefetcher& prefetcher) {
    if (contains(dots_.wide_formats, tile.k_format)) {
      return dots_.panel.score(memory_.key_tile, keys, call_.head_dim(), packed_queries(group), call_.scale,
                               scores_, prefetcher);
    }
    score_panel(memory_.key_tile, keys, call_.head_dim(), memory_.queries + group.first * query_stride_,
                scores_, prefetcher);
  }

  void adjust(const RowGroup& group, Coverage coverage, const float* bias) {
    if (coverage.biased)
      transpose(bias, kTileKeys, round_up(group.count, 4), round_up(coverage.keys, 4), transposed_,
                kPanelRows);
    apply_score_rule(call_,
                     ScoreRun{scores_, coverage.keys * kPanelRows, coverage.biased ? transposed_ : nullptr});
  }

  void weigh(const RowGroup& group, int keys) {
    weigh_panel(keys, scores_, memory_.maxima + group.first, memory_.sums + group.first, rescales_);
  }

  void mix(const RowGroup& group, const KeyTile& tile, int keys, Prefetcher& prefetcher) {
    const auto mix_tile = contains(dots_.wide_formats, tile.v_format) ? dots_.panel.mix : mix_panel;
    mix_tile(memory_.value_tile, keys, call_.value_dim(), scores_, rescales_,
             memory_.outputs + group.first * output_stride_, prefetcher);
  }

  const float* weights() {
    transpose(scores_, kPanelRows, kTileKeys, kPanelRows, transposed_, kTileKeys);
    return transposed_;
  }
  [[nodiscard]] const float* rescales() const { return rescales_; }

  [[nodiscard]] float sum(int row) const { return memory_.sums[row]; }

  [[nodiscard]] FloatRows outputs(const RowGroup& group) const {
    const int64_t stride = tile_stride(call_.value_dim());
    transpose(memory_.outputs + group.first * output_stride_, kPanelRows, round_up(call_.value_dim(), kLanes),
              round_up(group.count, 4), memory_.staging, stride);
    return {memory_.staging, stride};
  }

 protected:
  void open_rows(const TileRows& rows, int step, Codecs::Decode decode, const TilePacking& packing,
                 float* tile) const {
    const bool packs = contains(dots_.wide_formats, rows.format);
    if (packs && rows.format == Format::bf16 && packing.from_bf16 != nullptr)
      return packing.from_bf16(rows, tile);
    decode(rows.format, rows.rows, round_up(rows.count, step), rows.dim, rows.fp8_scale, tile,
           tile_stride(rows.dim));
    if (packs) packing.in_place(tile, rows.count, rows.dim);
  }

  [[nodiscard]] float* packed_queries(const RowGroup& group) const {
    return memory_.packed_queries + group.first * query_stride_ / 2;
  }

  void reset_outputs(const RowGroup& group) const {
    fill(memory_.outputs + group.first * output_stride_, kPanelRows * output_stride_, 0.0F);
    fill(memory_.maxima + group.first, kPanelRows, -kLargestFloat);
  }

  HWY_ALIGN float scores_[kTileKeys * kPanelRows];
  HWY_ALIGN float transposed_[kTileKeys * kPanelRows + kLanes];
  HWY_ALIGN float rescales_[kPanelRows] = {};
};
