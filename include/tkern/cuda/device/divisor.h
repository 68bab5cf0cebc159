// Division of numbers below 2^31 by a multiplication. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/core/scalar.h"

namespace tkern::detail::gpu {

struct Divisor {
  uint32_t value = 1, multiplier = 1, shift = 0;

  [[nodiscard]] TKERN_MEMBER uint32_t divide(uint32_t number) const {
    return (static_cast<uint32_t>(uint64_t{number} * multiplier >> 32) + number) >> shift;
  }

  [[nodiscard]] TKERN_MEMBER uint32_t divide_up(uint32_t number) const { return divide(number + value - 1); }

  /// Returns the remainder, and leaves the quotient in `number`.
  TKERN_MEMBER int split(uint32_t& number) const {
    const uint32_t whole = number;
    number = divide(whole);
    return static_cast<int>(whole - number * value);
  }
};

/// The value is clamped to [1, 2^31].
TKERN_FN Divisor divisor_of(int64_t value) {
  const auto wide = static_cast<uint64_t>(clamp_to(value, 1, int64_t{1} << 31));
  uint32_t shift = 0;
  while (uint64_t{1} << shift < wide) ++shift;
  return {static_cast<uint32_t>(wide),
          static_cast<uint32_t>((((uint64_t{1} << shift) - wide) << 32) / wide + 1), shift};
}

}  // namespace tkern::detail::gpu
