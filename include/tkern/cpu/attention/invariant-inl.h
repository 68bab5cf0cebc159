// Prefill for chunk_invariant: the wide kernel, adding in the narrow kernel's order and so giving its bits.
// The narrow kernel has a chain of additions in each lane, over channels or keys kLanes apart. Here the lanes
// are rows, so those chains run one after another. On float formats the mix has the same order in both.

/// Two chains are short, so they run together and are added in registers.
inline constexpr int kChainHeight = kPanelHeight / 2;
inline constexpr int kChainSums = kChainHeight * kPanelRows;

/// Calls `take(offset, sum)` with each vector of the sums of a chain and the one two further.
template <class Take>
HWY_INLINE void for_chain_pair_sums(const float* keys, int64_t stride, const float* queries, int64_t depth,
                                    const Take& take) {
  Vec sums[2][kChainHeight][kPanelVectors];
  const auto step = [&](bool first) TKERN_VECTOR_LAMBDA {
    HWY_UNROLL(2)
    for (int64_t c = 0; c < 2; ++c) {
      const float* const panel = queries + 2 * c * kPanelRows;
      const Vec rows[] = {in_register(load(panel)), in_register(load(panel + kLanes))};
      for_panel_vectors<kChainHeight>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
        const Vec key = splat(keys[h * stride + 2 * c]);
        sums[c][h][v] = hn::MulAdd(key, rows[v], first ? zeros() : sums[c][h][v]);
      });
    }
    keys += kLanes, queries += int64_t{kLanes} * kPanelRows;
  };
  step(true);
  for (int64_t i = 1; i < depth; ++i) step(false);
  for_panel_vectors<kChainHeight>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
    take(h * kPanelRows + v * kLanes, hn::Add(sums[0][h][v], sums[1][h][v]));
  });
}

/// Four neighbouring chains add up as a 128-bit block does in store_four_sums, and then the blocks as there.
HWY_MAYBE_UNUSED HWY_NOINLINE void score_in_chains(const float* key_tile, int64_t keys, int64_t dim,
                                                   const float* queries, float* scores,
                                                   Prefetcher& prefetcher) {
  constexpr int kBlocks = kLanes / 4;
  const int64_t stride = tile_stride(dim), depth = ceil_div(dim, kLanes);
  PrefetchPass ahead(prefetcher, ceil_div(keys, kChainHeight));
  HWY_ALIGN float blocks[kBlocks][kChainSums];
  for (int64_t j = 0; j < keys; j += kChainHeight) {
    ahead.burst();
    HWY_UNROLL(1)
    for (int64_t b = 0; b < kBlocks; ++b) {
      const float *key = key_tile + j * stride + 4 * b, *query = queries + 4 * b * kPanelRows;
      float* const out = blocks[b];
      for_chain_pair_sums(key, stride, query, depth,
                          [&](int64_t at, Vec sum) TKERN_VECTOR_LAMBDA { store(sum, out + at); });
      for_chain_pair_sums(key + 1, stride, query + kPanelRows, depth,
                          [&](int64_t at, Vec sum)
                              TKERN_VECTOR_LAMBDA { store(hn::Add(load(out + at), sum), out + at); });
    }
    HWY_UNROLL(12)
    for (int at = 0; at < kChainSums; at += kLanes) {
      Vec sums[kBlocks];
      HWY_UNROLL(4)
      for (int b = 0; b < kBlocks; ++b) sums[b] = load(blocks[b] + at);
      HWY_UNROLL(2)
      for (int half = kBlocks / 2; half > 0; half /= 2) {
        HWY_UNROLL(2)
        for (int b = 0; b < half; ++b) sums[b] = hn::Add(sums[b], sums[b + half]);
      }
      store(sums[0], scores + j * kPanelRows + at);
    }
  }
}

/// As weigh_panel, with `sums` as [chain][row].
HWY_MAYBE_UNUSED HWY_NOINLINE void weigh_in_chains(int64_t keys, float* scores, float* maxima, float* sums,
                                                   float* rescales) {
  constexpr int64_t kRound = int64_t{kLanes} * kPanelRows;
  for (int64_t j = keys; j % kLanes != 0; ++j) fill(scores + j * kPanelRows, kPanelRows, -kInfinity);
  for (int v = 0; v < kPanelRows; v += kLanes) {
    float* const end = scores + v + round_up(keys, kLanes) * kPanelRows;
    const Vec before = load(maxima + v);
    const Vec max = largest_score(scores + v, end, before);
    const Vec rescale = weight_of(before, max);
    for (int64_t first = 0; first < kRound; first += int64_t{4} * kPanelRows) {
      Vec chains[4] = {zeros(), zeros(), zeros(), zeros()};
      for (float* at = scores + v; at != end; at += kRound) {
        Vec weights[4];
        HWY_UNROLL(4)
        for (int64_t c = 0; c < 4; ++c) weights[c] = weight_of(load(at + first + c * kPanelRows), max);
        HWY_UNROLL(4)
        for (int64_t c = 0; c < 4; ++c) {
          store(weights[c], at + first + c * kPanelRows);
          chains[c] = hn::Add(chains[c], weights[c]);
        }
      }
      HWY_UNROLL(4)
      for (int64_t c = 0; c < 4; ++c) {
        float* sum = sums + first + c * kPanelRows + v;
        store(hn::MulAdd(load(sum), rescale, chains[c]), sum);
      }
    }
    store(rescale, rescales + v);
    store(max, maxima + v);
  }
}

class InvariantKernel : public WideKernel {
 public:
  using WideKernel::WideKernel;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the driver takes its kernel as a template
  void reset(const RowGroup& group) const {
    reset_outputs(group);
    fill(chains_of(group.first), int64_t{kLanes} * kPanelRows, 0.0F);
  }

  void score(const RowGroup& group, const KeyTile& /*tile*/, int keys, Prefetcher& prefetcher) {
    score_in_chains(memory_.key_tile, keys, call_.head_dim(), memory_.queries + group.first * query_stride_,
                    scores_, prefetcher);
  }

  void weigh(const RowGroup& group, int keys) {
    weigh_in_chains(keys, scores_, memory_.maxima + group.first, chains_of(group.first), rescales_);
  }

  [[nodiscard]] float sum(int row) const {
    HWY_ALIGN float chains[kLanes];
    const float* first = chains_of(row - row % kPanelRows) + row % kPanelRows;
    for (int64_t c = 0; c < kLanes; ++c) chains[c] = first[c * kPanelRows];
    return sum_of_lanes(load(chains));
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  [[nodiscard]] float* chains_of(int64_t first_row) const { return memory_.sums + first_row * kLanes; }
};
