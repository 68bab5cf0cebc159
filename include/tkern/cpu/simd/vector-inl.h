// The vector of f32 that all kernels compute in, and its loads and stores in each float format.

namespace hn = hwy::HWY_NAMESPACE;

/// Tag that selects this target's run_kernel.
struct Target {};

static_assert(HWY_HAVE_SCALABLE == 0 && HWY_MAX_BYTES >= 16 && HWY_MAX_BYTES <= 64,
              "tkern needs a Highway target with fixed vectors of 128 to 512 bits");

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Bytes = hn::Rebind<uint8_t, Floats>;
using Vec = hn::Vec<Floats>;
using Mask = hn::Mask<Floats>;

inline constexpr int kLanes = HWY_MAX_BYTES / 4;
inline constexpr int kRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;
inline constexpr int kCacheLine = 64;
/// Without F16C, Highway's f16 conversions lose infinity and NaN, so we bring our own.
inline constexpr bool kNativeF16 = (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64;

HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vec zeros() { return hn::Zero(Floats()); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Floats(), to); }
HWY_INLINE float sum_of_lanes(Vec value) { return hn::ReduceSum(Floats(), value); }
HWY_INLINE float max_of_lanes(Vec value) { return hn::ReduceMax(Floats(), value); }
HWY_INLINE Mask first_lanes(int64_t count) {
  return hn::FirstN(Floats(), static_cast<size_t>(clamp_to(count, 0, kLanes)));
}
HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 3); }

/// For a loaded vector that is used several times: GCC would otherwise load it again for each use.
template <class V>
HWY_INLINE V in_register(V value) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL && HWY_TARGET <= HWY_SSE2
  asm("" : "+v"(value.raw));
#endif
  return value;
}

template <class T>
HWY_INLINE const T* as(const Byte* bytes) {
  return static_cast<const T*>(static_cast<const void*>(bytes));
}
template <class T>
HWY_INLINE T* as(Byte* bytes) {
  return static_cast<T*>(static_cast<void*>(bytes));
}
HWY_INLINE const Byte* bytes_of(const float* values) { return reinterpret_cast<const Byte*>(values); }
HWY_INLINE Byte* bytes_of(float* values) { return reinterpret_cast<Byte*>(values); }

template <Format F>
HWY_INLINE Vec widen(hn::Vec<Halves> bits) {
  static_assert(F == Format::f16 || F == Format::bf16);
  const Words words;
  if constexpr (F == Format::bf16) {
    return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(words, bits)));
  } else if constexpr (kNativeF16) {
    return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
  } else {  // as to_float(f16)
    const Ints ints;
    const auto wide = hn::PromoteTo(ints, bits);
    const auto magnitude = hn::And(wide, hn::Set(ints, 0x7FFF));
    const auto rebias = hn::Set(ints, 0x38000000);
    const auto special = hn::IfThenElseZero(hn::Gt(magnitude, hn::Set(ints, 0x7BFF)), rebias);
    const Vec normal = hn::BitCast(Floats(), hn::Add(hn::Add(hn::ShiftLeft<13>(magnitude), rebias), special));
    const Vec tiny = hn::Mul(hn::ConvertTo(Floats(), magnitude), splat(0x1p-24F));
    const Mask is_tiny = hn::RebindMask(Floats(), hn::Lt(magnitude, hn::Set(ints, 0x400)));
    return hn::Or(hn::IfThenElse(is_tiny, tiny, normal),
                  hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::Xor(wide, magnitude))));
  }
}

/// Rounds to nearest even, as to_f16 and to_bf16 do.
template <Format F>
HWY_INLINE hn::Vec<Halves> narrow(Vec value) {
  static_assert(F == Format::f16 || F == Format::bf16);
  if constexpr (F == Format::bf16) {
    return hn::BitCast(Halves(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), value));
  } else if constexpr (kNativeF16) {
    return hn::BitCast(Halves(), hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), value));
  } else {
    const Ints ints;
    const auto bits = hn::BitCast(ints, hn::Abs(value));
    const auto odd = hn::And(hn::ShiftRight<13>(bits), hn::Set(ints, 1));
    const auto normal = hn::ShiftRight<13>(hn::Add(hn::Sub(bits, hn::Set(ints, 0x38000000 - 0xFFF)), odd));
    const auto tiny =
        hn::Sub(hn::BitCast(ints, hn::Add(hn::Abs(value), splat(0.5F))), hn::Set(ints, 0x3F000000));
    auto half = hn::IfThenElse(hn::Lt(bits, hn::Set(ints, 0x38800000)), tiny, normal);
    half = hn::IfThenElse(hn::Gt(bits, hn::Set(ints, 0x477FFFFF)), hn::Set(ints, 0x7C00), half);
    half = hn::IfThenElse(hn::Gt(bits, hn::Set(ints, 0x7F800000)), hn::Set(ints, 0x7E00), half);
    const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(ints, value)), hn::Set(ints, 0x8000));
    return hn::TruncateTo(Halves(), hn::BitCast(Words(), hn::Or(half, sign)));
  }
}

