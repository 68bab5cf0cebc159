// How values are stored, and which C++ types stand for which format.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/core/config.h"
#include "tkern/core/half.h"
#include "tkern/core/scalar.h"

// The hosts' half types, declared so that pointers to them can be viewed without including their headers.
struct __half;         // NOLINT(bugprone-reserved-identifier)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier)
namespace hwy {
struct float16_t;
struct bfloat16_t;
}  // namespace hwy
namespace Eigen {
struct half;
struct bfloat16;
}  // namespace Eigen

namespace tkern {

/// The numbers are permanent: engines may store them beside their pages.
enum class Format : int32_t {
  f32 = 0,
  f16 = 1,
  bf16 = 2,
  // Compressed K and V; spec/page_formats.h has the byte layouts.
  q8_0 = 3,
  q4_0 = 4,
  q4_1 = 5,
  affine3 = 6,
  affine2 = 7,
  fp8_e4m3 = 8,
  // Masks (one byte, nonzero keeps) and indices.
  boolean = 16,
  i32 = 17,
  i64 = 18,
};

/// Specialize to let views take another library's element type:
///
///     template <> struct tkern::FormatOf<c10::Half> : tkern::FormatIs<tkern::Format::f16> {};
template <class T, class = void>
struct FormatOf;

template <Format F>
using FormatIs = std::integral_constant<Format, F>;

// clang-format off
template <> struct FormatOf<float> : FormatIs<Format::f32> {};
template <> struct FormatOf<f16> : FormatIs<Format::f16> {};
template <> struct FormatOf<bf16> : FormatIs<Format::bf16> {};
template <> struct FormatOf<bool> : FormatIs<Format::boolean> {};
template <> struct FormatOf<uint8_t> : FormatIs<Format::boolean> {};
template <> struct FormatOf<int> : FormatIs<Format::i32> {};
template <> struct FormatOf<long> : FormatIs<sizeof(long) == 8 ? Format::i64 : Format::i32> {};
template <> struct FormatOf<long long> : FormatIs<Format::i64> {};
template <> struct FormatOf<::__half> : FormatIs<Format::f16> {};
template <> struct FormatOf<::__nv_bfloat16> : FormatIs<Format::bf16> {};
template <> struct FormatOf<hwy::float16_t> : FormatIs<Format::f16> {};
template <> struct FormatOf<hwy::bfloat16_t> : FormatIs<Format::bf16> {};
template <> struct FormatOf<Eigen::half> : FormatIs<Format::f16> {};
template <> struct FormatOf<Eigen::bfloat16> : FormatIs<Format::bf16> {};
#if defined(__FLT16_MAX__) && (defined(__clang__) || __GNUC__ >= 13) && !defined(__CUDACC__)
template <> struct FormatOf<_Float16> : FormatIs<Format::f16> {};
#endif
#if defined(__ARM_FP16_FORMAT_IEEE) && !defined(__CUDACC__)
template <> struct FormatOf<__fp16> : FormatIs<Format::f16> {};
#endif
// clang-format on

template <class T>
inline constexpr Format format_of = FormatOf<std::remove_cv_t<T>>::value;

/// Channels that share a scale in the grouped formats, such as q8_0.
inline constexpr int64_t kGroupSize = 32;

// A format that is named here must have a Codec, so none may be left out.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
TKERN_FN constexpr const char* format_name(Format format) {
  switch (format) {
    // clang-format off
    case Format::f32: return "f32";
    case Format::f16: return "f16";
    case Format::bf16: return "bf16";
    case Format::q8_0: return "q8_0";
    case Format::q4_0: return "q4_0";
    case Format::q4_1: return "q4_1";
    case Format::affine3: return "affine3";
    case Format::affine2: return "affine2";
    case Format::fp8_e4m3: return "fp8_e4m3";
    case Format::boolean: return "boolean";
    case Format::i32: return "i32";
    case Format::i64: return "i64";
      // clang-format on
  }
  return "an unknown format";
}
#pragma GCC diagnostic pop

namespace detail {

// The ways to pack a group's codes; spec/page_formats.h has their bytes. Each back end overloads on these.
// clang-format off
struct SignedBytes { static constexpr int kBits = 8; };
struct Nibbles { static constexpr int kBits = 4; };
struct PairsAndThirds { static constexpr int kBits = 3; };
struct Pairs { static constexpr int kBits = 2; };
// clang-format on

/// How a group's values are mapped to its codes.
enum class Scaling {
  symmetric,    ///< The largest magnitude gets the highest code or its negative.
  signed_peak,  ///< The value of the largest magnitude gets code 0, and zero the middle code.
  affine,       ///< The smallest value gets code 0 and is the bias; the largest gets the highest code.
};

/// A format in which each value stands alone.
template <int Bytes>
struct ElementCodec {
  static constexpr int64_t kStrideUnit = Bytes;
  static constexpr int64_t kGroupBytes = 0;
  static constexpr bool kAffine = false;
  using Packing = void;
};

/// A format of groups: an f16 scale, an f16 bias if it is affine, and 32 codes. A value is
/// scale * (code - kZeroCode) + bias.
template <class CodePacking, Scaling GroupScaling>
struct GroupCodec {
  using Packing = CodePacking;
  static constexpr Scaling kScaling = GroupScaling;
  static constexpr bool kSigned = std::is_same_v<Packing, SignedBytes>;
  static constexpr bool kAffine = kScaling == Scaling::affine;
  static_assert(kSigned == (kScaling == Scaling::symmetric),
                "signed codes and symmetric scaling go together");

  static constexpr int kHighestCode = (1 << (Packing::kBits - (kSigned ? 1 : 0))) - 1;
  static constexpr int kLowestCode = kSigned ? -kHighestCode : 0;
  static constexpr int kZeroCode = kScaling == Scaling::signed_peak ? (kHighestCode + 1) / 2 : 0;

