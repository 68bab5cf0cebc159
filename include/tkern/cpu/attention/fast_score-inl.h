// The narrow kernel's first product for Precision::fast: bytes of q against the codes of K.
//
// Eight keys are transposed into the lanes, four channels to a lane. So a group's products add up as
// integers, its scale is applied once for eight keys, and nothing is summed across lanes. AVX2 multiplies
// unsigned by signed bytes and adds pairs into 16 bits, which leaves 7 bits for q.

/// Only AVX2 has fast kernels: they are written for a group in one vector.
inline constexpr FormatSet kFastFormats =
    HWY_TARGET == HWY_AVX2 ? kPackedAs<SignedBytes> | kPackedAs<Nibbles> : 0;

/// Some rows of q. An element is its byte, times its group's multiplier, times its row's scale.
struct FastQueries {
  FastQueryGroup* groups;  ///< [row][group].
  float* scales;
};

#if HWY_TARGET == HWY_AVX2

using UnsignedCodes = hn::Repartition<uint8_t, Floats>;
using SignedCodes = hn::Repartition<int8_t, Floats>;
using IntVec = hn::Vec<Ints>;

/// Rounds one padded row. Its scale is NaN if it is not finite.
inline void round_fast_query(const float* query, int64_t padded, const FastQueries& to) {
  constexpr float kLargestByte = 63.0F, kLargestMultiplier = 4000.0F;  // 32 x 255 x both is under 2^31
  *to.scales = query_unit(query, padded, kLargestByte * kLargestMultiplier);
  const hn::Rebind<int8_t, Floats> bytes;
  for (int64_t g = 0; g < padded / kGroupSize; ++g) {
    Vec values[4];
    Vec largest = splat(1.0F);
    for (int64_t v = 0; v < 4; ++v) {
      values[v] = hn::Div(load(query + g * kGroupSize + v * kLanes), splat(*to.scales));
      largest = hn::Max(largest, hn::Abs(values[v]));
    }
    const Vec multiplier = hn::Ceil(hn::Div(hn::MaxOfLanes(Floats(), largest), splat(kLargestByte)));
    int8_t codes[kGroupSize];
    Vec sum = zeros();
    for (int64_t v = 0; v < 4; ++v) {
      const Vec code = hn::Round(hn::Div(values[v], multiplier));
      sum = hn::Add(sum, code);
      hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(code)), bytes, codes + v * kLanes);
    }
    FastQueryGroup& group = to.groups[g];
    for (int64_t i = 0; i < 8; ++i) {
      hn::Store(hn::BitCast(SignedCodes(), hn::Set(Ints(), read_as<int32_t>(codes + 4 * i))), SignedCodes(),
                group.bytes[i]);
    }
    const IntVec whole = hn::NearestInt(multiplier);
    hn::Store(hn::ReorderDemote2To(Shorts(), whole, whole), Shorts(), group.multiplier);
    store(hn::Mul(hn::SumOfLanes(Floats(), sum), multiplier), group.sum);
  }
}

/// quads[i] holds, in lane k, bytes 4i to 4i + 3 of the 16 that start `offset` bytes into key k.
HWY_INLINE void transpose_quads(const Byte* const (&keys)[8], int64_t offset, IntVec (&quads)[4]) {
  const hn::Half<UnsignedCodes> half;
  const hn::Repartition<int64_t, Floats> longs;
  IntVec two_keys[4];
  HWY_UNROLL(4)
  for (int k = 0; k < 4; ++k) {
    two_keys[k] = hn::BitCast(Ints(), hn::Combine(UnsignedCodes(), hn::LoadU(half, keys[k + 4] + offset),
                                                  hn::LoadU(half, keys[k] + offset)));
  }
  const auto low01 = hn::BitCast(longs, hn::InterleaveLower(Ints(), two_keys[0], two_keys[1]));
  const auto low23 = hn::BitCast(longs, hn::InterleaveLower(Ints(), two_keys[2], two_keys[3]));
  const auto high01 = hn::BitCast(longs, hn::InterleaveUpper(Ints(), two_keys[0], two_keys[1]));
  const auto high23 = hn::BitCast(longs, hn::InterleaveUpper(Ints(), two_keys[2], two_keys[3]));
  quads[0] = hn::BitCast(Ints(), hn::InterleaveLower(longs, low01, low23));
  quads[1] = hn::BitCast(Ints(), hn::InterleaveUpper(longs, low01, low23));
  quads[2] = hn::BitCast(Ints(), hn::InterleaveLower(longs, high01, high23));
  quads[3] = hn::BitCast(Ints(), hn::InterleaveUpper(longs, high01, high23));
}

HWY_INLINE Vec gather_f16(const Byte* const (&keys)[8], int64_t offset) {
  auto bits = hn::Zero(Halves());
  HWY_UNROLL(8)
  for (size_t k = 0; k < 8; ++k) bits = hn::InsertLane(bits, k, read_as<uint16_t>(keys[k] + offset));
  return widen<Format::f16>(bits);
}

