#include "arguments.h"

using namespace tkern;
using namespace tkern::c;

namespace {

tkern_view to_c(const ConstAnyView& view) {
  tkern_view result{const_cast<void*>(view.data), static_cast<int32_t>(view.format), view.rank, {}, {}};
  std::copy_n(view.extents, kMaxRank, result.extents);
  std::copy_n(view.strides, kMaxRank, result.strides);
  return result;
}

constexpr tkern_view kRefusedView = {nullptr, TKERN_F32, -1, {}, {}};

bool has_axis(const tkern_view& view, int32_t axis) {
  return view.rank <= kMaxRank && axis >= 0 && axis < view.rank;
}

}  // namespace

tkern_view tkern_view_1d(const void* data, int32_t format, int64_t n0) {
  return to_c(view(data, static_cast<Format>(format), n0));
}

tkern_view tkern_view_2d(const void* data, int32_t format, int64_t n0, int64_t n1) {
  return to_c(view(data, static_cast<Format>(format), n0, n1));
}

tkern_view tkern_view_3d(const void* data, int32_t format, int64_t n0, int64_t n1, int64_t n2) {
  return to_c(view(data, static_cast<Format>(format), n0, n1, n2));
}

tkern_view tkern_view_4d(const void* data, int32_t format, int64_t n0, int64_t n1, int64_t n2, int64_t n3) {
  return to_c(view(data, static_cast<Format>(format), n0, n1, n2, n3));
}

tkern_view tkern_slice(tkern_view view, int32_t axis, int64_t first, int64_t count) {
  if (!has_axis(view, axis) || first < 0 || count < 0 || first > view.extents[axis] ||
      count > view.extents[axis] - first)
    return kRefusedView;
  const bool grouped = detail::group_bytes(static_cast<Format>(view.format)) != 0;
  if (grouped && axis == view.rank - 1 && first % kGroupSize != 0) return kRefusedView;
  const int64_t stride = axis == view.rank - 1 ? 1 : std::max(view.strides[axis], -INT64_MAX);
  if (!detail::product_fits(std::abs(stride), first)) return kRefusedView;
  if (view.data == nullptr) first = 0;
  const int64_t offset = first * stride * detail::stride_unit(static_cast<Format>(view.format));
  if (offset < 0 && static_cast<uintptr_t>(-offset) >= reinterpret_cast<uintptr_t>(view.data))
    return kRefusedView;
  return to_c(from(view).slice(axis, first, count));
}

tkern_view tkern_transposed(tkern_view view, int32_t a, int32_t b) {
  return has_axis(view, a) && has_axis(view, b) ? to_c(from(view).transposed(a, b)) : kRefusedView;
}

int64_t tkern_row_bytes(int32_t format, int64_t dim) {
  const bool valid = detail::contains(detail::kAllFormats, static_cast<Format>(format)) && dim >= 0 &&
                     dim <= detail::kMaxSpan;
  return valid ? row_bytes(static_cast<Format>(format), dim) : -1;
}

int32_t tkern_version() {
  return TKERN_VERSION_MAJOR * 10000 + TKERN_VERSION_MINOR * 100 + TKERN_VERSION_PATCH;
}

const char* tkern_simd_target() { return simd_target(); }

tkern_status tkern_set_simd_target(const char* name) { return to_c(set_simd_target(name)); }
