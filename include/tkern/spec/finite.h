// Range checks of real-valued options.
#pragma once

#include <cstdint>

#include "tkern/core/scalar.h"
#include "tkern/core/status.h"

namespace tkern::detail {

/// Reads the bits, since checks also run in hosts that are built with -ffast-math. There Clang would drop
/// even a test of the bits, if it saw that they are a float's.
TKERN_FN bool is_finite(double value) {
  const volatile auto bits = bit_cast<uint64_t>(value);
  return (bits >> 52 & 0x7FFU) != 0x7FFU;
}

TKERN_FN bool is_finite(float value) {
  const volatile auto bits = bit_cast<uint32_t>(value);
  return (bits >> 23 & 0xFFU) != 0xFFU;
}

TKERN_FN Status check_positive(const char* name, double value) {
  TKERN_REQUIRE(is_finite(value) && value > 0, "%s: must be finite and positive, not %g", name, value);
  return {};
}

}  // namespace tkern::detail
