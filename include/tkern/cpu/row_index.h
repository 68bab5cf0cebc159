// A walk over a tensor's rows, whatever its strides.
#pragma once

#include <cstdint>

#include "tkern/spec/tensor.h"

namespace tkern::detail::cpu {

struct RowIndex {
  int64_t i0, i1, i2;
};

TKERN_FN RowIndex row_index(const Tensor& shape, int64_t row) {
  if (row < shape.extents[2]) return {0, 0, row};
  const int64_t outer = row / shape.extents[2];
  return {outer / shape.extents[1], outer % shape.extents[1], row % shape.extents[2]};
}

/// Wraps around after the last row.
TKERN_FN RowIndex next_row(const Tensor& shape, RowIndex at) {
  if (at.i2 + 1 < shape.extents[2]) return {at.i0, at.i1, at.i2 + 1};
  if (at.i1 + 1 < shape.extents[1]) return {at.i0, at.i1 + 1, 0};
  return {at.i0 + 1 < shape.extents[0] ? at.i0 + 1 : 0, 0, 0};
}

/// Null for an absent tensor.
TKERN_FN Byte* row_at(const Tensor& tensor, RowIndex at) { return tensor.row(at.i0, at.i1, at.i2); }

}  // namespace tkern::detail::cpu
