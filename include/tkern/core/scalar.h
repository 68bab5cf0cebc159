// Small scalar helpers. They stand in for <algorithm> and <bit>, whose functions have external linkage and
// do not run on a device.
#pragma once

#include <cstdint>
#include <cstring>

#include "tkern/core/config.h"

namespace tkern::detail {

using Byte = unsigned char;

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLargestFloat = 0x1.fffffep127F;

template <class T>
struct Identity {
  using Type = T;
};

template <class T>
TKERN_SHARED_FN constexpr T min_of(T a, typename Identity<T>::Type b) {
  return b < a ? b : a;
}

template <class T>
TKERN_SHARED_FN constexpr T max_of(T a, typename Identity<T>::Type b) {
  return a < b ? b : a;
}

template <class T>
TKERN_SHARED_FN constexpr T clamp_to(T value, typename Identity<T>::Type low,
                                     typename Identity<T>::Type high) {
  return min_of(max_of(value, low), high);
}

/// For a >= 0 and b > 0.
template <class T>
TKERN_SHARED_FN constexpr T ceil_div(T a, typename Identity<T>::Type b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

template <class T>
TKERN_SHARED_FN constexpr T round_up(T a, typename Identity<T>::Type multiple) {
  return ceil_div(a, multiple) * multiple;
}

/// Reads a T from memory of any type and alignment.
template <class T>
TKERN_SHARED_FN T read_as(const void* address) {
  T value;
  memcpy(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

template <class T>
TKERN_SHARED_FN void write_as(void* address, T value) {
  memcpy(address, &value, sizeof(T));
}

template <class To, class From>
TKERN_SHARED_FN To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  return read_as<To>(&value);
}

}  // namespace tkern::detail
