// Dot products of the four bytes or two bf16 numbers that fill a 32-bit lane.

// Whether a target has an instruction for four bytes, and whether it multiplies bytes at all. Later files
// expand these for each of their own targets. Highway follows Arm's compiler flags from 1.4 on.
#undef TKERN_BYTE_DOT
#undef TKERN_BYTE_PRODUCTS
#if HWY_ARCH_X86
#define TKERN_BYTE_DOT (HWY_TARGET <= HWY_AVX3_DL)
#define TKERN_BYTE_PRODUCTS (HWY_TARGET <= HWY_AVX2)
#elif HWY_ARCH_ARM_A64 && defined(__ARM_FEATURE_DOTPROD) && HWY_MINOR >= 4
#define TKERN_BYTE_DOT 1
#define TKERN_BYTE_PRODUCTS 1
#else
#define TKERN_BYTE_DOT (HWY_TARGET == HWY_NEON_BF16)
#define TKERN_BYTE_PRODUCTS TKERN_BYTE_DOT
#endif

#if TKERN_BYTE_PRODUCTS

/// x86 multiplies unsigned by signed bytes, and Arm signed by signed.
inline constexpr bool kFirstIsUnsigned = HWY_ARCH_X86;

/// Without the instruction, products add up in 16 bits over a run of this many quads: a lane's two low bytes
/// in one sum, and its two high bytes in another. That takes 2.25 operations a quad instead of 3.
inline constexpr bool kShortSums = !TKERN_BYTE_DOT;
inline constexpr int kQuadRun = 4;

/// The sums of the products of bytes, lane by lane. With kShortSums, the caller keeps a run within 16 bits.
template <class D>
struct QuadSums {
  using Quads = hn::Vec<D>;
  Quads total, run;

  // Written out, since implicit constructors are not compiled for the target.
  HWY_INLINE QuadSums() : QuadSums(hn::Zero(D()), hn::Zero(D())) {}
  HWY_INLINE QuadSums(Quads first_total, Quads first_run) : total(first_total), run(first_run) {}

  HWY_INLINE void add_alone(Quads first, Quads second) { add<1>(0, first, second); }

  /// `index` is a constant that counts the calls, which come in whole runs.
  template <int Run = kQuadRun>
  HWY_INLINE void add(int index, Quads first, Quads second) {
    const auto a =
        hn::BitCast(hn::Repartition<std::conditional_t<kFirstIsUnsigned, uint8_t, int8_t>, D>(), first);
    const auto b = hn::BitCast(hn::Repartition<int8_t, D>(), second);
    if constexpr (kShortSums) {
      const hn::Repartition<int16_t, D> shorts;
      const auto pairs = hn::SatWidenMulPairwiseAdd(shorts, a, b);
      const auto sums = index % Run == 0 ? pairs : hn::Add(hn::BitCast(shorts, run), pairs);
      run = in_register(hn::BitCast(D(), sums));  // or GCC would make the chain a tree, whose terms spill
      if (index % Run == Run - 1)
        total = hn::Add(total, hn::WidenMulPairwiseAdd(D(), hn::BitCast(shorts, run), hn::Set(shorts, 1)));
    } else {
      total = hn::SumOfMulQuadAccumulate(D(), a, b, total);
    }
  }
};

/// As a float, which x86 broadcasts in the load itself.
template <class D>
HWY_INLINE hn::Vec<D> splat_quad(D d, const void* from) {
  return hn::BitCast(d, hn::Set(hn::Rebind<float, D>(), read_as<float>(from)));
}

/// Byte b of each lane becomes values[b] * factors[b], rounded. That is from 0 to 255, or if `Signed` from
/// -128 to 127. `Raised` adds 128 to signed bytes.
template <bool Signed, bool Raised = false, class V>
HWY_INLINE auto round_to_quads(const V (&values)[4], const V (&factors)[4]) {
  const hn::DFromV<V> floats;
  const hn::RebindToUnsigned<decltype(floats)> words;
  // Adding 2^23 leaves the nearest integer in the low bits, and the shifts drop the exponent.
  const V rounder = hn::Set(floats, Signed ? 0x1p23F + 128.0F : 0x1p23F);
  const auto byte = [&](int b) TKERN_VECTOR_LAMBDA {
    return hn::BitCast(words, hn::MulAdd(values[b], factors[b], rounder));
  };
  const auto surplus = hn::Set(words, 0x4B000000U ^ (Signed && !Raised ? 0x80808080U : 0U));
  const auto low = hn::Xor(byte(0), hn::ShiftLeft<8>(byte(1)));
  const auto high = hn::Xor(hn::ShiftLeft<16>(byte(2)), hn::ShiftLeft<24>(byte(3)));
  return hn::BitCast(hn::RebindToSigned<decltype(floats)>(), hn::Xor(hn::Xor(low, high), surplus));
}

template <bool Signed, bool Raised = false, class V>
HWY_INLINE auto round_to_quads(const V (&values)[4], V factor) {
  return round_to_quads<Signed, Raised>(values, {factor, factor, factor, factor});
}

/// The larger of two magnitudes, or NaN if either is: as unsigned integers, the bits of a NaN are the
/// largest.
template <class V>
HWY_INLINE V max_or_nan(V a, V b) {
  const hn::RebindToUnsigned<hn::DFromV<V>> words;
  return hn::BitCast(hn::DFromV<V>(), hn::Max(hn::BitCast(words, a), hn::BitCast(words, b)));
}

template <class V>
HWY_INLINE V max_or_nan_of_lanes(V magnitudes) {
  const hn::RebindToUnsigned<hn::DFromV<V>> words;
  return hn::BitCast(hn::DFromV<V>(), hn::MaxOfLanes(words, hn::BitCast(words, magnitudes)));
}

#endif

/// `a` and `b` have two bf16 numbers in each lane. Adds both products to `sum`. Only for HWY_NATIVE_DOT_BF16.
HWY_INLINE Vec add_bf16_products(Vec a, Vec b, Vec sum) {
  const hn::Repartition<hwy::bfloat16_t, Floats> halves;
  Vec other = zeros();
  return hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(halves, a), hn::BitCast(halves, b), sum, other);
}

/// The pairs of two vectors whose numbers are bf16 already.
HWY_INLINE Vec upper_halves(Vec low, Vec high) {
  return hn::BitCast(Floats(), hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(Words(), low)),
                                         hn::BitCast(Words(), high), hn::Set(Words(), 0xFFFF0000U)));
}

#if HWY_NATIVE_DOT_BF16

/// A vector of a bf16 row from element `first` on, with zeros from `end` on.
HWY_INLINE Vec load_pairs(const Byte* row, int64_t first, int64_t end) {
  const hn::Repartition<uint16_t, Floats> halves;
  return hn::BitCast(Floats(),
                     hn::LoadN(halves, as<uint16_t>(row) + first, static_cast<size_t>(end - first)));
}

/// The pairs of the bf16 numbers nearest to two vectors.
HWY_INLINE Vec bf16_pairs(Vec low, Vec high) {
  const auto rounded = [](Vec value) TKERN_VECTOR_LAMBDA {
    return hn::PromoteTo(Words(), narrow<Format::bf16>(value));
  };
  return hn::BitCast(Floats(), hn::Or(rounded(low), hn::ShiftLeft<16>(rounded(high))));
}

#endif
