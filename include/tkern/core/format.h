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

/// Channels that share a scale in the formats from q8_0 to affine2.
inline constexpr int64_t kGroupSize = 32;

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

namespace detail {

/// Bytes of one group of 32 channels, or 0 where each element stands alone.
TKERN_SHARED_FN constexpr int64_t group_bytes(Format format) {
  switch (format) {
    // clang-format off
    case Format::q8_0: return 34;
    case Format::q4_0: return 18;
    case Format::q4_1: return 20;
    case Format::affine3: return 16;
    case Format::affine2: return 12;
    default: return 0;
      // clang-format on
  }
}

/// Bytes that a stride of 1 stands for.
TKERN_SHARED_FN constexpr int64_t stride_unit(Format format) {
  if (format == Format::f32 || format == Format::i32) return 4;
  if (format == Format::f16 || format == Format::bf16) return 2;
  return format == Format::i64 ? 8 : 1;
}

/// A set of formats. As a template argument it says which ones a kernel is compiled for.
using FormatSet = uint32_t;

TKERN_SHARED_FN constexpr FormatSet set_of(Format format) {
  return static_cast<uint32_t>(format) < 32 ? FormatSet{1} << static_cast<uint32_t>(format) : 0;
}

TKERN_SHARED_FN constexpr bool contains(FormatSet set, Format format) { return (set & set_of(format)) != 0; }

inline constexpr FormatSet kFloatFormats = set_of(Format::f32) | set_of(Format::f16) | set_of(Format::bf16);
inline constexpr FormatSet kKvFormats = (set_of(Format::fp8_e4m3) << 1) - 1;
inline constexpr FormatSet kMaskFormats = kFloatFormats | set_of(Format::boolean);
inline constexpr FormatSet kIndexFormats = set_of(Format::i32) | set_of(Format::i64);
inline constexpr FormatSet kAllFormats = kKvFormats | kMaskFormats | kIndexFormats;

/// Calls `body(FormatIs<format>{})`. `format` must be in `Set`.
template <FormatSet Set, class Body>
TKERN_FN decltype(auto) with_format(Format format, const Body& body) {
  static_assert(Set != 0, "this argument cannot have that element type");
  constexpr auto kFirst = static_cast<Format>(__builtin_ctz(Set));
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
