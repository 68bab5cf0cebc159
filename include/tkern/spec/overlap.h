// Whether strided tensors share bytes. Address ranges are not enough: the q, k and v slices of one fused
// buffer interleave without touching.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "tkern/core/scratch.h"
#include "tkern/spec/tensor.h"

namespace tkern::detail {

/// The addresses start + sum of i[n] * strides[n] + [0, row), for 0 <= i[n] <= steps[n]. Strides are
/// positive, distinct and descending.
struct Lattice {
  int64_t start = 0;
  int64_t row = 0;
  int count = 0;
  int64_t strides[6] = {};
  int64_t steps[6] = {};
};

TKERN_FN void add_axis(Lattice& lattice, int64_t stride, int64_t steps) {
  if (stride == 0 || steps == 0) return;
  if (stride < 0) lattice.start += stride * steps, stride = -stride;
  int at = 0;
  while (at < lattice.count && lattice.strides[at] > stride) ++at;
  if (at == lattice.count || lattice.strides[at] != stride) {
    for (int n = lattice.count++; n > at; --n) {
      lattice.strides[n] = lattice.strides[n - 1], lattice.steps[n] = lattice.steps[n - 1];
    }
    lattice.strides[at] = stride, lattice.steps[at] = 0;
  }
  lattice.steps[at] += steps;
}

/// Bytes from the first address to past the last, over the axes from `axis` on.
TKERN_FN int64_t span_from(const Lattice& lattice, int axis) {
  int64_t span = lattice.row;
  for (int n = axis; n < lattice.count; ++n) span += lattice.strides[n] * lattice.steps[n];
  return span;
}

/// Whether the axes from `axis` on reach `offset`. Nested layouts leave one or two candidates on each axis;
/// a tangle that uses up `budget` counts as reaching it.
// NOLINTNEXTLINE(misc-no-recursion): at most six deep
TKERN_FN bool reaches(const Lattice& lattice, int axis, int64_t offset, int& budget) {
  if (offset < 0 || offset >= span_from(lattice, axis)) return false;
  if (axis == lattice.count || --budget < 0) return true;
  const int64_t stride = lattice.strides[axis];
  const int64_t inner = span_from(lattice, axis + 1);
  for (int64_t i = min_of(offset / stride, lattice.steps[axis]); i >= 0 && offset - i * stride < inner; --i) {
    if (reaches(lattice, axis + 1, offset - i * stride, budget)) return true;
  }
  return false;
}

struct AddressRange {
  uintptr_t begin, end;
};

TKERN_FN AddressRange address_range(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  AddressRange range{address, address + static_cast<uintptr_t>(row_bytes(tensor.format, tensor.width()))};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t reach = tensor.strides[axis] * (tensor.extents[axis] - 1);
    (reach < 0 ? range.begin : range.end) += static_cast<uintptr_t>(reach);
  }
  return range;
}

TKERN_FN bool overlaps(const Tensor& a, const Tensor& b) {
  if (a.empty() || b.empty()) return false;
  const AddressRange in_a = address_range(a);
  const AddressRange in_b = address_range(b);
  if (in_a.end <= in_b.begin || in_b.end <= in_a.begin) return false;
  // The tensors meet if 0 is among the differences of their addresses.
  const int64_t b_row = row_bytes(b.format, b.width());
  Lattice differences;
  differences.start = (a.data - b.data) - (b_row - 1);
  differences.row = row_bytes(a.format, a.width()) + b_row - 1;
  for (int axis = 0; axis < 3; ++axis) {
    add_axis(differences, a.strides[axis], a.extents[axis] - 1);
    add_axis(differences, -b.strides[axis], b.extents[axis] - 1);
  }
  int budget = 1 << 16;
  return reaches(differences, 0, -differences.start, budget);
}

/// True unless each axis steps over everything inside it.
TKERN_FN bool overlaps_itself(const Tensor& tensor) {
  if (tensor.empty()) return false;
  Lattice lattice;
  lattice.row = row_bytes(tensor.format, tensor.width());
  int long_axes = 0;
  for (int axis = 0; axis < 3; ++axis) {
    add_axis(lattice, tensor.strides[axis], tensor.extents[axis] - 1);
    long_axes += tensor.extents[axis] > 1 ? 1 : 0;
  }
  for (int axis = 0; axis < lattice.count; ++axis) {
    if (lattice.strides[axis] < span_from(lattice, axis + 1)) return true;
  }
  return lattice.count != long_axes;
}

TKERN_FN bool same_elements(const Tensor& a, const Tensor& b) {
  bool same = a.data == b.data && a.format == b.format && a.width() == b.width();
  for (int axis = 0; axis < 3; ++axis) {
    same = same && a.extents[axis] == b.extents[axis] && a.strides[axis] == b.strides[axis];
  }
  return same;
}

/// Plain memory as a tensor, for overlap checks.
TKERN_FN Tensor bytes_tensor(const void* data, size_t bytes) {
  const auto width = static_cast<int64_t>(min_of(bytes, size_t{kMaxSpan}));
  return {static_cast<Byte*>(const_cast<void*>(data)), Format::boolean, 1, {1, 1, 1, width}, {}};
}

enum class Alias { never, in_place };

/// Another argument of the call that an output is checked against.
struct Neighbor {
  const char* name;
  const Tensor& tensor;
  Alias alias = Alias::never;
};

/// An output must not overlap itself, nor any neighbor unless that allows being exactly the same elements.
TKERN_FN Status check_output(const char* name, const Tensor& output,
                             std::initializer_list<Neighbor> neighbors) {
  if (output.empty()) return {};
  TKERN_REQUIRE(!overlaps_itself(output), "%s: its strides make rows overlap", name);
  for (const Neighbor& other : neighbors) {
    if (!other.tensor.present()) continue;
    const bool in_place = other.alias == Alias::in_place;
    TKERN_REQUIRE((in_place && same_elements(output, other.tensor)) || !overlaps(output, other.tensor),
                  "%s: overlaps %s%s", name, other.name, in_place ? " without being exactly in place" : "");
  }
  return {};
}

}  // namespace tkern::detail
