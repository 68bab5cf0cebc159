// Addressing: from a page, a head and a slot to the bytes of a K or V row.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "tkern/spec/kv.h"
#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern::detail {

inline constexpr int64_t kMaxHeadDim = 1024;

/// A pool view or a PageList, as public functions take either.
template <class AnyViewType>
struct BasicPages {
  AnyViewType pool;
  PageList list;
  bool listed = false;

  TKERN_HOST_MEMBER BasicPages(const PageList& pages) : list(pages), listed(true) {}
  template <class Pool, std::enable_if_t<std::is_convertible_v<Pool, AnyViewType>, int> = 0>
  TKERN_HOST_MEMBER BasicPages(const Pool& pages) : pool(pages) {}
};

using Pages = BasicPages<AnyView>;
using ConstPages = BasicPages<ConstAnyView>;

/// All the K rows, or all the V rows, that a call can reach. A dense cache is one page for each sequence.
struct KvStore {
  Tensor pool;                 ///< [page, kv head, slot, dim]; with `list`, only its extents count.
  const Page* list = nullptr;  ///< Each page's own address and format.
  Tensor fp8_scales;

  [[nodiscard]] TKERN_MEMBER int64_t pages() const { return pool.extents[0]; }
  [[nodiscard]] TKERN_MEMBER int64_t kv_heads() const { return pool.extents[1]; }
  [[nodiscard]] TKERN_MEMBER int64_t page_size() const { return pool.extents[2]; }
  [[nodiscard]] TKERN_MEMBER int64_t dim() const { return pool.extents[3]; }
};

/// Rows of one head, `stride` bytes apart, up to the end of their page.
struct KvRows {
  Byte* data;
  int64_t stride;
  Format format;
};

/// Rows of a compact [kv head, capacity, dim] array.
TKERN_SHARED_FN KvRows compact_rows(const void* data, Format format, int64_t capacity, int64_t dim,
                                    int64_t kv_head, int64_t slot) {
  const int64_t stride = row_bytes(format, dim);
  return {static_cast<Byte*>(const_cast<void*>(data)) + (kv_head * capacity + slot) * stride, stride, format};
}

TKERN_SHARED_FN KvRows rows_at(const KvStore& store, int64_t page, int64_t kv_head, int64_t slot) {
  if (store.list == nullptr)
    return {store.pool.row(page, kv_head, slot), store.pool.strides[2], store.pool.format};
  return compact_rows(store.list[page].data, store.list[page].format, store.page_size(), store.dim(), kv_head,
                      slot);
}

TKERN_SHARED_FN float fp8_scale_at(const Tensor& scales, int64_t kv_head) {
  return scales.present() ? float_at(scales, scales.width() == 1 ? 0 : kv_head) : 1.0F;
}

TKERN_FN Status make_fp8_scales(const char* name, const ConstAnyView& view, int64_t kv_heads, Memory memory,
                                Tensor& scales) {
  TKERN_TRY(make_optional_tensor(name, view, 1, 1, set_of(Format::f32), scales));
  if (!scales.present()) return {};
  TKERN_REQUIRE(scales.width() == 1 || scales.width() == kv_heads,
                "%s: must hold one scale or one for each of the %lld heads, not %lld", name, lld(kv_heads),
                lld(scales.width()));
  for (int64_t i = 0; memory == Memory::host && i < scales.width(); ++i) {
    const float scale = float_at(scales, i);
    TKERN_REQUIRE(scale >= 0x1p-100F && scale <= 0x1p100F, "%s: must be between 2^-100 and 2^100, not %g",
                  name, static_cast<double>(scale));
  }
  return {};
}

TKERN_FN Status check_head_dim(const char* name, int64_t dim) {
  TKERN_REQUIRE(dim >= 1 && dim <= kMaxHeadDim, "%s: the head size must be 1 to %lld, not %lld", name,
                lld(kMaxHeadDim), lld(dim));
  return {};
}

template <class AnyViewType>
TKERN_FN Status make_store(const char* name, const BasicPages<AnyViewType>& pages, KvStore& store) {
  if (!pages.listed) {
    TKERN_TRY(make_tensor(name, pages.pool, 4, 4, kKvFormats, store.pool));
    return check_head_dim(name, store.dim());
  }
  const PageList& list = pages.list;
  TKERN_TRY(check_head_dim(name, list.dim));
  TKERN_REQUIRE(list.count >= 0 && list.kv_heads >= 0 && list.page_size >= 0,
                "%s: count, kv_heads and page_size must not be negative", name);
  TKERN_REQUIRE(list.pages != nullptr || list.count == 0, "%s: pages is null", name);
  int64_t elements = list.dim;
  for (const int64_t extent : {list.kv_heads, list.page_size, list.count}) {
    TKERN_REQUIRE(product_fits(elements, extent), "%s: its size overflows", name);
    elements *= max_of(extent, 1);  // as in a pool, a 0 does not excuse the other extents
  }
  store.pool = {nullptr, Format::f32, 4, {list.count, list.kv_heads, list.page_size, list.dim}, {}};
  store.list = list.pages;
  return {};
}

/// The pool, for overlap checks; empty if the pages are listed, and so checked one by one.
TKERN_FN Tensor pooled_memory(const KvStore& store) { return store.list == nullptr ? store.pool : Tensor{}; }

/// Checks a compact [kv head, capacity, dim] array that is given by address alone, and returns its memory.
TKERN_FN Status make_compact_array(const char* name, int64_t index, const void* data, Format format,
                                   FormatSet formats, int64_t rows, int64_t dim, Tensor& memory) {
  TKERN_REQUIRE(contains(formats, format), "%s %lld: must be %s, not %s", name, lld(index),
                formats_phrase(formats), format_name(format));
  TKERN_REQUIRE(data != nullptr, "%s %lld: data is null", name, lld(index));
  TKERN_REQUIRE((reinterpret_cast<uintptr_t>(data) & static_cast<uintptr_t>(alignment_of(format) - 1)) == 0,
                "%s %lld: %s must be aligned to %lld bytes", name, lld(index), format_name(format),
                lld(alignment_of(format)));
  memory = bytes_tensor(data, static_cast<size_t>(rows * row_bytes(format, dim)));
  return {};
}

/// Checks one entry of a host PageList, and returns its memory.
TKERN_FN Status make_listed_page(const char* name, const KvStore& store, int64_t page, Tensor& memory) {
  return make_compact_array(name, page, store.list[page].data, store.list[page].format, kKvFormats,
                            store.kv_heads() * store.page_size(), store.dim(), memory);
}

/// K and V must have the same pages, heads and slots. Also takes their fp8 scales.
TKERN_FN Status pair_stores(const char* v_name, const Fp8Scales& scales, Memory memory, KvStore& k,
                            KvStore& v) {
  Tensor wanted = k.pool;
  wanted.extents[3] = v.dim();
  TKERN_TRY(check_shape(v_name, v.pool, wanted));
  TKERN_TRY(make_fp8_scales("fp8_scales.k", scales.k, k.kv_heads(), memory, k.fp8_scales));
  return make_fp8_scales("fp8_scales.v", scales.v, v.kv_heads(), memory, v.fp8_scales);
}

}  // namespace tkern::detail
