// How the decode kernels divide a call into tasks, and what they keep in scratch. Plain C++.
//
// A task is up to 8 or 16 rows (query token, head in the group) of one KV head over one split of the keys.
// The splits follow from a sequence's own shape, and merge in order. The grid follows from the host's shapes;
// its blocks step through however many tasks the tables on the device turn out to hold.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/cuda/device/divisor.h"
#include "tkern/cuda/device/sequence_kinds.h"
#include "tkern/spec/attention.h"

namespace tkern::detail::gpu {

inline constexpr int kTaskRows = 8;   // the columns of one mma
inline constexpr int kTileKeys = 16;  // its rows
inline constexpr int kTaskWarps = 4;
inline constexpr int kWidestInOneWarp = 256;      // channels whose sums fit a warp's registers
inline constexpr int kWidestOnTensorCores = 768;  // whose tiles fit every GPU's shared memory
inline constexpr int kWideTaskRows = 16;          // for the heads between those
inline constexpr int kRoundKeys = kTaskWarps * kTileKeys;
// Short splits give one sequence enough blocks; long ones hide a block's start and keep partial results
// small.
inline constexpr int kShortSplitKeys = 128;  // for up to 256 channels in all KV heads
inline constexpr int kSplitKeys = 256, kLongSplitKeys = 512;
inline constexpr int kFillingChannels = 8192;  // KV heads times head size times splits that keep a GPU busy
inline constexpr int kFewestSplits = 8, kMostSplits = 64;  // of a long sequence
inline constexpr int kPartsPerToken = 1024;                // heads times splits that fill a GPU
inline constexpr int64_t kGridBlocks = 4096;  // beyond which a grid sized from bounds only adds idle blocks
inline constexpr int64_t kMaxKeys = int64_t{1} << 30;  // keys are counted in 32 bits
inline constexpr size_t kPrefillScratchBytes = 1024;
/// Block lists take half of the scratch, since the host cannot know their lengths. This much suffices for the
/// other half when nothing is split.
inline constexpr size_t kLeastHalfBytes = 2 * kPrefillScratchBytes;

struct AttentionRequest {
  AttentionCall call;
  Scratch scratch;
};

/// A block and the number of keys at earlier positions.
struct SortedBlock {
  KvBlock<void> block;
  int64_t first_key;
};

/// A token's blocks that are not empty, by position. A count of -1 says that they did not fit in scratch.
struct SortedList {
  const SortedBlock* blocks;
  int count, keys;
};

/// A running softmax: the largest score, and the sum of e^(score - peak).
struct alignas(8) Tally {
  float peak, sum;
};

struct DecodePlan {
  Divisor by_group, by_kv_heads, by_task_lanes, by_max_splits, by_page_size;
  Divisor by_filling_splits;  ///< Splits stay short until a sequence has this many.
  int group, kv_heads;
  int decode_queries;  ///< Longer sequences are not split.
  int min_split_keys, max_splits;
  int task_lanes;        ///< Blocks for each sequence and KV head.
  int query_lanes;       ///< Blocks of the merge for each sequence and head.
  int64_t guessed_keys;  ///< The longest sequence that a block may guess from stale tables; 0 for no guesses.
  bool values_in_keys;   ///< The wide kernel then takes V from the tiles of K.
  bool leaves_prefill;   ///< The prefill kernel takes the longer sequences.
  bool reads_tables;     ///< Finding a task reads device memory.
  bool parts_by_token;   ///< Else each sequence has room for decode_queries tokens.
  float* part_values;    ///< [token, head, split, value_dim], not yet divided by the sum.
  Tally* part_tallies;   ///< [token, head, split].
  SortedList* lists;     ///< [token], for block lists.
  SortedBlock* blocks;
  int64_t block_capacity;
  Byte* prefill_scratch;
  AttentionCall call;
};

/// Counts or carves the scratch.
TKERN_FN size_t lay_out_scratch(void* memory, int64_t parts, int64_t value_dim, DecodePlan& plan) {
  Arena arena(memory);
  plan.prefill_scratch = arena.take<Byte>(kPrefillScratchBytes);
  plan.part_tallies = arena.take<Tally>(parts);
  plan.part_values = arena.take<float>(parts, value_dim);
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
  DecodePlan plan;
  const size_t parts = lay_out_scratch(nullptr, tokens * token_parts,
                                       limits.value_dim != 0 ? limits.value_dim : limits.head_dim, plan);
  const size_t lists =
      max_of(lay_out_lists(nullptr, limits.query_tokens, limits.blocks, plan), kLeastHalfBytes);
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

TKERN_FN bool takes_wide_kernel(const AttentionCall& call) {
  const int64_t dim = widest_dim(call);
  return call.q.format != Format::f32 && dim > kWidestInOneWarp && dim <= kWidestOnTensorCores;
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
TKERN_FN Status plan_splits(const Scratch& scratch, DecodePlan& plan) {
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
    return lay_out_scratch(memory, splits > 1 ? rows * splits : 0, call.value_dim(), plan);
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
  const int task_rows = takes_wide_kernel(call) ? kWideTaskRows : kTaskRows;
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

/// For a call that is not empty.
TKERN_FN Status make_decode_plan(const AttentionRequest& request, bool leaves_prefill, DecodePlan& plan) {
  const AttentionCall& call = request.call;
  if (call.q.rows() > kMaxKeys || (call.addressing == Addressing::dense && key_bound(call) > kMaxKeys)) {
    return {StatusCode::unsupported,
            "q, k: CUDA attention takes at most 2^30 query rows, and 2^30 keys in a sequence"};
  }
  plan = {};
  plan.call = call;
  plan.group = static_cast<int>(call.group());
  plan.kv_heads = static_cast<int>(call.kv_heads());
  plan.decode_queries = static_cast<int>(max_decode_queries(call));
  plan.leaves_prefill = leaves_prefill;
  plan.values_in_keys = takes_wide_kernel(call) && has_values_in_keys(call);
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
  TKERN_TRY(plan_splits(scratch, plan));
  plan_grid(plan);
  plan.by_group = divisor_of(plan.group), plan.by_kv_heads = divisor_of(plan.kv_heads);
  plan.by_task_lanes = divisor_of(plan.task_lanes), plan.by_max_splits = divisor_of(plan.max_splits);
  plan.by_page_size = divisor_of(call.k.page_size());
  return {};
}

}  // namespace tkern::detail::gpu