/// Keeps GCC from reordering a chain of integer additions into a tree, whose terms would spill.
template <class V>
HWY_INLINE V in_order(V value) {
  asm("" : "+x"(value.raw));
  return value;
}

/// Each row's products with the unsigned codes of eight keys' group at `offset`. Signed codes are raised by
/// 128.
template <Format F, int Rows>
HWY_INLINE void group_products(const Byte* const (&keys)[8], int64_t offset,
                               const FastQueryGroup* const (&queries)[size_t{Rows}],
                               IntVec (&products)[size_t{Rows}]) {
  const auto pairs = [&](IntVec codes, int r, int quad) HWY_ATTR __attribute__((always_inline)) {
    return hn::SatWidenMulPairwiseAdd(Shorts(), hn::BitCast(UnsignedCodes(), codes),
                                      hn::Load(SignedCodes(), queries[r]->bytes[quad]));
  };
  const auto widened = [&](hn::Vec<Shorts> sums, int r) HWY_ATTR __attribute__((always_inline)) {
    return hn::WidenMulPairwiseAdd(Ints(), sums, hn::Load(Shorts(), queries[r]->multiplier));
  };
  IntVec quads[4];
  hn::Vec<Shorts> sums[size_t{Rows}];  // Nibbles are small enough to add up in 16 bits.
  HWY_UNROLL(8)
  for (int i = 0; i < 8; ++i) {
    if (i == 0 || (i == 4 && Codec<F>::kSigned))
      transpose_quads(keys, offset + Codec<F>::kHeaderBytes + 4 * i, quads);
    const IntVec codes =
        Codec<F>::kSigned
            ? hn::Xor(quads[i % 4], hn::BitCast(Ints(), hn::Set(UnsignedCodes(), 0x80)))
            : hn::And(i < 4 ? quads[i] : hn::ShiftRight<4>(quads[i % 4]), hn::Set(Ints(), 0x0F0F0F0F));
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) {
      if constexpr (Codec<F>::kSigned) {
        const IntVec term = widened(pairs(codes, r, i), r);
        products[r] = in_order(i == 0 ? term : hn::Add(products[r], term));
      } else {
        sums[r] = in_order(i == 0 ? pairs(codes, r, i) : hn::Add(sums[r], pairs(codes, r, i)));
        if (i == 7) products[r] = widened(sums[r], r);
      }
    }
  }
}

template <Format F, int Rows>
HWY_NOINLINE void score_fast_rows(const TileRows& tile, const FastQueries& queries, float* scores,
                                  Prefetcher& prefetcher) {
  constexpr float kZero = Codec<F>::kSigned ? 128 : Codec<F>::kZeroCode;
  const int64_t groups = ceil_div(tile.dim, kGroupSize);
  Prefetcher ahead = prefetcher.next_pass_in_bursts(ceil_div(tile.count, kLanes));
  for (int64_t j = 0; j < tile.count; j += kLanes) {
    ahead.burst();
    const Byte* keys[8];
    HWY_UNROLL(8)
    for (int k = 0; k < 8; ++k) keys[k] = tile.rows[j + k];
    Vec sums[size_t{Rows}];
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) sums[r] = zeros();
    for (int64_t g = 0; g < groups; ++g) {
      const int64_t offset = g * group_bytes(F);
      const FastQueryGroup* rows[size_t{Rows}];
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) rows[r] = queries.groups + r * groups + g;
      IntVec products[size_t{Rows}];
      group_products<F, Rows>(keys, offset, rows, products);
      const Vec scale = gather_f16(keys, offset);
      const Vec bias = is_affine(F) ? gather_f16(keys, offset + 2) : hn::Mul(scale, splat(-kZero));
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) {
        sums[r] = hn::MulAdd(hn::ConvertTo(Floats(), products[r]), scale,
                             hn::MulAdd(bias, load(rows[r]->sum), sums[r]));
      }
    }
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r)
      store(hn::Mul(sums[r], splat(queries.scales[r])), scores + r * kTileKeys + j);
  }
}

#endif

/// As score_tile, for at most kNarrowTileKeys keys in one of kFastFormats.
template <FormatSet Set>
void score_fast_tile([[maybe_unused]] const TileRows& tile, [[maybe_unused]] int rows,
                     [[maybe_unused]] const FastQueries& queries, [[maybe_unused]] float* scores,
                     [[maybe_unused]] Prefetcher& prefetcher) {
#if HWY_TARGET == HWY_AVX2
  if constexpr ((Set & kFastFormats) != 0) {
    Tails unused;
    with_narrow_shape<Set & kFastFormats>(tile, rows, unused, [&](auto format, auto count) {
      score_fast_rows<decltype(format)::value, decltype(count)::value>(tile, queries, scores, prefetcher);
    });
  }
#endif
}
