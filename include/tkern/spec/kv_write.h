// Options and argument checks of the operations that encode rows: the cache write and format conversion.
#pragma once

#include <cstdint>

#include "tkern/spec/kv_store.h"
#include "tkern/spec/overlap.h"

namespace tkern {

struct KvWriteOptions {
  Fp8Scales fp8_scales = {};
};

/// Each is f32 [1], or [head] for a view of [..., head, token, dim]; 1 if absent. Only fp8 uses them.
struct ConvertOptions {
  ConstAnyView source_scales = {};
  ConstAnyView target_scales = {};
};

namespace detail {

/// Rows of [1, token, kv head, dim] and the pages that they go to.
struct KvWriteSide {
  Tensor rows;
  KvStore store;
};

/// v.rows is absent when V lies inside K's memory.
struct KvWriteCall {
  KvWriteSide k, v;
  Tensor slots;
};

struct ConvertCall {
  Tensor source, target, source_scales, target_scales;
};

TKERN_FN Status make_write_side(const char* name, const ConstAnyView& rows, const char* pages_name,
                                const Pages& pages, KvWriteSide& side) {
  TKERN_TRY(make_tensor(name, rows, 3, 3, kFloatFormats, side.rows));
  TKERN_TRY(make_store(pages_name, pages, side.store));
  return check_shape(name, side.rows, {side.rows.extents[1], side.store.kv_heads(), side.store.dim()});
}

/// The pages that the slots name must be valid, and apart from `other`, which the call also touches.
TKERN_FN Status check_written_pages(const char* name, const KvStore& store, const Tensor& slots,
                                    Memory memory, std::initializer_list<Neighbor> others) {
  if (store.list == nullptr) return check_output(name, store.pool, others);
  int64_t checked = -1;
  for (int64_t token = 0; memory == Memory::host && token < slots.width(); ++token) {
    const int64_t slot = index_at(slots, token);
    if (slot < 0 || slot / store.page_size() == checked) continue;
    checked = slot / store.page_size();
    Tensor page;
    TKERN_TRY(make_listed_page(name, store, checked, page));
    TKERN_TRY(check_output(name, page, others));
  }
  return {};
}

/// Where both sides are checked PageLists, the K and V of each written page must be apart.
TKERN_FN Status check_listed_pages_apart(const KvWriteCall& call) {
  for (int64_t token = 0; token < call.slots.width(); ++token) {
    const int64_t slot = index_at(call.slots, token);
    if (slot < 0) continue;
    Tensor k_page, v_page;
    TKERN_TRY(make_listed_page("k_pages", call.k.store, slot / call.k.store.page_size(), k_page));
    TKERN_TRY(make_listed_page("v_pages", call.v.store, slot / call.k.store.page_size(), v_page));
    TKERN_REQUIRE(!overlaps(v_page, k_page), "v_pages: overlaps k_pages");
  }
  return {};
}

TKERN_FN Status make_kv_write_call(const ConstAnyView& k, const ConstAnyView& v, const Pages& k_pages,
                                   const Pages& v_pages, const ConstAnyView& slots,
                                   const KvWriteOptions& options, Memory memory, KvWriteCall& call) {
  TKERN_TRY(make_write_side("k", k, "k_pages", k_pages, call.k));
  const int64_t tokens = call.k.rows.extents[1];
  if (v.present()) {
    TKERN_TRY(make_write_side("v", v, "v_pages", v_pages, call.v));
    TKERN_TRY(pair_stores("v_pages", options.fp8_scales, memory, call.k.store, call.v.store));
    TKERN_REQUIRE(call.v.rows.extents[1] == tokens, "v: has %lld tokens, but k has %lld",
                  lld(call.v.rows.extents[1]), lld(tokens));
  } else {
    TKERN_REQUIRE(!v_pages.listed && !v_pages.pool.present(), "v: is absent, but v_pages is not");
    TKERN_TRY(make_fp8_scales("fp8_scales.k", options.fp8_scales.k, call.k.store.kv_heads(), memory,
                              call.k.store.fp8_scales));
  }
  TKERN_TRY(make_tensor("slots", slots, 1, 1, kIndexFormats, call.slots));
  TKERN_TRY(check_shape("slots", call.slots, {tokens}));
  if (memory == Memory::host) {
    TKERN_TRY(check_indices("slots", call.slots, -1, call.k.store.pages() * call.k.store.page_size() - 1));
  }
  const Tensor k_pool = pooled_memory(call.k.store);
  const Tensor v_pool = call.k.store.list != nullptr ? pooled_memory(call.v.store) : Tensor{};
  for (const KvWriteSide* side : {&call.k, &call.v}) {
    const bool is_k = side == &call.k;
    TKERN_TRY(check_written_pages(is_k ? "k_pages" : "v_pages", side->store, call.slots, memory,
                                  {{"k", call.k.rows},
                                   {"v", call.v.rows},
                                   {"slots", call.slots},
                                   {is_k ? "v_pages" : "k_pages", is_k ? v_pool : k_pool},
                                   {"fp8_scales.k", call.k.store.fp8_scales},
                                   {"fp8_scales.v", call.v.store.fp8_scales}}));
  }
  const bool both_listed = call.k.store.list != nullptr && call.v.store.list != nullptr;
  return both_listed && memory == Memory::host ? check_listed_pages_apart(call) : Status{};
}

TKERN_FN Status make_convert_call(const ConstAnyView& source, const AnyView& target,
                                  const ConvertOptions& options, Memory memory, ConvertCall& call) {
  TKERN_TRY(make_tensor("source", source, 1, 4, kKvFormats, call.source));
  TKERN_TRY(make_tensor("target", target, source.rank, source.rank, kKvFormats, call.target));
  TKERN_TRY(check_shape("target", call.target, call.source));
  const int64_t heads = call.source.extents[1];
  TKERN_TRY(make_fp8_scales("source_scales", options.source_scales, heads, memory, call.source_scales));
  TKERN_TRY(make_fp8_scales("target_scales", options.target_scales, heads, memory, call.target_scales));
  return check_output("target", call.target,
                      {{"source", call.source, Alias::in_place},
                       {"source_scales", call.source_scales},
                       {"target_scales", call.target_scales}});
}

}  // namespace detail
}  // namespace tkern
