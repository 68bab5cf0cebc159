// The narrow kernel's two products, for a few query rows and one tile of keys. Lanes run along the head
// dimension, and each K or V vector is decoded in registers once for all the rows. A row's arithmetic is the
// same whatever rows are beside it.

/// One tile of K or of V.
struct TileRows {
  const Byte* const* rows;  ///< Valid entries go on to a multiple of 4.
  int count;
  int64_t dim;
  Format format;
  float fp8_scale;
};

/// [kTileKeys][kLanes] for the channels after the last whole vector.
struct Tails {
  HWY_ALIGN float values[kTileKeys * kLanes];
};

template <Format F>
HWY_NOINLINE void decode_tails(const TileRows& tile, Tails& tails) {
  if constexpr (group_bytes(F) == 0) {
    const int64_t whole = whole_channels<F>(tile.dim);
    const Vec factor = splat(256.0F * tile.fp8_scale);
    for (int64_t j = 0; j < round_up(tile.count, 4); ++j) {
      store(decode_tail<F>(tile.rows[j] + row_bytes(F, whole), tile.dim - whole, factor),
            tails.values + j * kLanes);
    }
  }
}

/// In each 128-bit block, two partial sums of a and two of b, interleaved.
HWY_INLINE Vec add_pairs(Vec a, Vec b) {
  return hn::Add(hn::InterleaveLower(Floats(), a, b), hn::InterleaveUpper(Floats(), a, b));
}

template <class D>
HWY_INLINE void store_block_sum(D d, hn::Vec<D> blocks, float* to) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    hn::StoreU(blocks, d, to);
  } else {
    const hn::Half<D> half;
    store_block_sum(half, hn::Add(hn::LowerHalf(half, blocks), hn::UpperHalf(half, blocks)), to);
  }
}

/// Stores the four sums of which add_pairs made `ab` and `cd`.
HWY_INLINE void store_four_sums(Vec ab, Vec cd, float* to) {
  const hn::Repartition<double, Floats> pairs;
  const auto first = hn::BitCast(pairs, ab);
  const auto second = hn::BitCast(pairs, cd);
  store_block_sum(Floats(),
                  hn::Add(hn::BitCast(Floats(), hn::InterleaveLower(pairs, first, second)),
                          hn::BitCast(Floats(), hn::InterleaveUpper(pairs, first, second))),
                  to);
}

/// Whether a format's decoding leaves room for twelve accumulators in sixteen registers.
template <Format F>
inline constexpr bool kLightDecode = contains(kFloatFormats, F);

/// pairs[k / 2][r] = add_pairs of row r's products with keys k and k + 1.
template <Format F, int Rows, int Keys>
HWY_INLINE void score_keys(const Byte* const* keys, int64_t whole, const float* tails, Vec fp8_factor,
                           const float* queries, int64_t query_stride, Vec (*pairs)[size_t{Rows}]) {
  Vec sums[size_t{Keys}][size_t{Rows}];
  HWY_UNROLL(4)
  for (int k = 0; k < Keys; ++k) {
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) sums[k][r] = zeros();
  }
  int64_t offset = 0;
  for (int64_t i = 0; i < whole; i += kUnit<F>, offset += row_bytes(F, kUnit<F>)) {
    HWY_UNROLL(kUnitUnroll)
    for (int c = 0; c < kUnit<F>; c += kLanes) {
      Vec query[size_t{Rows}];
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) query[r] = load(queries + r * query_stride + i + c);
      HWY_UNROLL(4)
      for (int k = 0; k < Keys; ++k) {
        const Vec key = decode<F>(keys[k] + offset, c, fp8_factor);
        HWY_UNROLL(4)
        for (int r = 0; r < Rows; ++r) sums[k][r] = hn::MulAdd(key, query[r], sums[k][r]);
      }
    }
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
  constexpr int kKeys = kRegisters == 32 || Rows <= (kLightDecode<F> ? 3 : 1) ? 4 : 2;
  const int64_t whole = whole_channels<F>(tile.dim);
  const int64_t query_stride = padded_dim(tile.dim);
  const Vec factor = splat(256.0F * tile.fp8_scale);
  const bool has_tails = whole < tile.dim;
  for (int64_t j = 0, count = tile.count; j < count; j += 4) {
    prefetcher.step();
    Vec pairs[2][size_t{Rows}];
    HWY_UNROLL(2)
    for (int k = 0; k < 4; k += kKeys) {
      score_keys<F, Rows, kKeys>(tile.rows + j + k, whole,
                                 has_tails ? tails.values + (j + k) * kLanes : nullptr, factor, queries,
                                 query_stride, pairs + k / 2);
    }
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) store_four_sums(pairs[0][r], pairs[1][r], scores + r * kTileKeys + j);
  }
}

/// What the mix of one tile adds to: out[r] = out[r] * rescales[r] + weights[r] . V.
struct MixTarget {
  const float* weights;  ///< [row][kTileKeys].
  const float* rescales;
  float* out;  ///< [row][padded_dim].
};

