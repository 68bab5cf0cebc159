// The narrow kernel: online softmax for few query rows, in groups that share each K and V vector.

class NarrowKernel : KernelBase {
 public:
  static constexpr int kGroupRows = kNarrowRows;

  explicit NarrowKernel(const KernelContext& context) : KernelBase(context) {
    fill(scores_, int64_t{kGroupRows} * kTileKeys + kLanes, 0.0F);
  }

  static int group_rows(int64_t left) { return next_group_rows(left); }

  void load_queries(const QueryRow* rows, const RowGroup& group) const {
    for (int r = group.first; r < group.first + group.count; ++r) {
      load_query(call_, rows[r], memory_.queries + r * query_stride_);
      if (dots_.narrow_formats != 0)
        dots_.round_query(memory_.queries + r * query_stride_, query_stride_, fast_queries(r));
      if (!call_.integer_query) continue;
      memory_.query_scales[r] = round_query(memory_.queries + r * query_stride_, query_stride_,
                                            memory_.integer_queries + r * query_stride_);
    }
  }

  void reset(const RowGroup& group) const {
    fill(memory_.outputs + group.first * output_stride_, group.count * output_stride_, 0.0F);
    fill(memory_.sums + int64_t{group.first} * kLanes, int64_t{group.count} * kLanes, 0.0F);
    for (int r = group.first; r < group.first + group.count; ++r) memory_.maxima[r] = -kLargestFloat;
  }

  void open(const KeyTile& /*tile*/) const {}

  void score(const RowGroup& group, const KeyTile& tile, int keys, Prefetcher& prefetcher) {
    const TileRows rows{tile.k, keys, call_.head_dim(), tile.k_format, tile.k_scale};
    const int64_t first = group.first * query_stride_;
    if (contains(dots_.narrow_formats, tile.k_format)) {
      return dots_.score_rows(rows, group.count, fast_queries(group.first), scores_, prefetcher);
    }
    if (call_.integer_query && contains(kIntegerScoreFormats, tile.k_format)) {
      const IntegerQueries queries{memory_.integer_queries + first, memory_.query_scales + group.first};
      return codecs_.score_integers(rows, group.count, queries, scores_, prefetcher);
    }
    codecs_.score(rows, group.count, memory_.queries + first, scores_, prefetcher);
  }

  void adjust(const RowGroup& group, Coverage coverage, const float* bias) {
    const int whole = coverage.keys / kLanes * kLanes;
    for (int64_t r = 0; r < group.count; ++r) {
      float* scores = scores_ + r * kTileKeys;
      apply_score_rule(call_,
                       ScoreRun{scores, coverage.keys, coverage.biased ? bias + r * kTileKeys : nullptr});
      if (whole == coverage.keys) continue;
      store(hn::IfThenElse(first_lanes(coverage.keys - whole), load(scores + whole), splat(-kInfinity)),
            scores + whole);
    }
  }

  /// Turns the scores into weights, and updates the running maxima and sums.
  void weigh(const RowGroup& group, int keys) {
    if (keys == kTileKeys) return weigh_rows(group, kTileKeys);
    keys == kNarrowTileKeys ? weigh_rows(group, kNarrowTileKeys) : weigh_rows(group, keys);
  }

  void mix(const RowGroup& group, const KeyTile& tile, int keys, Prefetcher& prefetcher) {
    const bool on_bytes = contains(dots_.narrow_formats, tile.v_format);
    for (int64_t r = 0; on_bytes && keys % kFastKeyBlock != 0 && r < group.count; ++r) {
      const int64_t end = round_up(keys, kLanes);
      fill(scores_ + r * kTileKeys + end, round_up(keys, kFastKeyBlock) - end, 0.0F);
    }
    const auto mix_tile = on_bytes ? dots_.mix_rows : codecs_.mix;
    mix_tile({tile.v, keys, call_.value_dim(), tile.v_format, tile.v_scale}, group.count,
             {scores_, rescales_, memory_.outputs + group.first * output_stride_}, prefetcher);
  }

  /// The last tile's weights as [row][kTileKeys], and what its maxima did to earlier ones.
  [[nodiscard]] const float* weights() const { return scores_; }
  [[nodiscard]] const float* rescales() const { return rescales_; }

  [[nodiscard]] float sum(int row) const { return sum_of_lanes(load(memory_.sums + int64_t{row} * kLanes)); }

  [[nodiscard]] FloatRows outputs(const RowGroup& group) const {
    return {memory_.outputs + group.first * output_stride_, output_stride_};
  }

 private:
  [[nodiscard]] FastQueryGroup* fast_queries(int64_t first) const {
    return memory_.fast_queries + first * (query_stride_ / kGroupSize);
  }

  /// Inlined, so that the loops over a whole tile unroll. All maxima come first, to hide their latency.
  HWY_INLINE void weigh_rows(const RowGroup& group, int keys) {
    HWY_ALIGN float falls[max_of(kGroupRows, kLanes)] = {};
    float* const maxima = memory_.maxima + group.first;
    for (int64_t r = 0; r < group.count; ++r) {
      Vec max = splat(maxima[r]);
      HWY_UNROLL(12)
      for (int j = 0; j < keys; j += kLanes) max = hn::Max(load(scores_ + r * kTileKeys + j), max);
      const float top = max_of_lanes(max);
      falls[r] = maxima[r] - top;
      maxima[r] = top;
    }
    Vec sums[kGroupRows];
    for (int64_t r = 0; r < group.count; ++r) {
      float* scores = scores_ + r * kTileKeys;
      const Vec max = splat(maxima[r]);
      Vec sum = zeros();
      HWY_UNROLL(6)
      for (int j = 0; j < keys; j += kLanes) {
        const Vec weight = weight_of(load(scores + j), max);
        store(weight, scores + j);
        sum = hn::Add(sum, weight);
      }
      sums[r] = sum;
    }
    store(weight_of(load(falls), zeros()), rescales_);
    for (int64_t r = 0; r < group.count; ++r) {
      float* kept = memory_.sums + (group.first + r) * kLanes;
      store(hn::MulAdd(load(kept), splat(rescales_[r]), sums[r]), kept);
    }
  }

  HWY_ALIGN float scores_[kGroupRows * kTileKeys + kLanes];
  HWY_ALIGN float rescales_[max_of(kGroupRows, kLanes)] = {};
};
