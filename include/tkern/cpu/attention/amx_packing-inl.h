// Rounds q, K and V to bf16 and lays them out as the tiles of amx-inl.h. A pair of K or q has two channels in
// a row, and a pair of V two keys.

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
