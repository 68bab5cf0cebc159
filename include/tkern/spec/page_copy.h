// Argument checks and addressing of copies within a cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tkern/spec/kv_store.h"
#include "tkern/spec/overlap.h"

namespace tkern {

/// The most pairs in one copy_pages or copy_slots.
inline constexpr int64_t kMaxCopies = 4096;

namespace detail {

enum class CopyUnit { page, slot };

/// A kernel reads the same piece of every source into this many bytes, and only then writes the targets.
inline constexpr int64_t kCopyStageBytes = 16 * kMaxCopies;

/// K or V. A page or slot of it lies in `runs` pieces of contiguous rows.
struct CopiedStore {
  KvStore store;
  int64_t runs = 0;
  int64_t run_rows = 0;
  int64_t widest_run = 0;  ///< In bytes, whatever a listed page's format.
};

struct PageCopyCall {
  CopyUnit unit = CopyUnit::page;
  CopiedStore k, v;
  Tensor sources, targets;
  bool independent = false;  ///< It is known that no target is also a source.
};

struct ByteRun {
  Byte* data;
  int64_t bytes;
};

/// A run of the page or slot `index`.
TKERN_SHARED_FN ByteRun run_at(const CopiedStore& side, CopyUnit unit, int64_t index, int64_t run) {
  const KvStore& store = side.store;
  const int64_t row = run * side.run_rows;
  const KvRows rows = unit == CopyUnit::page
                          ? rows_at(store, index, row / store.page_size(), row % store.page_size())
                          : rows_at(store, index / store.page_size(), row, index % store.page_size());
  return {rows.data, side.run_rows * row_bytes(rows.format, store.dim())};
}

TKERN_FN void divide_into_runs(CopyUnit unit, CopiedStore& side) {
  const KvStore& store = side.store;
  if (store.pool.empty()) return;
  const int64_t bytes = row_bytes(store.pool.format, store.dim());
  const bool listed = store.list != nullptr;
  if (unit == CopyUnit::page) {
    const bool joined = listed || store.page_size() == 1 || store.pool.strides[2] == bytes;
    side.run_rows = joined ? store.page_size() : 1;
    side.runs = store.kv_heads() * store.page_size() / side.run_rows;
  } else {
    side.run_rows = 1;
    side.runs = store.kv_heads();
  }
  // Rows in groups are padded to whole groups, and no format takes more than f32 does.
  const int64_t widest_row = listed ? 4 * ceil_div(store.dim(), kGroupSize) * kGroupSize : bytes;
  side.widest_run = min_of(side.run_rows, kMaxSpan / widest_row) * widest_row;
}

TKERN_FN Status check_copied_list(const char* name, const KvStore& store, const KvStore& other,
                                  const PageCopyCall& call) {
  const int64_t in_page = call.unit == CopyUnit::page ? 1 : store.page_size();
  for (int64_t i = 0; store.list != nullptr && i < call.targets.width(); ++i) {
    if (index_at(call.targets, i) < 0) continue;
    const int64_t from = index_at(call.sources, i) / in_page, to = index_at(call.targets, i) / in_page;
    Tensor page;
    TKERN_TRY(make_listed_page(name, store, from, page));
    TKERN_TRY(make_listed_page(name, store, to, page));
    TKERN_REQUIRE(store.list[from].format == store.list[to].format,
                  "%s: page %lld is %s, but page %lld is %s; use convert", name, lld(from),
                  format_name(store.list[from].format), lld(to), format_name(store.list[to].format));
    Tensor twin = pooled_memory(other);
    if (other.list != nullptr) TKERN_TRY(make_listed_page("v_pages", other, to, twin));
    TKERN_TRY(check_output(
        name, page, {{"sources", call.sources}, {"targets", call.targets}, {"the other pages", twin}}));
  }
  return {};
}

/// On the host. Also finds whether the copies are independent.
TKERN_FN Status check_copied_indices(PageCopyCall& call) {
  const KvStore& store = call.k.store;
  const int64_t last = store.pages() * (call.unit == CopyUnit::page ? 1 : store.page_size()) - 1;
  TKERN_TRY(check_indices("targets", call.targets, -1, last));
  int64_t sorted[kMaxCopies];
  int64_t* end = sorted;
  for (int64_t i = 0; i < call.targets.width(); ++i) {
    if (index_at(call.targets, i) >= 0) *end++ = index_at(call.targets, i);
  }
  std::sort(sorted, end);
  const int64_t* twice = std::adjacent_find(sorted, end);
  TKERN_REQUIRE(twice == end, "targets: holds %lld twice", lld(*twice));
  call.independent = true;
  for (int64_t i = 0; i < call.targets.width(); ++i) {
    if (index_at(call.targets, i) < 0) continue;
    const int64_t source = index_at(call.sources, i);
    TKERN_REQUIRE(source >= 0 && source <= last, "sources: holds %lld, outside the range 0 to %lld",
                  lld(source), lld(last));
    call.independent = call.independent && !std::binary_search(sorted, end, source);
  }
  TKERN_TRY(check_copied_list("k_pages", call.k.store, call.v.store, call));
  return check_copied_list("v_pages", call.v.store, call.k.store, call);
}

TKERN_FN Status make_page_copy_call(CopyUnit unit, const Pages& k_pages, const Pages& v_pages,
                                    const ConstAnyView& sources, const ConstAnyView& targets, Memory memory,
                                    PageCopyCall& call) {
  call.unit = unit;
  TKERN_TRY(make_store("k_pages", k_pages, call.k.store));
  if (v_pages.listed || v_pages.pool.present()) {
    TKERN_TRY(make_store("v_pages", v_pages, call.v.store));
    TKERN_TRY(pair_stores("v_pages", {}, memory, call.k.store, call.v.store));
  }
  TKERN_TRY(make_tensor("sources", sources, 1, 1, kIndexFormats, call.sources));
  TKERN_TRY(make_tensor("targets", targets, 1, 1, kIndexFormats, call.targets));
  TKERN_TRY(check_shape("targets", call.targets, call.sources));
  TKERN_REQUIRE(call.targets.width() <= kMaxCopies,
                "targets: there are %lld, but one call copies at most %lld", lld(call.targets.width()),
                lld(kMaxCopies));
  const Tensor k = pooled_memory(call.k.store), v = pooled_memory(call.v.store);
  TKERN_TRY(check_output("k_pages", k, {{"sources", call.sources}, {"targets", call.targets}}));
  TKERN_TRY(
      check_output("v_pages", v, {{"sources", call.sources}, {"targets", call.targets}, {"k_pages", k}}));
  divide_into_runs(unit, call.k);
  divide_into_runs(unit, call.v);
  return memory == Memory::host ? check_copied_indices(call) : Status{};
}

}  // namespace detail
}  // namespace tkern
