// Range checks of real-valued options.
#pragma once

#include <cstdint>

#include "tkern/core/scalar.h"
#include "tkern/core/status.h"

namespace tkern::detail {

/// Reads the bits, since checks also run in hosts that are built with -ffast-math.
TKERN_FN bool is_finite(double value) { return (bit_cast<uint64_t>(value) >> 52 & 0x7FFU) != 0x7FFU; }

TKERN_FN bool is_finite(float value) { return (bit_cast<uint32_t>(value) >> 23 & 0xFFU) != 0xFFU; }

TKERN_FN Status check_positive(const char* name, double value) {
  TKERN_REQUIRE(is_finite(value) && value > 0, "%s: must be finite and positive, not %g", name, value);
  return {};
}

}  // namespace tkern::detail
