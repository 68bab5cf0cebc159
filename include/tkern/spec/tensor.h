// The checked form in which kernels see every argument, and the checks that lead to it.
#pragma once

#include <cstdint>
#include <cstdio>

#include "tkern/core/format.h"
#include "tkern/core/half.h"
#include "tkern/core/scalar.h"
#include "tkern/core/status.h"
#include "tkern/core/view.h"

namespace tkern::detail {

/// Whether a check may read the contents of index arrays.
enum class Memory { host, device };

/// A view with leading axes of 1 added up to rank 4, and strides in bytes. An axis of extent 1 has stride 0,
/// so it broadcasts. Inputs and outputs share this type; the public signatures keep them apart.
struct Tensor {
  Byte* data = nullptr;
  Format format = Format::f32;
  int rank = 0;  ///< Of the caller's view; 0 if absent.
  int64_t extents[4] = {};
  int64_t strides[3] = {};

  [[nodiscard]] TKERN_MEMBER bool present() const { return rank != 0; }
  [[nodiscard]] TKERN_MEMBER int64_t width() const { return extents[3]; }
  [[nodiscard]] TKERN_MEMBER int64_t rows() const { return extents[0] * extents[1] * extents[2]; }
  [[nodiscard]] TKERN_MEMBER bool empty() const { return rows() == 0 || width() == 0; }
  [[nodiscard]] TKERN_MEMBER Byte* row(int64_t i0, int64_t i1, int64_t i2) const {
    return data + i0 * strides[0] + i1 * strides[1] + i2 * strides[2];
  }
};

/// Element `i` of a row of i32 or i64.
TKERN_SHARED_FN int64_t index_at(const Byte* row, Format format, int64_t i) {
  const void* start = row;
  return format == Format::i32 ? static_cast<const int32_t*>(start)[i]
                               : static_cast<const int64_t*>(start)[i];
}

TKERN_SHARED_FN int64_t index_at(const Tensor& indices, int64_t i) {
  return index_at(indices.data, indices.format, i);
}

/// Element `i` of a row of f32, f16 or bf16.
TKERN_SHARED_FN float float_at(const Byte* row, Format format, int64_t i) {
  if (format == Format::f32) return read_as<float>(row + 4 * i);
  return format == Format::f16 ? to_float(read_as<f16>(row + 2 * i)) : to_float(read_as<bf16>(row + 2 * i));
}

TKERN_SHARED_FN float float_at(const Tensor& values, int64_t i) {
  return float_at(values.data, values.format, i);
}

TKERN_SHARED_FN void swap_axes(Tensor& tensor, int a, int b) {
  const Tensor before = tensor;
  tensor.extents[a] = before.extents[b], tensor.extents[b] = before.extents[a];
  tensor.strides[a] = before.strides[b], tensor.strides[b] = before.strides[a];
}

/// Text for a message, alive until the end of the statement.
struct Phrase {
  char text[96];
};

TKERN_FN Phrase shape_phrase(const Tensor& tensor) {
  Phrase phrase{};
  size_t length = 0;
  for (int axis = 4 - tensor.rank; axis < 4; ++axis) {
    length += static_cast<size_t>(std::snprintf(phrase.text + length, sizeof(phrase.text) - length,
                                                "%s%lld%s", length == 0 ? "[" : ", ",
                                                lld(tensor.extents[axis]), axis == 3 ? "]" : ""));
  }
  return phrase;
}

TKERN_FN const char* formats_phrase(FormatSet set) {
  if (set == kFloatFormats) return "f32, f16 or bf16";
  if (set == kKvFormats) return "f32, f16, bf16 or a compressed format";
  if (set == kMaskFormats) return "boolean, f32, f16 or bf16";
  if (set == kIndexFormats) return "i32 or i64";
  return format_name(static_cast<Format>(__builtin_ctz(set)));
}

/// What addresses and strides of a format must be multiples of.
TKERN_SHARED_FN constexpr int64_t alignment_of(Format format) {
  return group_bytes(format) != 0 ? 2 : stride_unit(format);
}

/// Whether a * b <= kMaxSpan, for a, b >= 0.
TKERN_FN bool product_fits(int64_t a, int64_t b) { return (a | b) >> 28 == 0 || b == 0 || a <= kMaxSpan / b; }

/// Checks a view's rank, format, extents, strides and address, and converts it.
TKERN_FN Status make_tensor(const char* name, const ConstAnyView& view, int min_rank, int max_rank,
                            FormatSet formats, Tensor& tensor) {
  if (view.rank < min_rank || view.rank > max_rank) {
    TKERN_REQUIRE(min_rank != max_rank, "%s: must have rank %d, not %d", name, min_rank, view.rank);
    TKERN_REQUIRE(false, "%s: must have rank %d to %d, not %d", name, min_rank, max_rank, view.rank);
  }
  TKERN_REQUIRE(contains(formats, view.format), "%s: must be %s, not %s", name, formats_phrase(formats),
                format_name(view.format));
  tensor = {static_cast<Byte*>(const_cast<void*>(view.data)), view.format, view.rank, {1, 1, 1, 1}, {}};
  int64_t elements = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    const int64_t extent = view.extents[axis];
    TKERN_REQUIRE(extent >= 0, "%s: axis %d has the negative extent %lld", name, axis, lld(extent));
    TKERN_REQUIRE(product_fits(elements, extent), "%s: its size overflows", name);
    elements *= max_of(extent, 1);
    tensor.extents[4 - view.rank + axis] = extent;
  }
  if (tensor.empty()) return {};