/// Elements [i, i + kLanes) of a row.
template <Format F>
HWY_INLINE Vec load(const Byte* row, int64_t i) {
  if constexpr (F == Format::f32) {
    return load(as<float>(row) + i);
  } else {
    return widen<F>(hn::LoadU(Halves(), as<uint16_t>(row) + i));
  }
}

template <Format F>
HWY_INLINE void store(Vec value, Byte* row, int64_t i) {
  if constexpr (F == Format::f32) {
    store(value, as<float>(row) + i);
  } else {
    hn::StoreU(narrow<F>(value), Halves(), as<uint16_t>(row) + i);
  }
}

/// Elements [i, i + count) for count <= kLanes, then zeros. Touches no other memory.
template <Format F>
HWY_NOINLINE Vec load_partial(const Byte* row, int64_t i, int64_t count) {
  Byte padded[kLanes * 4] = {};
  memcpy(padded, row + i * stride_unit(F), static_cast<size_t>(count * stride_unit(F)));
  return load<F>(padded, 0);
}

template <Format F>
HWY_NOINLINE void store_partial(Vec value, Byte* row, int64_t i, int64_t count) {
  Byte padded[kLanes * 4];
  store<F>(value, padded, 0);
  memcpy(row + i * stride_unit(F), padded, static_cast<size_t>(count * stride_unit(F)));
}

/// to[i] = row[i] * factor for i < count, then zeros up to a whole vector.
HWY_MAYBE_UNUSED HWY_NOINLINE void load_row(const Byte* row, Format format, int64_t count, float factor,
                                            float* to) {
  with_format<kFloatFormats>(format, [=](auto tag) HWY_ATTR {
    constexpr Format kFormat = decltype(tag)::value;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) store(hn::Mul(load<kFormat>(row, i), splat(factor)), to + i);
    if (i < count) store(hn::Mul(load_partial<kFormat>(row, i, count - i), splat(factor)), to + i);
  });
}

/// row[i] = from[i] * factor for i < count. `from` must be readable up to a whole vector.
HWY_MAYBE_UNUSED HWY_NOINLINE void store_row(const float* from, int64_t count, float factor, Byte* row,
                                             Format format) {
  with_format<kFloatFormats>(format, [=](auto tag) HWY_ATTR {
    constexpr Format kFormat = decltype(tag)::value;
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) store<kFormat>(hn::Mul(load(from + i), splat(factor)), row, i);
    if (i < count) store_partial<kFormat>(hn::Mul(load(from + i), splat(factor)), row, i, count - i);
  });
}

/// Sets `count` floats, rounded up to whole vectors.
HWY_INLINE void fill(float* to, int64_t count, float value) {
  for (int64_t i = 0; i < count; i += kLanes) store(splat(value), to + i);
}

/// Swaps rows and lanes, in one perfect shuffle for each bit of a lane's number.
HWY_INLINE void transpose_square(Vec (&rows)[kLanes]) {
  HWY_UNROLL(4)
  for (int bit = 1; bit < kLanes; bit *= 2) {
    Vec shuffled[kLanes];
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveWholeLower(Floats(), rows[i], rows[i + kLanes / 2]);
      shuffled[2 * i + 1] = hn::InterleaveWholeUpper(Floats(), rows[i], rows[i + kLanes / 2]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kLanes; ++i) rows[i] = shuffled[i];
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

/// Stores the four sums of which add_pairs made `ab` and `cd`. Each is added up in the same order.
HWY_INLINE void store_four_sums(Vec ab, Vec cd, float* to) {
  const hn::Repartition<double, Floats> pairs;
  const auto first = hn::BitCast(pairs, ab);
  const auto second = hn::BitCast(pairs, cd);
  store_block_sum(Floats(),
                  hn::Add(hn::BitCast(Floats(), hn::InterleaveLower(pairs, first, second)),
                          hn::BitCast(Floats(), hn::InterleaveUpper(pairs, first, second))),
                  to);
}
