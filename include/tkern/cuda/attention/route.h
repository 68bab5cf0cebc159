// Which kernels serve an attention call, how they split it, and where their scratch lies. Plain C++ that
// reads no device memory and calls no CUDA function.
//
// Only a sequence's own shape decides which kernel takes it, so its neighbors cannot change its bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/cuda/attention/decode/plan.h"
#include "tkern/cuda/attention/device.h"
#include "tkern/cuda/attention/prefill/plan.h"
#include "tkern/cuda/device/alignment.h"
#include "tkern/spec/score.h"

namespace tkern::detail::gpu {

inline constexpr int64_t kMaxDecodeQueries = 16;
inline constexpr int64_t kMaxDecodeRows = 64;
inline constexpr size_t kPrefillScratchBytes = 1024;
/// Block lists take half of the scratch, since the host cannot know their lengths. This much suffices for the
/// other half when nothing is split.
inline constexpr size_t kLeastHalfBytes = 2 * kPrefillScratchBytes;

struct AttentionRequest {
  AttentionCall call;
  Scratch scratch;
};

struct Route {
  DecodePlan decode;  ///< Also sorts block lists and weighs pages, whichever kernel attends.
  PrefillPlan prefill;
};

/// A sequence with more queries than this is prefill. The others are decode, and are split over their keys.
TKERN_FN int64_t max_decode_queries(const AttentionCall& call) {
  return clamp_to(kMaxDecodeRows / call.group(), 1, kMaxDecodeQueries);
}

/// Counts or carves the scratch.
TKERN_FN size_t lay_out_scratch(void* memory, int64_t parts, int64_t value_dim, Route& route) {
  Arena arena(memory);
  route.prefill.counter = arena.take<uint32_t>(kPrefillScratchBytes / sizeof(uint32_t));
  route.decode.part_tallies = arena.take<Tally>(parts);
  route.decode.part_values = arena.take<float>(parts, value_dim);
  return arena.bytes();
}

TKERN_FN size_t lay_out_lists(void* memory, int64_t tokens, int64_t blocks, DecodePlan& plan) {
  Arena arena(memory);
  plan.lists = arena.take<SortedList>(tokens);
  plan.blocks = arena.take<SortedBlock>(blocks);
  return arena.bytes();
}

TKERN_FN size_t scratch_bound(const AttentionLimits& limits) {
  for (const int64_t limit : {limits.sequences, limits.query_tokens, limits.keys, limits.heads,
                              limits.head_dim, limits.value_dim, limits.blocks}) {
    if (limit < 0 || limit > kMaxSpan) return SIZE_MAX;
  }
  const int64_t tokens = limits.blocks > 0
                             ? limits.query_tokens
                             : min_of(limits.query_tokens, limits.sequences * kMaxDecodeQueries);
  const int64_t splits = min_of(ceil_div(limits.keys, kShortSplitKeys), kMostSplits);
  const int64_t token_parts =
      splits <= 1 ? 0 : min_of(limits.heads * splits, max_of(limits.heads * kFewestSplits, kPartsPerToken));
  if (!product_fits(tokens, token_parts)) return SIZE_MAX;
  Route route;
  const size_t parts = lay_out_scratch(nullptr, tokens * token_parts,
                                       limits.value_dim != 0 ? limits.value_dim : limits.head_dim, route);
  const size_t lists =
      max_of(lay_out_lists(nullptr, limits.query_tokens, limits.blocks, route.decode), kLeastHalfBytes);
  const size_t larger = max_of(parts, lists);
  if (larger == SIZE_MAX) return SIZE_MAX;
  return limits.blocks > 0 ? 2 * larger : max_of(parts, 2 * lists);
}

/// No sequence of the call is longer.
TKERN_FN int64_t key_bound(const AttentionCall& call) {
  if (call.addressing == Addressing::blocks) return kMaxKeys;
  return call.addressing == Addressing::paged ? call.pages.width() * call.k.page_size() : call.k.page_size();
}

/// No sequence of the call has more queries.
TKERN_FN int64_t query_bound(const AttentionCall& call) {
  return call.addressing == Addressing::dense || call.query_starts.present() ? call.q.extents[2] : 1;
}

TKERN_FN int64_t widest_dim(const AttentionCall& call) { return max_of(call.head_dim(), call.value_dim()); }

/// As in MLA.
TKERN_FN bool has_values_in_keys(const AttentionCall& call) {
  const Tensor &k = call.k.pool, &v = call.v.pool;
  return k.data != nullptr && k.data == v.data && k.format == v.format && v.width() <= k.width() &&
         k.strides[0] == v.strides[0] && k.strides[1] == v.strides[1] && k.strides[2] == v.strides[2];
}

TKERN_FN Status plan_lists(Scratch& scratch, DecodePlan& plan) {
  const size_t headers = lay_out_lists(nullptr, plan.call.sequences, 0, plan);
  TKERN_TRY(check_scratch_size(scratch, 2 * max_of(headers, kLeastHalfBytes)));
  scratch.bytes /= 2;
  lay_out_lists(static_cast<Byte*>(scratch.data) + scratch.bytes, plan.call.sequences, 0, plan);
  plan.block_capacity = static_cast<int64_t>((scratch.bytes - headers) / sizeof(SortedBlock));
  return {};
}

/// Where the lengths lie on the device, the host only has a bound on them. It then allows as many splits as
/// the scratch holds, which is all that sequences within the scratch's limits want.
TKERN_FN Status plan_splits(const Scratch& scratch, Route& route) {
  DecodePlan& plan = route.decode;
  const AttentionCall& call = plan.call;
  const int64_t tokens = call.q.extents[0] * call.q.extents[2];
  const bool all_prefill = call.addressing == Addressing::dense && call.q.extents[2] > plan.decode_queries;
  plan.parts_by_token = tokens <= call.sequences * plan.decode_queries;
  const int64_t rows = min_of(tokens, call.sequences * plan.decode_queries) * call.heads();
  const int64_t channels = call.kv_heads() * call.head_dim();
  const int64_t filling_splits = ceil_div(int64_t{kFillingChannels}, channels);
  plan.min_split_keys = channels <= 256 ? kShortSplitKeys : kSplitKeys;
  plan.by_filling_splits = divisor_of(filling_splits);
  const int64_t keys = all_prefill || call.chunk_invariant ? 0 : key_bound(call);
  const int64_t wanted =
      min_of(ceil_div(keys, plan.min_split_keys), max_of(filling_splits, ceil_div(keys, kLongSplitKeys)));
  int64_t splits = clamp_to(wanted, 1, clamp_to(kPartsPerToken / call.heads(), kFewestSplits, kMostSplits));
  const auto bytes = [&](void* memory) {
    return lay_out_scratch(memory, splits > 1 ? rows * splits : 0, call.value_dim(), route);
  };
  const bool lengths_known = call.addressing == Addressing::dense && !call.kv_lens.present();
  while (!lengths_known && splits > 1 && bytes(nullptr) > scratch.bytes) --splits;
  TKERN_TRY(check_scratch_size(scratch, bytes(nullptr)));
  bytes(scratch.data);
  plan.max_splits = static_cast<int>(splits);
  return {};
}

TKERN_FN void plan_grid(DecodePlan& plan) {
  const AttentionCall& call = plan.call;
  const int task_rows = plan.kernel == DecodeKernel::wide ? kWideTaskRows : kTaskRows;
  const auto row_blocks = [&](int64_t queries) { return ceil_div(queries * plan.group, task_rows); };
  const int64_t most_queries = query_bound(call);
  // Beside prefill most of these blocks are idle, so there are only enough for one query a sequence.
  const bool has_prefill = plan.leaves_prefill && !plan.parts_by_token;
  const int64_t split_queries = has_prefill ? 1 : min_of(most_queries, plan.decode_queries);
  int64_t tasks = row_blocks(split_queries) * plan.max_splits;
  if (!plan.leaves_prefill) tasks = max_of(tasks, row_blocks(most_queries));
  const int64_t streams = call.sequences * plan.kv_heads;
  if (plan.reads_tables) tasks = min_of(tasks, max_of(kGridBlocks / streams, kFewestSplits));
  plan.task_lanes = static_cast<int>(tasks);
  plan.query_lanes =
      static_cast<int>(clamp_to(kGridBlocks / (call.sequences * call.heads()), 1, split_queries));
}

/// Whether each tile of both pools is one aligned run in `format`, as the short loop needs.
TKERN_FN bool has_regular_pools(const AttentionCall& call, Format format, int dim) {
  const auto regular = [&](const KvStore& store) {
    const Tensor& pool = store.pool;
    if (store.list != nullptr || pool.format != format || !is_aligned(pool.data, 16) ||
        (pool.strides[0] | pool.strides[1]) % 16 != 0)
      return false;
    if (is_float(format)) return pool.width() % kOctet == 0 && pool.strides[2] % 16 == 0;
    return pool.width() == dim && pool.strides[2] == row_bytes(format, dim) &&
           call.addressing != Addressing::ragged;
  };
  if (call.addressing == Addressing::blocks ||
      (call.addressing == Addressing::paged && call.k.page_size() % kTileKeys != 0))
    return false;
  return regular(call.k) && regular(call.v);
}

TKERN_FN int padded_dim(const AttentionCall& call) {
  return widest_dim(call) <= 64 ? 64 : widest_dim(call) <= 128 ? 128 : 256;
}

TKERN_FN void choose_decode_kernel(const AttentionCall& call, DecodePlan& plan) {
  const Format stored = call.k.pool.format;
  if (call.q.format == Format::f32 || widest_dim(call) > kWidestOnTensorCores) {
    plan.kernel = DecodeKernel::plain;
  } else if (widest_dim(call) > kWidestInOneWarp) {
    plan.kernel = DecodeKernel::wide;
    plan.dim = kWarpChannels;
    plan.pooled = has_regular_pools(call, call.q.format, plan.dim);
    plan.values_in_keys = has_values_in_keys(call);
  } else {
    plan.kernel = DecodeKernel::tensor_cores;
    plan.dim = padded_dim(call);
    plan.pooled = (stored == call.q.format || !is_float(stored)) && has_regular_pools(call, stored, plan.dim);
  }
}

TKERN_FN PrefillKernel prefill_kernel_for(const AttentionCall& call, const Device& device) {
  const bool countable = key_bound(call) <= kMaxCount && call.k.page_size() <= kMaxCount &&
                         call.sequences * call.kv_heads() <= kMaxCount;
  if (!countable || call.chunk_invariant || call.tree_mask.present() ||
      query_bound(call) <= max_decode_queries(call) || call.q.format == Format::f32 ||
      widest_dim(call) > kWidestPrefill)
    return PrefillKernel::none;
  return device.hopper && !has_bias(call) ? PrefillKernel::hopper : PrefillKernel::portable;
}

TKERN_FN void plan_prefill(const AttentionCall& call, const Device& device, PrefillPlan& plan) {
  plan.kernel = prefill_kernel_for(call, device);
  if (plan.kernel == PrefillKernel::none) return;
  plan.call = call;
  plan.dim = padded_dim(call);
  // Too few rows to fill the GPU get smaller tasks. That leaves each row's arithmetic as it is.
  plan.slabs = call.q.rows() < int64_t{device.multiprocessors} * kPortableFillingRows ? 1 : 2;
  plan.decode_queries = static_cast<int>(max_decode_queries(call));
  plan.multiprocessors = device.multiprocessors;
}

/// For a call that is not empty.
TKERN_FN Status route_attention(const AttentionRequest& request, const Device& device, Route& route) {
  const AttentionCall& call = request.call;
  if (call.q.rows() > kMaxKeys || (call.addressing == Addressing::dense && key_bound(call) > kMaxKeys)) {
    return {StatusCode::unsupported,
            "q, k: CUDA attention takes at most 2^30 query rows, and 2^30 keys in a sequence"};
  }
  route = {};
  plan_prefill(call, device, route.prefill);
  DecodePlan& plan = route.decode;
  plan.call = call;
  plan.group = static_cast<int>(call.group());
  plan.kv_heads = static_cast<int>(call.kv_heads());
  plan.decode_queries = static_cast<int>(max_decode_queries(call));
  plan.leaves_prefill = route.prefill.kernel != PrefillKernel::none;
  if (!plan.leaves_prefill || (call.addressing != Addressing::dense && call.sequences > 1))
    choose_decode_kernel(call, plan);
  plan.reads_tables =
      call.addressing != Addressing::dense || call.kv_lens.present() || call.positions.present();
  // A guess must follow no entry of a table but page ids, which can be clamped.
  const bool rectangular = call.addressing == Addressing::dense ||
                           (call.addressing == Addressing::paged && !call.page_starts.present());
  if (plan.reads_tables && rectangular && !call.positions.present() && !call.mask.present() &&
      call.k.pages() > 0)
    plan.guessed_keys = min_of(key_bound(call), kMaxKeys);
  Scratch scratch = request.scratch;
  if (call.addressing == Addressing::blocks) TKERN_TRY(plan_lists(scratch, plan));
  TKERN_TRY(plan_splits(scratch, route));
  plan_grid(plan);
  plan.by_group = divisor_of(plan.group), plan.by_kv_heads = divisor_of(plan.kv_heads);
  plan.by_task_lanes = divisor_of(plan.task_lanes), plan.by_max_splits = divisor_of(plan.max_splits);
  plan.by_page_size = divisor_of(call.k.page_size());
  return {};
}

}  // namespace tkern::detail::gpu