  TKERN_REQUIRE(view.data != nullptr, "%s: data is null", name);
  TKERN_REQUIRE(tensor.width() == 1 || view.strides[view.rank - 1] == 1,
                "%s: the last axis must be contiguous, but its stride is %lld", name,
                lld(view.strides[view.rank - 1]));
  auto address_bits = reinterpret_cast<uintptr_t>(view.data);
  for (int axis = 0; axis < view.rank - 1; ++axis) {
    if (view.extents[axis] == 1) continue;
    const int64_t stride = view.strides[axis];
    const int64_t bytes = clamp_to(stride, -kMaxSpan, kMaxSpan) * stride_unit(view.format);
    TKERN_REQUIRE(product_fits(max_of(bytes, -bytes), view.extents[axis]),
                  "%s: the stride %lld of axis %d overflows", name, lld(stride), axis);
    tensor.strides[4 - view.rank + axis] = bytes;
    address_bits |= static_cast<uintptr_t>(bytes);
  }
  TKERN_REQUIRE((address_bits & static_cast<uintptr_t>(alignment_of(view.format) - 1)) == 0,
                "%s: %s rows must be aligned to %lld bytes", name, format_name(view.format),
                lld(alignment_of(view.format)));
  return {};
}

/// As make_tensor, but an absent view gives an absent tensor.
TKERN_FN Status make_optional_tensor(const char* name, const ConstAnyView& view, int min_rank, int max_rank,
                                     FormatSet formats, Tensor& tensor) {
  if (view.present()) return make_tensor(name, view, min_rank, max_rank, formats, tensor);
  tensor = {};
  return {};
}

TKERN_FN Status check_shape(const char* name, const Tensor& tensor, const Tensor& wanted) {
  bool same = tensor.rank == wanted.rank;
  for (int axis = 0; axis < 4; ++axis) same = same && tensor.extents[axis] == wanted.extents[axis];
  TKERN_REQUIRE(same, "%s: must have shape %s, not %s", name, shape_phrase(wanted).text,
                shape_phrase(tensor).text);
  return {};
}

/// `check_shape("out", out, {tokens, heads, dim})`.
template <size_t Rank>
TKERN_FN Status check_shape(const char* name, const Tensor& tensor, const int64_t (&extents)[Rank]) {
  Tensor wanted{nullptr, tensor.format, static_cast<int>(Rank), {1, 1, 1, 1}, {}};
  for (size_t axis = 0; axis < Rank; ++axis) wanted.extents[4 - Rank + axis] = extents[axis];
  return check_shape(name, tensor, wanted);
}

/// Converts a view that must have the shape and format of `model`.
TKERN_FN Status make_tensor_like(const char* name, const ConstAnyView& view, const Tensor& model,
                                 Tensor& tensor) {
  TKERN_TRY(make_tensor(name, view, model.rank, model.rank, set_of(model.format), tensor));
  return check_shape(name, tensor, model);
}

/// Each leading axis of `tensor` must be 1 or that of `target`. The widths are the caller's to compare.
TKERN_FN Status check_broadcast(const char* name, const Tensor& tensor, const char* target_name,
                                const Tensor& target) {
  for (int axis = 0; axis < 3; ++axis) {
    TKERN_REQUIRE(tensor.extents[axis] == 1 || tensor.extents[axis] == target.extents[axis],
                  "%s: shape %s does not broadcast over the rows of %s, %s", name, shape_phrase(tensor).text,
                  target_name, shape_phrase(target).text);
  }
  return {};
}

/// Every element of a host tensor of indices must be in [low, high].
TKERN_FN Status check_indices(const char* name, const Tensor& indices, int64_t low, int64_t high) {
  if (indices.empty()) return {};
  for (int64_t i0 = 0; i0 < indices.extents[0]; ++i0) {
    for (int64_t i1 = 0; i1 < indices.extents[1]; ++i1) {
      for (int64_t i2 = 0; i2 < indices.extents[2]; ++i2) {
        const Byte* row = indices.row(i0, i1, i2);
        for (int64_t i = 0; i < indices.width(); ++i) {
          const int64_t value = index_at(row, indices.format, i);
          TKERN_REQUIRE(value >= low && value <= high, "%s: holds %lld, outside the range %lld to %lld", name,
                        lld(value), lld(low), lld(high));
        }
      }
    }
  }
  return {};
}

}  // namespace tkern::detail