/// `Vectors` vectors of each output row. `read(j, v)` gives vector v of key j.
template <int Rows, int Vectors, class Read>
HWY_INLINE void mix_columns(int count, const MixTarget& target, int64_t column, int64_t stride,
                            const Read& read) {
  Vec sums[size_t{Rows}][size_t{Vectors}];
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) sums[r][v] = zeros();
  }
  const float* weights = target.weights;
  for (int64_t j = 0; j < count; ++j) {
    Vec weight[size_t{Rows}];
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) weight[r] = splat(weights[r * kTileKeys + j]);
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      const Vec value = read(j, v);
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) sums[r][v] = hn::MulAdd(value, weight[r], sums[r][v]);
    }
  }
  float* out = target.out + column;
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    const Vec rescale = splat(target.rescales[r]);
    HWY_UNROLL(4)
    for (int64_t v = 0; v < Vectors; ++v) {
      float* to = out + r * stride + v * kLanes;
      store(hn::MulAdd(load(to), rescale, sums[r][v]), to);
    }
  }
}

template <Format F>
struct ReadValues {
  const Byte* const* rows;
  int64_t offset;
  int channel;
  Vec fp8_factor;

  HWY_INLINE Vec operator()(int64_t j, int v) const {
    return decode<F>(rows[j] + offset, channel + v * kLanes, fp8_factor);
  }
};

struct ReadTails {
  const Tails& tails;

  HWY_INLINE Vec operator()(int64_t j, int /*v*/) const { return load(tails.values + j * kLanes); }
};

template <Format F, int Rows>
inline constexpr int kMixVectors = kRegisters == 32 || Rows <= (kLightDecode<F> ? 3 : 2) ? 4 : 2;

template <Format F, int Rows>
HWY_NOINLINE void mix_rows(const TileRows& tile, const Tails& tails, const MixTarget& target,
                           Prefetcher& prefetcher) {
  constexpr int kVectors = kMixVectors<F, Rows>;
  constexpr int kStep = max_of(kVectors * kLanes, kUnit<F>);
  const int64_t whole = whole_channels<F>(tile.dim);
  const int64_t stride = padded_dim(tile.dim);
  const Vec factor = splat(256.0F * tile.fp8_scale);
  int64_t i = 0;
  for (; i + kStep <= whole; i += kStep) {
    HWY_UNROLL(kUnitUnroll)
    for (int c = 0; c < kStep; c += kVectors * kLanes) {
      prefetcher.step();
      mix_columns<Rows, kVectors>(tile.count, target, i + c, stride,
                                  ReadValues<F>{tile.rows, row_bytes(F, i), c, factor});
    }
  }
  if constexpr (kStep > kUnit<F>) {
    for (; i < whole; i += kUnit<F>) {
      prefetcher.step();
      mix_columns<Rows, kUnit<F> / kLanes>(tile.count, target, i, stride,
                                           ReadValues<F>{tile.rows, row_bytes(F, i), 0, factor});
    }
  }
  if (group_bytes(F) == 0 && whole < tile.dim)
    mix_columns<Rows, 1>(tile.count, target, whole, stride, ReadTails{tails});
}

/// Calls `body(FormatIs<format>{}, integral_constant<rows>{})`, having decoded the tile's tails if it has
/// any.
template <FormatSet Set, class Body>
void with_narrow_shape(const TileRows& tile, int rows, Tails& tails, const Body& body) {
  static_assert(kNarrowRows == 4);
  with_format<Set>(tile.format, [&](auto format) {
    if (tile.dim % kLanes != 0) decode_tails<decltype(format)::value>(tile, tails);
    if (rows == 4) return body(format, std::integral_constant<int, 4>{});
    if (rows == 3) return body(format, std::integral_constant<int, 3>{});
    if (rows == 2) return body(format, std::integral_constant<int, 2>{});
    return body(format, std::integral_constant<int, 1>{});
  });
}

/// scores[r][j] = queries[r] . key j, for 1 to kNarrowRows rows. Queries are padded_dim apart and padded with
/// zeros. Scores are kTileKeys apart; those after the last key, up to a multiple of 4, are overwritten too.
/// `share` calls like this one are to finish the prefetcher's rows between them.
template <FormatSet Set>
void score_tile(const TileRows& tile, int rows, const float* queries, float* scores, Prefetcher& prefetcher,
                int share) {
  Tails tails;
  prefetcher.spread_over(int64_t{share} * ceil_div(tile.count, 4));
  with_narrow_shape<Set>(tile, rows, tails, [&](auto format, auto count) {
    score_rows<decltype(format)::value, decltype(count)::value>(tile, tails, queries, scores, prefetcher);
  });
}

template <FormatSet Set>
void mix_tile(const TileRows& tile, int rows, const MixTarget& target, Prefetcher& prefetcher, int share) {
  Tails tails;
  with_narrow_shape<Set>(tile, rows, tails, [&](auto format, auto count) {
    constexpr Format kFormat = decltype(format)::value;
    constexpr int kRows = decltype(count)::value;
    prefetcher.spread_over(share * max_of(tile.dim / (kMixVectors<kFormat, kRows> * kLanes), 1));
    mix_rows<kFormat, kRows>(tile, tails, target, prefetcher);
  });
}

/// The size of the next group when `left` rows are cut into the fewest and most even groups.
HWY_INLINE int next_group_rows(int64_t left) {
  return left > 9 ? kNarrowRows : static_cast<int>(ceil_div(left, ceil_div(left, kNarrowRows)));
}
