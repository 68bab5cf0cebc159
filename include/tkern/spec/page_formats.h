// The byte layouts of compressed K and V. Users store pages, so these never change.
//
// A row is one token of one head. The grouped formats cut it into groups of 32 channels, padding the last by
// repeating the row's last value (with zeros in q8_0 and q4_0). A group starts with its f16 scale d and, in
// the affine formats, its f16 bias m; all are little-endian.
//
//   q8_0     d, int8[32]          d * q
//   q4_0     d, byte[16]          d * (n - 8)  byte j holds channel j low and j + 16 high
//   q4_1     d, m, byte[16]       d * n + m    as q4_0
//   affine2  d, m, byte[8]        d * n + m    bits 2i and 2i + 1 of byte j hold channel 8i + j
//   affine3  d, m, byte[8], u32   d * n + m    as affine2, and bit c of the u32 is channel c's third
//
// fp8_e4m3 has one byte a channel and no padding: value = byte * scale, with the scale kept by the caller.
//
// The functions here define each encoding one value at a time; the vector and device codecs give their bytes.
#pragma once

#include <cmath>
#include <cstdint>

#include "tkern/core/format.h"
#include "tkern/core/half.h"
#include "tkern/core/scalar.h"

namespace tkern::detail {

inline constexpr float kLargestF16 = 65504.0F;
inline constexpr float kLargestFp8 = 448.0F;
inline constexpr FormatSet kCompressedFormats = kKvFormats & ~kFloatFormats;

TKERN_SHARED_FN constexpr bool is_affine(Format format) { return contains(kAffineFormats, format); }

/// The part of row_bytes that is scales and biases.
TKERN_SHARED_FN constexpr int64_t metadata_bytes(Format format, int64_t dim) {
  if (!contains(kGroupedFormats, format)) return 0;
  return ceil_div(dim, kGroupSize) * (is_affine(format) ? 4 : 2);
}

/// A group's scale and bias before they are rounded to f16, and 1 / scale or 0.
struct GroupScale {
  float scale, inverse, bias;
};

/// From a group's smallest and largest values. `peak` is its first value of the largest magnitude, and NaN if
/// it holds one, which makes the whole group NaN. A scale or bias that f16 cannot hold saturates.
template <Format F>
TKERN_SHARED_FN GroupScale group_scale([[maybe_unused]] float low, [[maybe_unused]] float high, float peak) {
  if (peak != peak) return {peak, 0.0F, 0.0F};
  const auto saturated = [](float x) { return fabsf(x) < 65520.0F ? x : copysignf(kLargestF16, x); };
  float bias = 0.0F;
  float scale = 0.0F;
  if constexpr (Codec<F>::kScaling == Scaling::symmetric) {
    scale = fabsf(peak) / float{Codec<F>::kHighestCode};
  } else if constexpr (Codec<F>::kScaling == Scaling::signed_peak) {
    scale = peak / float{-Codec<F>::kZeroCode};
  } else {
    static_assert(Codec<F>::kScaling == Scaling::affine);
    bias = saturated(low);
    scale = high > bias ? (high - bias) / float{Codec<F>::kHighestCode} : 0.0F;
  }
  scale = saturated(scale);
  const float inverse = scale != 0.0F ? 1.0F / scale : 0.0F;
  return {scale, fabsf(inverse) <= kLargestFloat ? inverse : 0.0F, bias};
}

/// Rounds to nearest even and saturates at 448; NaN becomes 0x7F or 0xFF.
TKERN_SHARED_FN uint8_t to_fp8(float value) {
  const uint32_t sign = (bit_cast<uint32_t>(value) >> 24) & 0x80U;
  if (value != value) return static_cast<uint8_t>(sign | 0x7FU);
  const float magnitude = min_of(fabsf(value), kLargestFp8);
  const auto bits = bit_cast<uint32_t>(magnitude);
  // Beside 2^14, an f32 has the spacing of fp8's subnormals, so the addition does the rounding.
  const uint32_t code = magnitude < 0x1p-6F ? bit_cast<uint32_t>(magnitude + 0x1p14F) - 0x46800000U
                                            : (bits - 0x3C000000U + 0x7FFFFU + ((bits >> 20) & 1U)) >> 20;
  return static_cast<uint8_t>(sign | code);
}

TKERN_SHARED_FN float from_fp8(uint8_t code) {
  const uint32_t magnitude = code & 0x7FU;
  const uint32_t half = (magnitude == 0x7FU ? 0x7E00U : magnitude << 7) | (code & 0x80U) << 8;
  return to_float(f16{static_cast<uint16_t>(half)}) * 256.0F;
}

/// The code of a value in a grouped format. The multiply and the add round separately, as in ggml.
template <Format F>
TKERN_SHARED_FN int code_of(float value, const GroupScale& group) {
  using C = Codec<F>;
  const volatile float scaled = (value - group.bias) * group.inverse;
  const float code = C::kSigned ? roundf(scaled) : scaled + (float{C::kZeroCode} + 0.5F);
  return code == code ? static_cast<int>(clamp_to(code, float{C::kLowestCode}, float{C::kHighestCode})) : 0;
}

/// The code of `channel` (0 to 31) among a group's codes.
TKERN_SHARED_FN int code_at(SignedBytes /*packing*/, const Byte* codes, int channel) {
  return read_as<int8_t>(codes + channel);
}

TKERN_SHARED_FN int code_at(Nibbles /*packing*/, const Byte* codes, int channel) {
  return (codes[channel % 16] >> (channel / 16 * 4)) & 15;
}

TKERN_SHARED_FN int code_at(Pairs /*packing*/, const Byte* codes, int channel) {
  return (codes[channel % 8] >> (channel / 8 * 2)) & 3;
}

TKERN_SHARED_FN int code_at(PairsAndThirds /*packing*/, const Byte* codes, int channel) {
  return code_at(Pairs{}, codes, channel) | ((codes[8 + channel / 8] >> (channel % 8)) & 1) << 2;
}

/// Channel `i` of a row in a compressed format.
template <Format F>
TKERN_SHARED_FN float decoded_at(const Byte* row, int64_t i, [[maybe_unused]] float fp8_scale) {
  if constexpr (F == Format::fp8_e4m3) {
    return from_fp8(row[i]) * fp8_scale;
  } else {
    using C = Codec<F>;
    const Byte* group = row + i / kGroupSize * C::kGroupBytes;
    const int code = code_at(PackingOf<F>{}, group + C::kHeaderBytes, static_cast<int>(i % kGroupSize));
    // The product is exact, so fusing the addition changes nothing.
    const float value = to_float(read_as<f16>(group)) * static_cast<float>(code - C::kZeroCode);
    return C::kAffine ? value + to_float(read_as<f16>(group + 2)) : value;
  }
}

}  // namespace tkern::detail
