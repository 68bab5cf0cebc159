// The narrow kernel's first product for AttentionOptions::integer_query: q rounded to 16-bit integers against
// the codes of q8_0 and q4_0. That halves the multiplications, and K is never converted to f32.

inline constexpr FormatSet kIntegerScoreFormats = set_of(Format::q8_0) | set_of(Format::q4_0);

using Shorts = hn::Repartition<int16_t, Floats>;
inline constexpr int kShortLanes = 2 * kLanes;

/// What divides a padded query into at most `steps` steps either way: NaN if it is not finite.
inline float query_unit(const float* query, int64_t padded, float steps) {
  Vec largest = zeros();
  Mask finite = first_lanes(kLanes);
  for (int64_t i = 0; i < padded; i += kLanes) {
    largest = hn::Max(largest, hn::Abs(load(query + i)));
    finite = hn::And(finite, hn::IsFinite(load(query + i)));
  }
  return hn::AllTrue(Floats(), finite) ? max_of(max_of_lanes(largest) / steps, 0x1p-126F)
                                       : __builtin_nanf("");
}

/// Rounds a padded query to integers, and returns what they are to be multiplied by.
inline float round_query(const float* query, int64_t padded, int16_t* to) {
  const float scale = query_unit(query, padded, 32767.0F);
  const hn::Rebind<int16_t, Floats> shorts;
  for (int64_t i = 0; i < padded; i += kLanes) {
    hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(hn::Div(load(query + i), splat(scale)))), shorts, to + i);
  }
  return scale;
}

/// A group's signed codes from channel `c` on.
template <Format F, class D>
HWY_INLINE hn::Vec<D> load_short_codes(D d, const Byte* group, int c) {
  const Byte* codes = group + Codec<F>::kHeaderBytes;
  if constexpr (F == Format::q8_0) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<int8_t, D>(), as<int8_t>(codes + c)));
  } else if constexpr (hn::MaxLanes(D()) == kGroupSize) {
    const hn::Half<D> half;
    return hn::Combine(d, load_short_codes<F>(half, group, 16), load_short_codes<F>(half, group, 0));
  } else {
    static_assert(F == Format::q4_0);
    const auto both = hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, D>(), codes + c % 16));
    return hn::Sub(c < 16 ? hn::And(both, hn::Set(d, 15)) : hn::ShiftRight<4>(both), hn::Set(d, 8));
  }
}

struct IntegerQueries {
  const int16_t* values;  ///< [row][padded_dim].
  const float* scales;
};

template <Format F, int Rows>
HWY_INLINE void integer_products(const Byte* key, int64_t groups, const int16_t* queries,
                                 Vec (&sums)[size_t{Rows}]) {
  constexpr int kVectors = int{kGroupSize} / kShortLanes;
  const int64_t stride = groups * kGroupSize;
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) sums[r] = zeros();

  for (int64_t g = 0; g < groups; ++g, key += group_bytes(F), queries += kGroupSize) {
    hn::Vec<Shorts> codes[size_t{kVectors}];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) codes[v] = load_short_codes<F>(Shorts(), key, v * kShortLanes);
    const Vec scale = splat_f16(key);
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) {
      auto sum = hn::Zero(Ints());
      HWY_UNROLL(4)
      for (int64_t v = 0; v < kVectors; ++v) {
        const auto query = hn::LoadU(Shorts(), queries + r * stride + v * kShortLanes);
        sum = hn::Add(sum, hn::WidenMulPairwiseAdd(Ints(), codes[v], query));
      }
      sums[r] = hn::MulAdd(hn::ConvertTo(Floats(), sum), scale, sums[r]);
    }
  }
}

template <Format F, int Rows>
HWY_NOINLINE void score_integer_rows(const TileRows& tile, const IntegerQueries& queries, float* scores,
                                     Prefetcher& prefetcher) {
  const int64_t groups = ceil_div(tile.dim, kGroupSize);
  const int64_t count = round_up(tile.count, 4);
  PrefetchPass ahead(prefetcher, count / 4);
  for (int64_t j = 0; j < count; j += 4) {
    ahead.burst();
    Vec pairs[2][size_t{Rows}];
    HWY_UNROLL(2)
    for (int64_t p = 0; p < 2; ++p) {
      Vec first[size_t{Rows}];
      Vec second[size_t{Rows}];
      integer_products<F, Rows>(tile.rows[j + 2 * p], groups, queries.values, first);
      integer_products<F, Rows>(tile.rows[j + 2 * p + 1], groups, queries.values, second);
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) pairs[p][r] = add_pairs(first[r], second[r]);
    }
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) store_four_sums(pairs[0][r], pairs[1][r], scores + r * kTileKeys + j);
  }
  for (int64_t r = 0; r < Rows; ++r) {
    float* row = scores + r * kTileKeys;
    for (int64_t j = 0; j < count; j += kLanes)
      store(hn::Mul(load(row + j), splat(queries.scales[r])), row + j);
  }
}

/// As score_tile, for a tile in one of kIntegerScoreFormats.
template <FormatSet Set>
void score_integer_tile(const TileRows& tile, int rows, const IntegerQueries& queries, float* scores,
                        Prefetcher& prefetcher) {
  if constexpr ((Set & kIntegerScoreFormats) != 0) {
    Tails unused;
    with_narrow_shape<Set & kIntegerScoreFormats>(tile, rows, unused, [&](auto format, auto count) {
      score_integer_rows<decltype(format)::value, decltype(count)::value>(tile, queries, scores, prefetcher);
    });
  }
}
