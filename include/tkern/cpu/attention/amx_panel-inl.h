// The wide kernel's products on AMX, with q, K, V and the weights rounded to bf16. A pair of K or q has two
// channels in a row, and a pair of V or of weights two keys.

static_assert(kPanelRows == kBlockSide && kTileKeys % kBlockSide == 0 && kGroupSize == kBlockSide);

HWY_MAYBE_UNUSED HWY_NOINLINE void pack_amx_queries(const float* panel, int64_t padded, float scale,
                                                    float* packed) {
  const Vec inverse = splat(1.0F / mantissa_of(scale));
  for (int64_t at = 0; at < padded / 2 * kPanelRows; at += kLanes) {
    const float* from = panel + at + at / kPanelRows * kPanelRows;
    store(bf16_pairs(hn::Mul(load(from), inverse), hn::Mul(load(from + kPanelRows), inverse)), packed + at);
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE void pack_amx_keys(float* tile, int64_t keys, int64_t dim) {
  const hn::Repartition<hwy::bfloat16_t, Floats> halves;
  for (int64_t j = 0; j < keys; ++j, tile += tile_stride(dim)) {
    clear_padding(tile, dim, padded_dim(dim));
    for (int64_t i = 0; i < dim; i += kBlockSide) {
      const auto pairs = hn::OrderedDemote2To(halves, load(tile + i), load(tile + i + kLanes));
      store(hn::BitCast(Floats(), pairs), tile + i / 2);
    }
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE void copy_amx_keys(const TileRows& keys, float* tile) {
  const int64_t dim = keys.dim;
  for (int64_t j = 0; j < keys.count; ++j, tile += tile_stride(dim)) {
    for (int64_t i = 0; i < dim; i += kBlockSide) store(load_pairs(keys.rows[j], i, dim), tile + i / 2);
  }
}

/// Each 32 keys of 16 channels become, in their own upper half, a tile with a row for each channel.
HWY_MAYBE_UNUSED HWY_NOINLINE void pack_amx_values(float* tile, int64_t keys, int64_t dim) {
  const int64_t stride = tile_stride(dim), end = round_up(keys, kBlockSide);
  for (int64_t j = 0; j < end; ++j) clear_padding(tile + j * stride, j < keys ? dim : 0, padded_dim(dim));
  for (int64_t j = 0; j < end; j += kBlockSide) {
    for (int64_t i = 0; i < padded_dim(dim); i += kLanes) {
      float* const block = tile + j * stride + i;
      Vec square[kLanes];
      HWY_UNROLL(16)
      for (int64_t p = 0; p < kLanes; ++p)
        square[p] = bf16_pairs(load(block + 2 * p * stride), load(block + (2 * p + 1) * stride));
      transpose_square(square);
      HWY_UNROLL(16)
      for (int64_t c = 0; c < kLanes; ++c) store(square[c], block + c * stride);
    }
  }
}

/// The same tiles. Neighboring channels stay paired until they are transposed.
HWY_MAYBE_UNUSED HWY_NOINLINE void copy_amx_values(const TileRows& values, float* tile) {
  const hn::Repartition<uint16_t, Floats> halves;
  const int64_t dim = values.dim, stride = tile_stride(dim);
  for (int64_t j = 0; j < values.count; j += kBlockSide) {
    for (int64_t i = 0; i < dim; i += kBlockSide) {
      const auto transposed = [&](int64_t first, Vec(&square)[kLanes]) TKERN_VECTOR_LAMBDA {
        HWY_UNROLL(16)
        for (int64_t p = 0, key = first; p < kLanes; ++p, key += 2)
          square[p] = key < values.count ? load_pairs(values.rows[key], i, dim) : zeros();
        transpose_square(square);
      };
      Vec even[kLanes], odd[kLanes];
      transposed(j, even), transposed(j + 1, odd);
      HWY_UNROLL(16)
      for (int64_t c = 0; c < kLanes; ++c) {
        float* const to = tile + (j + 2 * c % kLanes) * stride + i + 2 * c / kLanes * kLanes;
        const auto raised = hn::BitCast(halves, hn::ShiftLeft<16>(hn::BitCast(Words(), odd[c])));
        store(hn::BitCast(Floats(), hn::OddEven(raised, hn::BitCast(halves, even[c]))), to);
        store(upper_halves(even[c], odd[c]), to + stride);
      }
    }
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE void score_amx_panel(const float* tile, int64_t keys, int64_t dim,
                                                   const float* packed, float scale, float* scores,
                                                   Prefetcher& prefetcher) {
  const int64_t stride = tile_stride(dim);
  const BlockSums sums;
  PrefetchPass ahead(prefetcher, ceil_div(keys, kBlockSide));
  for (int64_t j = 0; j < keys; j += kBlockSide) {
    BlockSums::clear();
    const float* const upper = tile + j * stride;
    for (int64_t i = 0; i < padded_dim(dim) / 2; i += kTileSide)
      sums.add(upper + i, upper + kTileSide * stride + i, 4 * stride, packed + i * kPanelRows);
    ahead.burst();
    sums.store(scores + j * kPanelRows);
  }
  const float factor = mantissa_of(scale);
  if (factor == 1.0F) return;
  HWY_UNROLL(4)
  for (int64_t at = 0; at < keys * kPanelRows; at += kLanes)
    store(hn::Mul(load(scores + at), splat(factor)), scores + at);
}

/// After an odd number of keys comes a weight of 0.
HWY_MAYBE_UNUSED HWY_NOINLINE void mix_amx_panel(const float* tile, int64_t keys, int64_t dim,
                                                 const float* weights, const float* rescales, float* outputs,
                                                 Prefetcher& prefetcher) {
  constexpr int64_t kSums = kBlockSide * kPanelRows;
  const int64_t stride = tile_stride(dim), pairs = ceil_div(keys, 2);
  HWY_ALIGN float rounded[kTileKeys / 2 * kPanelRows];
  round_weight_pairs(weights, pairs, rounded);
  fill(rounded + pairs * kPanelRows, (round_up(pairs, kTileSide) - pairs) * kPanelRows, 0.0F);

  const BlockSums sums;
  HWY_ALIGN float added[kSums];
  const Vec factors[] = {load(rescales), load(rescales + kLanes)};
  const auto add_to_outputs = [&](float* out) TKERN_VECTOR_LAMBDA {
    for (int64_t first = 0; first < kSums; first += int64_t{8} * kPanelRows) {
      for_panel_vectors<8>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
        const int64_t at = first + h * kPanelRows + v * kLanes;
        store(hn::MulAdd(load(out + at), factors[v], load(added + at)), out + at);
      });
    }
  };
  PrefetchPass ahead(prefetcher, ceil_div(dim, kBlockSide));
  for (int64_t i = 0; i < dim; i += kBlockSide, outputs += kSums) {
    BlockSums::clear();
    for (int64_t p = 0; p < pairs; p += kTileSide) {
      const float* const upper = tile + 2 * p * stride + i;
      sums.add(upper, upper + kTileSide, 4 * stride, rounded + p * kPanelRows);
    }
    ahead.burst();
    if (i > 0) add_to_outputs(outputs - kSums);  // while the tiles multiply
    sums.store(added);
  }
  add_to_outputs(outputs - kSums);
}
