// The wide kernel on AMX, for operands that amx_packing-inl.h has laid out.
//
// The tile unit sleeps after a fraction of a microsecond without work, and takes as long again to wake. So a
// panel's mix is put off, and runs step by step among the exponentials of the next panel.

static_assert(kPanelRows == kBlockSide && kTileKeys % kBlockSide == 0 && kGroupSize == kBlockSide);

/// outputs = outputs * rescales + weights . V for one panel, in blocks of 32 channels.
class AmxMix {
 public:
  /// `weights` are pairs, with zeros up to a whole step.
  void start(const float* values, int64_t keys, int64_t dim, const float* weights, const float* rescales,
             float* outputs) {
    values_ = values, weights_ = weights, outputs_ = outputs, stride_ = tile_stride(dim);
    block_steps_ = ceil_div(keys, kBlockSide), steps_left_ = block_steps_ * ceil_div(dim, kBlockSide);
    for (int v = 0; v < kPanelRows; v += kLanes) store(load(rescales + v), rescales_ + v);
  }

  [[nodiscard]] int64_t steps_left() const { return steps_left_; }

  HWY_INLINE void step() {
    if (step_ == 0) BlockSums::clear();
    const float* const upper = values_ + step_ * kBlockSide * stride_;
    BlockSums().add(upper, upper + kTileSide, 4 * stride_, weights_ + step_ * kTileSide * kPanelRows);
    --steps_left_;
    if (++step_ < block_steps_) return;
    add_stored_block();  // while the tiles multiply
    BlockSums().store(block_);
    step_ = 0, values_ += kBlockSide, has_block_ = true;
  }

  HWY_NOINLINE void finish() {
    while (steps_left_ > 0) step();
    add_stored_block();
  }

 private:
  static constexpr int64_t kSums = kBlockSide * kPanelRows;

  HWY_INLINE void add_stored_block() {
    if (!has_block_) return;
    const Vec factors[] = {load(rescales_), load(rescales_ + kLanes)};
    float* const out = outputs_;
    for (int64_t first = 0; first < kSums; first += int64_t{8} * kPanelRows) {
      for_panel_vectors<8>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
        const int64_t at = first + h * kPanelRows + v * kLanes;
        store(hn::MulAdd(load(out + at), factors[v], load(block_ + at)), out + at);
      });
    }
    outputs_ = out + kSums, has_block_ = false;
  }

  HWY_ALIGN float block_[kSums];
  HWY_ALIGN float rescales_[kPanelRows];
  const float *values_ = nullptr, *weights_ = nullptr;
  float* outputs_ = nullptr;
  int64_t stride_ = 0, block_steps_ = 0, step_ = 0, steps_left_ = 0;
  bool has_block_ = false;
};

class AmxKernel : public WideKernel {
 public:
  explicit AmxKernel(const KernelContext& context)
      : WideKernel(context), mantissa_(mantissa_of(call_.scale)) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the driver takes its kernel as a template
  void open(const KeyTile& tile) {
    mix_.finish();
    WideKernel::open(tile);
  }

  /// The scores still lack `factor_`.
  HWY_NOINLINE void score(const RowGroup& group, const KeyTile& /*tile*/, int keys, Prefetcher& prefetcher) {
    const int64_t stride = tile_stride(call_.head_dim()), pairs = query_stride_ / 2;
    const float* const queries = packed_queries(group);
    PrefetchPass ahead(prefetcher, ceil_div(keys, kBlockSide) * (pairs / kTileSide));
    for (int64_t j = 0; j < keys; j += kBlockSide) {
      BlockSums::clear();
      const float* const upper = memory_.key_tile + j * stride;
      for (int64_t i = 0; i < pairs; i += kTileSide) {
        BlockSums().add(upper + i, upper + kTileSide * stride + i, 4 * stride, queries + i * kPanelRows);
        ahead.burst();
      }
      BlockSums().store(scores_ + j * kPanelRows);
    }
    factor_ = mantissa_, prefetcher_ = &prefetcher;
  }