  static constexpr int64_t kHeaderBytes = kAffine ? 4 : 2;
  static constexpr int64_t kGroupBytes = kHeaderBytes + kGroupSize * Packing::kBits / 8;
};

/// All that the kernels know of a K or V format.
template <Format F>
struct Codec;

// clang-format off
template <> struct Codec<Format::f32> : ElementCodec<4> {};
template <> struct Codec<Format::f16> : ElementCodec<2> {};
template <> struct Codec<Format::bf16> : ElementCodec<2> {};
template <> struct Codec<Format::q8_0> : GroupCodec<SignedBytes, Scaling::symmetric> {};
template <> struct Codec<Format::q4_0> : GroupCodec<Nibbles, Scaling::signed_peak> {};
template <> struct Codec<Format::q4_1> : GroupCodec<Nibbles, Scaling::affine> {};
template <> struct Codec<Format::affine3> : GroupCodec<PairsAndThirds, Scaling::affine> {};
template <> struct Codec<Format::affine2> : GroupCodec<Pairs, Scaling::affine> {};
template <> struct Codec<Format::fp8_e4m3> : ElementCodec<1> {};
// clang-format on

template <Format F>
using PackingOf = typename Codec<F>::Packing;

/// A set of formats. As a template argument it says which ones a kernel is compiled for.
using FormatSet = uint32_t;

TKERN_SHARED_FN constexpr FormatSet set_of(Format format) {
  return static_cast<uint32_t>(format) < 32 ? FormatSet{1} << static_cast<uint32_t>(format) : 0;
}

TKERN_SHARED_FN constexpr bool contains(FormatSet set, Format format) { return (set & set_of(format)) != 0; }

template <FormatSet Set>
inline constexpr Format kFirstOf = static_cast<Format>(__builtin_ctz(Set));

/// K and V formats are numbered from 0 without a gap, and stay below Format::boolean.
inline constexpr int kKvFormatCount = [] {
  int count = 0;
  const char* const unknown = format_name(static_cast<Format>(-1));
  while (__builtin_strcmp(format_name(static_cast<Format>(count)), unknown) != 0) ++count;
  return count;
}();
static_assert(kKvFormatCount < static_cast<int>(Format::boolean));

inline constexpr FormatSet kFloatFormats = set_of(Format::f32) | set_of(Format::f16) | set_of(Format::bf16);
inline constexpr FormatSet kKvFormats = (FormatSet{1} << kKvFormatCount) - 1;
inline constexpr FormatSet kMaskFormats = kFloatFormats | set_of(Format::boolean);
inline constexpr FormatSet kIndexFormats = set_of(Format::i32) | set_of(Format::i64);
inline constexpr FormatSet kAllFormats = kKvFormats | kMaskFormats | kIndexFormats;

/// The formats of `Set` for which `holds(Codec<F>{})`.
template <FormatSet Set = kKvFormats, class Predicate>
TKERN_FN constexpr FormatSet formats_where(Predicate holds) {
  if constexpr (Set == 0) {
    return 0;
  } else {
    return (holds(Codec<kFirstOf<Set>>{}) ? set_of(kFirstOf<Set>) : 0) | formats_where<Set&(Set - 1)>(holds);
  }
}

template <class Packing>
struct HasPacking {
  template <class AnyCodec>
  constexpr bool operator()(AnyCodec /*codec*/) const {
    return std::is_same_v<typename AnyCodec::Packing, Packing>;
  }
};

template <class Packing>
inline constexpr FormatSet kPackedAs = formats_where(HasPacking<Packing>{});
inline constexpr FormatSet kGroupedFormats = kKvFormats & ~kPackedAs<void>;
inline constexpr FormatSet kAffineFormats =
    formats_where([](auto codec) { return decltype(codec)::kAffine; });

/// Bytes of one group of 32 channels, or 0 where each element stands alone.
template <FormatSet Set = kGroupedFormats>
TKERN_SHARED_FN constexpr int64_t group_bytes([[maybe_unused]] Format format) {
  if constexpr (Set == 0) {
    return 0;
  } else {
    return format == kFirstOf<Set> ? Codec<kFirstOf<Set>>::kGroupBytes : group_bytes<Set&(Set - 1)>(format);
  }
}

/// Bytes that a stride of 1 stands for.
template <FormatSet Set = kPackedAs<void>>
TKERN_SHARED_FN constexpr int64_t stride_unit(Format format) {
  if constexpr (Set == 0) {
    return format == Format::i64 ? 8 : (format == Format::i32 ? 4 : 1);
  } else {
    return format == kFirstOf<Set> ? Codec<kFirstOf<Set>>::kStrideUnit : stride_unit<Set&(Set - 1)>(format);
  }
}

/// Calls `body(FormatIs<format>{})`. `format` must be in `Set`.
template <FormatSet Set, class Body>
TKERN_FN decltype(auto) with_format(Format format, const Body& body) {
  static_assert(Set != 0, "this argument cannot have that element type");
  constexpr Format kFirst = kFirstOf<Set>;
  constexpr FormatSet kRest = Set & (Set - 1);
  if constexpr (kRest != 0) {
    if (format != kFirst) return with_format<kRest>(format, body);
  }
  return body(FormatIs<kFirst>{});
}

}  // namespace detail

/// Bytes of a row of `dim` values. Grouped formats pad the row to a multiple of 32 channels.
TKERN_SHARED_FN constexpr int64_t row_bytes(Format format, int64_t dim) {
  const int64_t group = detail::group_bytes(format);
  return group != 0 ? detail::ceil_div(dim, kGroupSize) * group : dim * detail::stride_unit(format);
}

}  // namespace tkern
