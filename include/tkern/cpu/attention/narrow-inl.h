// The narrow kernel: online softmax for few query rows, in groups that share each K and V vector.

class NarrowKernel : KernelBase {
 public:
  static constexpr int kGroupRows = kNarrowRows;

  explicit NarrowKernel(const KernelContext& context)
      : KernelBase(context), fast_formats_(call_.precision == Precision::fast ? kFastFormats : 0) {
    fill(scores_, int64_t{kGroupRows} * kTileKeys + kLanes, 0.0F);
  }

  static int group_rows(int64_t left) { return next_group_rows(left); }

  void load_queries(const QueryRow* rows, const RowGroup& group) const {
    for (int r = group.first; r < group.first + group.count; ++r) {
      load_query(call_, rows[r], memory_.queries + r * query_stride_);
#if HWY_TARGET == HWY_AVX2
      if (fast_formats_ != 0)
        round_fast_query(memory_.queries + r * query_stride_, query_stride_, fast_queries(r));
#endif
      if (!call_.integer_query || fast_formats_ != 0) continue;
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
    if (contains(fast_formats_, tile.k_format)) {
      return codecs_.score_fast(rows, group.count, fast_queries(group.first), scores_, prefetcher);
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
    keys == kNarrowTileKeys ? weigh_rows(group, kNarrowTileKeys) : weigh_rows(group, keys);
  }

  void mix(const RowGroup& group, const KeyTile& tile, int keys, Prefetcher& prefetcher) {
    const auto mix_tile = contains(fast_formats_, tile.v_format) ? codecs_.mix_fast : codecs_.mix;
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
  [[nodiscard]] FastQueries fast_queries(int64_t first) const {
    return {memory_.fast_queries + first * (query_stride_ / kGroupSize), memory_.query_scales + first};
  }

  /// Inlined, so that the loops over a whole tile unroll.
  HWY_INLINE void weigh_rows(const RowGroup& group, int keys) {
    for (int64_t r = 0; r < group.count; ++r) {
      float* scores = scores_ + r * kTileKeys;
      const Vec before = splat(memory_.maxima[group.first + r]);
      Vec max = before;
      HWY_UNROLL(6)
      for (int j = 0; j < keys; j += kLanes) max = hn::Max(load(scores + j), max);
      max = hn::MaxOfLanes(Floats(), max);
      Vec sum = zeros();
      HWY_UNROLL(6)
      for (int j = 0; j < keys; j += kLanes) {
        const Vec weight = weight_of(load(scores + j), max);
        store(weight, scores + j);
        sum = hn::Add(sum, weight);
      }
      const Vec rescale = weight_of(before, max);
      float* sums = memory_.sums + (group.first + r) * kLanes;
      store(hn::MulAdd(load(sums), rescale, sum), sums);
      memory_.maxima[group.first + r] = hn::GetLane(max);
      rescales_[r] = hn::GetLane(rescale);
    }
  }

  HWY_ALIGN float scores_[kGroupRows * kTileKeys + kLanes];
  float rescales_[kGroupRows] = {};
  FormatSet fast_formats_;  ///< If any, they include those of integer_query.
};
