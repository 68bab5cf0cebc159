// A call whose sequences share their first pages, as two plain calls and a merge. Plain C++.
//
// In the first call each group is one sequence: all its queries over the prefix, which is thus read once. The
// second has each sequence's own keys. A kernel writes the tables of both from the caller's.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/cuda/attention/route.h"
#include "tkern/spec/merge.h"
#include "tkern/spec/shared_prefix.h"

namespace tkern::detail::gpu {

/// A shorter prefix saves less than the further kernels cost.
inline constexpr int64_t kLeastSharedKeys = 256;
inline constexpr int64_t kLeastSavedKeys = 1 << 16;  // over all sequences and KV heads

/// As in PageTable. Page starts count entries from the start of the caller's table.
struct PrefixTables {
  AttentionCall call;
  int32_t *group_queries, *group_keys, *group_pages;
  int32_t *own_keys, *own_pages;
};

struct PrefixRoute {
  PrefixTables tables;
  AttentionRequest groups, rests;
  AttentionPart results[2];
};

/// Where positions count for more than causal order, or bits are promised, the sequences stay whole.
TKERN_FN bool gains_from_prefix(const AttentionCall& call, const Device& device) {
  const int64_t groups = prefix_group_count(call);
  const int64_t keys = call.prefix_lens.present() ? key_bound(call) : call.shared_prefix;
  const bool plain = !has_bias(call) && !call.positions.present() && !call.has_query_start &&
                     reach_of(call.visibility) == kMaxKeys && !call.page_mass.present() &&
                     !call.chunk_invariant;
  const int64_t entries = call.pages.strides[2] / 4 * call.sequences + call.pages.width();
  return groups > 0 && plain && prefill_kernel_for(call, device) != PrefillKernel::none &&
         call.pages.strides[2] >= 0 && entries <= kMaxKeys && groups <= kMaxKeys / call.kv_heads() &&
         token_count(call) <= kRoomQueries * call.sequences && keys >= kLeastSharedKeys &&
         min_of(keys, kMaxKeys) * max_of(call.sequences - groups, call.sequences / 2) * call.kv_heads() >=
             kLeastSavedKeys;
}

TKERN_FN Tensor index_table(int32_t* entries, int64_t count) {
  return {reinterpret_cast<Byte*>(entries), Format::i32, 1, {1, 1, 1, count}, {}};
}

/// The call with its own tables, and with f32 results in scratch.
TKERN_FN AttentionCall part_of_call(const AttentionCall& whole, int32_t* keys, int32_t* pages,
                                    int64_t sequences, Arena& arena, AttentionPart& result) {
  const int64_t tokens = token_count(whole), heads = whole.heads(), dim = whole.value_dim();
  float* out = arena.take<float>(heads, tokens, dim);
  float* log_sum_exp = arena.take<float>(heads, tokens);
  result = {view(out, heads, tokens, dim), view(log_sum_exp, heads, tokens)};
  AttentionCall call = whole;
  call.sequences = sequences;
  call.kv_lens = index_table(keys, sequences);
  call.page_starts = index_table(pages, sequences + 1);
  call.last_page_lens = {};
  call.pages = {whole.pages.data, whole.pages.format, 1, {1, 1, 1, whole.pages.width()}, {}};
  call.out = {
      reinterpret_cast<Byte*>(out), Format::f32, 3, {1, heads, tokens, dim}, {0, 4 * tokens * dim, 4 * dim}};
  call.log_sum_exp = {
      reinterpret_cast<Byte*>(log_sum_exp), Format::f32, 3, {1, heads, tokens, 1}, {0, 4 * tokens, 4}};
  return call;
}

TKERN_FN size_t lay_out_prefix(void* memory, const AttentionCall& call, PrefixRoute& route) {
  const int64_t groups = prefix_group_count(call);
  Arena arena(memory);
  PrefixTables& tables = route.tables;
  tables.call = call;
  for (int32_t** table : {&tables.group_queries, &tables.group_keys, &tables.group_pages})
    *table = arena.take<int32_t>(groups + 1);
  for (int32_t** table : {&tables.own_keys, &tables.own_pages})
    *table = arena.take<int32_t>(call.sequences + 1);
  route.rests.call =
      part_of_call(call, tables.own_keys, tables.own_pages, call.sequences, arena, route.results[1]);
  AttentionCall& shared = route.groups.call;
  shared = part_of_call(call, tables.group_keys, tables.group_pages, groups, arena, route.results[0]);
  shared.query_starts = index_table(tables.group_queries, groups + 1);
  shared.visibility = {};
  shared.sinks = shared.tree_mask = {};
  if (!call.prefix_lens.present()) {  // The tables' widths only size the splits.
    shared.pages.extents[3] = min_of(call.pages.width(), call.shared_prefix / call.k.page_size());
    route.rests.call.pages.extents[3] = max_of(call.pages.width() - shared.pages.width(), 1);
  }
  route.groups.of_groups = true;
  return arena.bytes();
}

/// Returns false if the call is better run as it is, or its scratch has no room.
TKERN_FN bool route_prefix(const AttentionRequest& request, const Device& device, PrefixRoute& route) {
  if (!gains_from_prefix(request.call, device)) return false;
  Scratch scratch = request.scratch;
  const size_t bytes = lay_out_prefix(nullptr, request.call, route);
  if (scratch.data == nullptr || bytes > scratch.bytes / 2 || scratch.bytes < kLeastHalfBytes * 2)
    return false;
  lay_out_prefix(take_front(scratch, bytes), request.call, route);
  const size_t half = scratch.bytes / (2 * kCounterBytes) * kCounterBytes;
  route.rests.scratch = {take_front(scratch, half), half};
  route.groups.scratch = scratch;
  return true;
}

TKERN_FN MergeCall merge_of(const PrefixRoute& route) {
  return {route.results, 2, route.tables.call.out, route.tables.call.log_sum_exp};
}

}  // namespace tkern::detail::gpu
