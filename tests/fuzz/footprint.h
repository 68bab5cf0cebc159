// The bytes that a descriptor claims, worked out without the library and without overflow.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tkern/c.h"

namespace fuzz {

inline bool is_known(int32_t format) {
  return (format >= TKERN_F32 && format <= TKERN_FP8_E4M3) ||
         (format >= TKERN_BOOLEAN && format <= TKERN_I64);
}

/// Bytes that a stride of 1 stands for.
inline int64_t stride_unit(int32_t format) {
  return tkern_row_bytes(format, 1) == tkern_row_bytes(format, 2) ? 1 : tkern_row_bytes(format, 1);
}

struct Footprint {
  enum Kind {
    none,      ///< Absent, empty or malformed: none of its memory may be touched.
    small,     ///< It reaches from `before` bytes before its pointer to `after` bytes after.
    too_large  ///< Valid, but more than the harness allocates.
  };
  Kind kind = none;
  int64_t before = 0;
  int64_t after = 0;
};

inline Footprint footprint(const tkern_view& view) {
  constexpr double kOverflows = 0x1p60;
  constexpr double kMostElements = 0x1p18;
  constexpr double kMostBytes = 0x1p23;
  if (view.rank < 1 || view.rank > 4 || !is_known(view.format)) return {};
  const int last = view.rank - 1;
  if (view.extents[last] != 1 && view.strides[last] != 1) return {};
  double elements = 1, before = 0, after = 0;
  for (int axis = 0; axis <= last; ++axis) {
    if (view.extents[axis] <= 0) return {};
    elements *= static_cast<double>(view.extents[axis]);
    if (axis == last) break;
    const double reach = static_cast<double>(view.extents[axis] - 1) *
                         static_cast<double>(view.strides[axis]) *
                         static_cast<double>(stride_unit(view.format));
    (reach < 0 ? before : after) += std::abs(reach);
  }
  if (std::max({elements, before, after}) > kOverflows) return {};
  after += static_cast<double>(tkern_row_bytes(view.format, std::min<int64_t>(view.extents[last], 1 << 24)));
  const bool plain_bytes = view.format == TKERN_BOOLEAN && view.rank == 1;
  if ((elements > kMostElements && !plain_bytes) || before + after > kMostBytes)
    return {Footprint::too_large};
  return {Footprint::small, static_cast<int64_t>(before), static_cast<int64_t>(after)};
}

/// Calls `body(address)` on each row of a view whose footprint is small, in row-major order.
template <class Body>
void for_each_row(const tkern_view& view, const Body& body) {
  int64_t rows = 1;
  for (int axis = 0; axis < view.rank - 1; ++axis) rows *= view.extents[axis];
  for (int64_t row = 0; row < rows; ++row) {
    int64_t offset = 0;
    int64_t rest = row;
    for (int axis = view.rank - 2; axis >= 0; rest /= view.extents[axis--])
      offset += rest % view.extents[axis] * view.strides[axis];
    body(static_cast<uint8_t*>(view.data) + offset * stride_unit(view.format));
  }
}

}  // namespace fuzz