  void adjust(const RowGroup& group, Coverage coverage, const float* bias) {
    if (!coverage.biased && call_.softcap == 0.0F) return;
    for (int at = 0; at < coverage.keys * kPanelRows; at += kLanes)
      store(hn::Mul(load(scores_ + at), splat(factor_)), scores_ + at);
    factor_ = 1.0F;
    WideKernel::adjust(group, coverage, bias);
  }

  /// As weigh_panel.
  HWY_NOINLINE void weigh(const RowGroup& group, int keys) {
    for (int64_t j = keys; j % 4 != 0; ++j) fill(scores_ + j * kPanelRows, kPanelRows, -kInfinity);
    float *const maxima = memory_.maxima + group.first, *const sums = memory_.sums + group.first;
    const int64_t fours = ceil_div(keys, 4), steps = mix_.steps_left();
    const Vec factor = splat(factor_);
    Vec max[kPanelVectors], sum[kPanelVectors] = {zeros(), zeros()};
    for_panel_vectors<1>([&](int64_t, int64_t v) TKERN_VECTOR_LAMBDA {
      const float* const first = scores_ + v * kLanes;
      const Vec largest = largest_score(first, first + 4 * fours * kPanelRows, splat(-kInfinity));
      max[v] = hn::Max(hn::Mul(largest, factor), load(maxima + v * kLanes));
    });
    float* pairs = pairs_[turn_];
    PrefetchPass ahead(*prefetcher_, ceil_div(fours, 4));
    for (int64_t i = 0; i < fours; ++i, pairs += int64_t{2} * kPanelRows) {
      while (mix_.steps_left() * fours > steps * (fours - 1 - i)) mix_.step();
      if (i % 4 == 0) ahead.burst();
      for_panel_vectors<1>([&](int64_t, int64_t v) TKERN_VECTOR_LAMBDA {
        float* const at = scores_ + 4 * i * kPanelRows + v * kLanes;
        Vec w[4];
        HWY_UNROLL(4)
        for (int64_t j = 0; j < 4; ++j) {  // Rounded as in `adjust`, so not fused with the subtraction.
          w[j] = weight_of(in_register(hn::Mul(load(at + j * kPanelRows), factor)), max[v]);
          store(w[j], at + j * kPanelRows);
        }
        store(weight_pairs(w[0], w[1]), pairs + v * kLanes);
        store(weight_pairs(w[2], w[3]), pairs + kPanelRows + v * kLanes);
        sum[v] = hn::Add(sum[v], hn::Add(hn::Add(w[0], w[1]), hn::Add(w[2], w[3])));
      });
    }
    fill(pairs, (round_up(2 * fours, kTileSide) - 2 * fours) * kPanelRows, 0.0F);
    for_panel_vectors<1>([&](int64_t, int64_t v) TKERN_VECTOR_LAMBDA {
      const Vec rescale = weight_of(load(maxima + v * kLanes), max[v]);
      store(rescale, rescales_ + v * kLanes);
      store(max[v], maxima + v * kLanes);
      store(hn::MulAdd(load(sums + v * kLanes), rescale, sum[v]), sums + v * kLanes);
    });
  }

  void mix(const RowGroup& group, const KeyTile& /*tile*/, int keys, Prefetcher& /*prefetcher*/) {
    mix_.finish();
    mix_.start(memory_.value_tile, keys, call_.value_dim(), pairs_[turn_], rescales_,
               memory_.outputs + group.first * output_stride_);
    turn_ = 1 - turn_;
  }

  [[nodiscard]] FloatRows outputs(const RowGroup& group) {
    mix_.finish();
    return WideKernel::outputs(group);
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  AmxMix mix_;
  HWY_ALIGN float pairs_[2][kTileKeys / 2 * kPanelRows];
  int turn_ = 0;
  float mantissa_, factor_ = 1.0F;
  Prefetcher* prefetcher_ = nullptr;
};
