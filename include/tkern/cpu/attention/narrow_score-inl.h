// The narrow kernel's first product: scores from queries and K.

/// Adds the products of `Channels` channels that start `offset` bytes into each key.
template <Format F, int Channels, size_t Keys, size_t Rows>
HWY_INLINE void add_products(const Byte* const* keys, int64_t offset, const float* queries,
                             int64_t query_stride, Vec (&sums)[Keys][Rows]) {
  HWY_UNROLL(kUnitUnroll)
  for (int v = 0; v < Channels / kLanes; ++v) {
    const int c = group_bytes(F) != 0 ? paired_channel(v) : v * kLanes;
    const auto key = [&](size_t k) HWY_ATTR __attribute__((always_inline)) {
      return in_register(decode<F, Channels>(keys[k] + offset, c));
    };
    const auto query = [&](size_t r) HWY_ATTR __attribute__((always_inline)) {
      // Grouped formats need the registers for their scales.
      const Vec value = load(queries + static_cast<int64_t>(r) * query_stride + c);
      return group_bytes(F) == 0 ? in_register(value) : value;
    };
    // The fewer of the keys and the queries wait in registers while the others pass by.
    constexpr bool kHoldKeys = Keys <= Rows;
    constexpr size_t kHeld = min_of(Keys, Rows);
    constexpr size_t kPassing = max_of(Keys, Rows);
    Vec held[kHeld];
    HWY_UNROLL(4)
    for (size_t h = 0; h < kHeld; ++h) held[h] = kHoldKeys ? key(h) : query(h);
    HWY_UNROLL(4)
    for (size_t p = 0; p < kPassing; ++p) {
      const Vec passing = kHoldKeys ? query(p) : key(p);
      HWY_UNROLL(4)
      for (size_t h = 0; h < kHeld; ++h) {
        const size_t k = kHoldKeys ? h : p;
        const size_t r = kHoldKeys ? p : h;
        sums[k][r] = hn::MulAdd(held[h], passing, sums[k][r]);
      }
    }
  }
}

/// pairs[k / 2][r] = add_pairs of row r's products with keys k and k + 1.
template <Format F, int Rows, int Keys>
HWY_INLINE void score_keys(const Byte* const* keys, PrefetchPass& ahead, int64_t whole, const float* tails,
                           const float* queries, int64_t query_stride, Vec (*pairs)[size_t{Rows}]) {
  Vec sums[size_t{Keys}][size_t{Rows}];
  HWY_UNROLL(4)
  for (int k = 0; k < Keys; ++k) {
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) sums[k][r] = zeros();
  }
  int64_t i = 0;
  int64_t offset = 0;
  for (; i + kGroupSize <= whole; i += kGroupSize, offset += row_bytes(F, kGroupSize)) {
    constexpr int kSteps = !kUncompressed<F> ? 0 : prefetch_steps(Keys * row_bytes(F, kGroupSize));
    HWY_UNROLL(4)
    for (int n = 0; n < kSteps; ++n) ahead.step();
    add_products<F, kGroupSize>(keys, offset, queries + i, query_stride, sums);
  }
  for (; group_bytes(F) == 0 && i < whole; i += kLanes, offset += row_bytes(F, kLanes)) {
    if (kUncompressed<F>) ahead.step();
    add_products<F, kLanes>(keys, offset, queries + i, query_stride, sums);
  }
  if (group_bytes(F) == 0 && tails != nullptr) {
    HWY_UNROLL(4)
    for (int64_t k = 0; k < Keys; ++k) {
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) {
        sums[k][r] =
            hn::MulAdd(load(tails + k * kLanes), load(queries + r * query_stride + whole), sums[k][r]);
      }
    }
  }
  HWY_UNROLL(2)
  for (int k = 0; k < Keys; k += 2) {
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) pairs[k / 2][r] = add_pairs(sums[k][r], sums[k + 1][r]);
  }
}

template <Format F, int Rows>
HWY_NOINLINE void score_rows(const TileRows& tile, const Tails& tails, const float* queries, float* scores,
                             Prefetcher& prefetcher) {
  constexpr int kKeys = kRegisters == 32 || Rows <= (kUncompressed<F> ? 3 : 1) ? 4 : 2;
  const int64_t whole = whole_channels<F>(tile.dim);
  const int64_t query_stride = padded_dim(tile.dim);

  const bool has_tails = whole < tile.dim;
  PrefetchPass ahead(prefetcher, ceil_div(tile.count, 4));
  for (int64_t j = 0, count = tile.count; j < count; j += 4) {
    if (!kUncompressed<F>) ahead.burst();
    Vec pairs[2][size_t{Rows}];
    HWY_UNROLL(2)
    for (int k = 0; k < 4; k += kKeys) {
      score_keys<F, Rows, kKeys>(tile.rows + j + k, ahead, whole,
                                 has_tails ? tails.values + (j + k) * kLanes : nullptr, queries, query_stride,
                                 pairs + k / 2);
    }
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) store_four_sums(pairs[0][r], pairs[1][r], scores + r * kTileKeys + j);
  }
  for (int64_t r = 0; F == Format::fp8_e4m3 && r < Rows; ++r) {
    float* row = scores + r * kTileKeys;
    for (int j = 0; j < tile.count; j += kLanes)
      store(with_fp8_factor<F>(load(row + j), tile.fp8_scale), row + j);
  }
}

/// scores[r][j] = queries[r] . key j, for 1 to kNarrowRows rows. Queries are padded_dim apart and padded with
/// zeros. Scores are kTileKeys apart; those after the last key, up to a whole vector, are overwritten too.
template <FormatSet Set>
void score_tile(const TileRows& tile, int rows, const float* queries, float* scores, Prefetcher& prefetcher) {
  Tails tails;
  with_narrow_shape<Set>(tile, rows, tails, [&](auto format, auto count) {
    score_rows<decltype(format)::value, decltype(count)::value>(tile, tails, queries, scores, prefetcher);
  });
}
