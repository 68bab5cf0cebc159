// The two 16-bit storage types. They carry bits only; arithmetic happens in f32.
#pragma once

#include <cstdint>

#include "tkern/core/config.h"
#include "tkern/core/scalar.h"

namespace tkern {

/// IEEE 754 binary16.
struct f16 {
  uint16_t bits;
};

/// The upper half of an f32.
struct bf16 {
  uint16_t bits;
};

TKERN_SHARED_FN float to_float(float value) { return value; }

TKERN_SHARED_FN float to_float(bf16 value) { return detail::bit_cast<float>(uint32_t{value.bits} << 16); }

TKERN_SHARED_FN float to_float(f16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = value.bits & 0x7FFFU;
  uint32_t bits = (magnitude << 13) + (magnitude >= 0x7C00U ? 0x70000000U : 0x38000000U);
  if (magnitude < 0x400U) bits = detail::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return detail::bit_cast<float>(bits | sign);
}

/// Rounds to nearest even; NaN stays NaN.
TKERN_SHARED_FN bf16 to_bf16(float value) {
  const auto bits = detail::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return {static_cast<uint16_t>((bits >> 16) | 0x40U)};
  return {static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16)};
}

/// Rounds to nearest even; 65520 and more become infinity, and NaN stays NaN.
TKERN_SHARED_FN f16 to_f16(float value) {
  const auto bits = detail::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  uint32_t half = (magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
  // Beside 0.5, an f32 has the spacing of f16's subnormals, so the addition does the rounding.
  if (magnitude < 0x38800000U) {
    half = detail::bit_cast<uint32_t>(detail::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
  }
  if (magnitude >= 0x47800000U) half = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  return {static_cast<uint16_t>(half | ((bits >> 16) & 0x8000U))};
}

}  // namespace tkern
