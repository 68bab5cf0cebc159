// Non-owning strided arrays: View has its element type and rank in the type, AnyView at run time.
// Every operation takes either. Strides count elements, and the last axis is contiguous.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/core/config.h"
#include "tkern/core/format.h"

namespace tkern {

inline constexpr int kMaxRank = 4;

template <class T, int Rank>
struct View {
  static_assert(Rank >= 1 && Rank <= kMaxRank, "views have rank 1 to 4");

  T* data = nullptr;
  int64_t extents[static_cast<unsigned>(Rank)] = {};
  int64_t strides[static_cast<unsigned>(Rank)] = {};

  template <class U, std::enable_if_t<std::is_same_v<U, const T> && !std::is_const_v<T>, int> = 0>
  TKERN_MEMBER operator View<U, Rank>() const {
    View<U, Rank> result{data, {}, {}};
    for (int axis = 0; axis < Rank; ++axis) {
      result.extents[axis] = extents[axis];
      result.strides[axis] = strides[axis];
    }
    return result;
  }

  /// `count` entries of `axis`, from `first` on. Like indexing, it does not check bounds.
  [[nodiscard]] TKERN_MEMBER View slice(int axis, int64_t first, int64_t count) const {
    View result = *this;
    result.data += first * strides[axis];
    result.extents[axis] = count;
    return result;
  }

  /// The same memory with two axes exchanged: [batch, token, head, dim] to [batch, head, token, dim].
  [[nodiscard]] TKERN_MEMBER View transposed(int a, int b) const {
    View result = *this;
    result.extents[a] = extents[b], result.extents[b] = extents[a];
    result.strides[a] = strides[b], result.strides[b] = strides[a];
    return result;
  }
};

/// A view whose format and rank are chosen at run time. A default-constructed one is absent, which is how
/// optional arguments are left out. In compressed formats the last extent counts channels and the strides
/// count bytes. Passing one compiles the kernel for every format that the argument can have.
template <class Void>
struct BasicAnyView {
  Void* data = nullptr;
  Format format = Format::f32;
  int rank = 0;
  int64_t extents[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};

  TKERN_MEMBER BasicAnyView() {}  // NOLINT(modernize-use-equals-default): to be always inlined

  template <class T, int Rank, std::enable_if_t<std::is_convertible_v<T*, Void*>, int> = 0>
  TKERN_MEMBER BasicAnyView(const View<T, Rank>& other) : data(other.data), format(format_of<T>), rank(Rank) {
    for (int axis = 0; axis < Rank; ++axis) {
      extents[axis] = other.extents[axis];
      strides[axis] = other.strides[axis];
    }
  }

  template <class Other, std::enable_if_t<std::is_const_v<Void> && !std::is_const_v<Other>, int> = 0>
  TKERN_MEMBER BasicAnyView(const BasicAnyView<Other>& other)
      : data(other.data), format(other.format), rank(other.rank) {
    for (int axis = 0; axis < kMaxRank; ++axis) {
      extents[axis] = other.extents[axis];
      strides[axis] = other.strides[axis];
    }
  }

  [[nodiscard]] TKERN_MEMBER bool present() const { return rank != 0; }

  /// As View::slice. The last axis of a grouped format can be cut only at multiples of 32.
  [[nodiscard]] TKERN_MEMBER BasicAnyView slice(int axis, int64_t first, int64_t count) const {
    using Bytes = std::conditional_t<std::is_const_v<Void>, const detail::Byte, detail::Byte>;
    BasicAnyView result = *this;
    result.data =
        static_cast<Bytes*>(data) +
        (axis == rank - 1 ? row_bytes(format, first) : first * strides[axis] * detail::stride_unit(format));
    result.extents[axis] = count;
    return result;
  }

  [[nodiscard]] TKERN_MEMBER BasicAnyView transposed(int a, int b) const {
    BasicAnyView result = *this;
    result.extents[a] = extents[b], result.extents[b] = extents[a];
    result.strides[a] = strides[b], result.strides[b] = strides[a];
    return result;
  }
};

using AnyView = BasicAnyView<void>;
using ConstAnyView = BasicAnyView<const void>;

namespace detail {

/// No tensor spans more bytes or holds more elements, and no position is further from 0. Sums of a few
/// such numbers cannot overflow.
inline constexpr int64_t kMaxSpan = int64_t{1} << 56;

/// Wraps on overflow, which the operations' checks then report.
TKERN_SHARED_FN void set_compact_strides(int rank, const int64_t* extents, int64_t row_stride,
                                         int64_t* strides) {
  strides[rank - 1] = 1;
  auto stride = static_cast<uint64_t>(row_stride);
  for (int axis = rank - 2; axis >= 0; --axis) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(extents[axis]);
  }
}

/// Empty for a type that has no FormatOf.
template <class T, class = void>
inline constexpr FormatSet element_formats = 0;
template <class T>
inline constexpr FormatSet element_formats<T, std::void_t<decltype(FormatOf<T>::value)>> =
    set_of(format_of<T>);

/// The formats that an argument of type `Argument` can have.
template <class Argument>
inline constexpr FormatSet formats_of = kAllFormats;
template <class T, int Rank>
inline constexpr FormatSet formats_of<View<T, Rank>> = element_formats<std::remove_cv_t<T>>;

/// The float formats that all of these arguments can share.
template <class... Arguments>
inline constexpr FormatSet floats_of = (kFloatFormats & ... & formats_of<Arguments>);

template <class Argument>
inline constexpr FormatSet kv_formats_of = (kKvFormats & formats_of<Argument>);

}  // namespace detail

/// A compact row-major view: `view(data, rows, width)`.
template <class T, class... Extents, std::enable_if_t<(std::is_integral_v<Extents> && ...), int> = 0>
TKERN_SHARED_FN View<T, sizeof...(Extents)> view(T* data, Extents... extents) {
  constexpr int kRank = sizeof...(Extents);
  View<T, kRank> result{data, {static_cast<int64_t>(extents)...}, {}};
  detail::set_compact_strides(kRank, result.extents, result.extents[kRank - 1], result.strides);
  return result;
}

/// A view with strides: `view(data, {tokens, heads, dim}, {qkv_width, dim, 1})`.
template <class T, size_t Rank>
TKERN_SHARED_FN View<T, static_cast<int>(Rank)> view(T* data, const int64_t (&extents)[Rank],
                                                     const int64_t (&strides)[Rank]) {
  View<T, static_cast<int>(Rank)> result{data, {}, {}};
  for (size_t axis = 0; axis < Rank; ++axis) {
    result.extents[axis] = extents[axis];
    result.strides[axis] = strides[axis];
  }
  return result;
}

/// A compact view in a run-time format: `view(bytes, Format::q8_0, pages, kv_heads, page_size, dim)`.
template <class T, class... Extents>
TKERN_SHARED_FN auto view(T* data, Format format, Extents... extents) {
  constexpr int kRank = sizeof...(Extents);
  static_assert(kRank >= 1 && kRank <= kMaxRank, "views have rank 1 to 4");
  std::conditional_t<std::is_const_v<T>, ConstAnyView, AnyView> result;
  result.data = data;
  result.format = format;
  ((result.extents[result.rank++] = static_cast<int64_t>(extents)), ...);
  const int64_t width = detail::clamp_to(result.extents[kRank - 1], 0, detail::kMaxSpan);
  const int64_t row_stride = row_bytes(format, width) / detail::stride_unit(format);
  detail::set_compact_strides(kRank, result.extents, row_stride, result.strides);
  return result;
}

}  // namespace tkern
