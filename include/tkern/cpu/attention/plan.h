// Cuts a checked attention call into tasks of (sequence, KV head, rows, splits).
//
// A sequence's own shape chooses its kernel and its splits, which decide its bits. The threads and the rest
// of the batch decide only which rows share a task, and whether splits are merged in the task or afterwards.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tkern/core/executor.h"
#include "tkern/cpu/attention/workspace.h"
#include "tkern/cpu/simd/dispatch.h"
#include "tkern/spec/attention_tables.h"

namespace tkern::detail::cpu {

struct Plan {
  AttentionCall call;
  ScratchShape shape = {};
  SharedMemory memory = {};
  int64_t sequences = 0;
  int64_t tasks = 0;
  int64_t merges = 0;  ///< Rows whose splits are merged after the tasks.
  /// The mask's values stay as they are until the plan has run, so the plan may leave out what they hide.
  bool fixed_mask = false;
  Work work = {0};
  int workers = 1;
  int merge_workers = 1;
};

enum class Phase { tasks, merges };

/// One thread's entry into one phase of a plan.
struct AttentionStep {
  const Plan* plan;
  Phase phase;
  int thread, threads;
};

/// The last of `count` items whose `field` is at most `value`. The first must be one such.
template <class Item, class Field>
TKERN_FN const Item* last_at_most(const Item* items, int64_t count, int64_t value, const Field& field) {
  return std::partition_point(items, items + count, [&](const Item& item) { return field(item) <= value; }) -
         1;
}

/// How many of a block list's keys come before `position`.
TKERN_FN int64_t keys_before(const SequencePlan& plan, int64_t position) {
  if (plan.block_count == 0 || position <= plan.blocks[0].block.first_position) return 0;
  const SortedBlock* at = last_at_most(plan.blocks, plan.block_count, position,
                                       [](const SortedBlock& sorted) { return sorted.block.first_position; });
  return at->first_key + min_of(position - at->block.first_position, at->block.length);
}

/// The keys, by their number, that a query at `position` sees.
TKERN_FN KeyRange keys_seen(const AttentionCall& call, const SequencePlan& plan, int64_t position) {
  if (call.key_indices.present())
    return {0, min_of(call.key_indices.width(), plan.sequence.keys)};  // at most
  if (call.addressing != Addressing::blocks)
    return visible_keys(call.visibility, position, plan.sequence.keys);
  const KeyRange positions = visible_keys(call.visibility, position, kMaxSpan);
  return {keys_before(plan, positions.begin), keys_before(plan, positions.end)};
}

TKERN_FN AttentionLimits limits_of(const AttentionCall& call) {
  AttentionLimits limits{0,
                         call.q.extents[0] * call.q.extents[2],
                         0,
                         call.heads(),
                         call.head_dim(),
                         call.value_dim(),
                         0,
                         call.key_indices.width()};
  for (int64_t s = 0; s < call.sequences; ++s) {
    int64_t keys = 0;
    if (call.addressing != Addressing::blocks) {
      keys = sequence_at(call, s).keys;
    } else if (!shares_previous_list(call, s)) {
      const BlockList<void> list = block_list_at(call, s);
      limits.blocks += list.count;
      for (int64_t b = 0; b < list.count; ++b) keys += block_at(list, b).length;
    }
    limits.keys = max_of(limits.keys, keys);
  }
  return limits;
}

TKERN_FN Status sort_blocks(const BlockList<void>& list, int64_t token, SortedBlock* sorted,
                            SequencePlan& plan) {
  int64_t count = 0;
  for (int64_t b = 0; b < list.count; ++b) {
    const KvBlock<void> block = block_at(list, b);
    if (block.length > 0) sorted[count++] = {block, 0};
  }
  const auto earlier = [](const SortedBlock& a, const SortedBlock& b) {
    return a.block.first_position < b.block.first_position;
  };
  if (!std::is_sorted(sorted, sorted + count, earlier)) std::sort(sorted, sorted + count, earlier);
  int64_t end = 0;
  for (int64_t b = 0; b < count; ++b) {
    const KvBlock<void>& block = sorted[b].block;
    TKERN_REQUIRE(block.first_position >= end, "lists: two blocks of token %lld overlap at position %lld",
                  lld(token), lld(block.first_position));
    end = block.first_position + block.length;
    sorted[b].first_key = plan.sequence.keys;
    plan.sequence.keys += block.length;
  }
  plan.blocks = sorted;
  plan.block_count = count;
  return {};
}

/// With key_indices, each query is a sequence.
TKERN_FN void list_queries(Plan& plan) {
  for (int64_t s = 0; s < plan.call.sequences; ++s) {
    SequencePlan next{};
    next.sequence = sequence_at(plan.call, s), next.owner = s;
    const int64_t end = next.sequence.first_token + next.sequence.queries;
    for (next.sequence.queries = 1; next.sequence.first_token < end; ++next.sequence.first_token)
      plan.memory.sequences[plan.sequences++] = next;
  }
}

/// Lists the sequences that have queries.
TKERN_FN Status list_sequences(Plan& plan) {
  const AttentionCall& call = plan.call;
  SortedBlock* free_blocks = plan.memory.blocks;
  for (int64_t s = 0; s < call.sequences; ++s) {
    SequencePlan next{};
    if (call.addressing != Addressing::blocks) {
      next.sequence = sequence_at(call, s);
    } else if (shares_previous_list(call, s)) {
      ++plan.memory.sequences[plan.sequences - 1].sequence.queries;
    } else {
      next.sequence = {0, s, 1, 0, 0, nullptr};
      TKERN_TRY(sort_blocks(block_list_at(call, s), s, free_blocks, next));
      free_blocks += next.block_count;
    }
    if (next.sequence.queries > 0) plan.memory.sequences[plan.sequences++] = next;
  }
  return {};
}

/// The part of `keys` from the first that a sequence's mask keeps to the last. One thread does this, so a
/// mask with many rows is left to the tasks.
TKERN_FN KeyRange keys_kept(const Tensor& mask, const Sequence& sequence, KeyRange keys) {
  constexpr int64_t kMostRows = 64;
  const int64_t heads = mask.strides[1] == 0 ? 1 : mask.extents[1];
  const int64_t queries = mask.strides[2] == 0 ? 1 : sequence.queries;
  if (heads * queries > kMostRows) return keys;
  KeyRange kept{keys.end, keys.begin};
  for (int64_t r = 0; r < heads * queries; ++r) {
    const Byte* row = mask.row(sequence.batch, r % heads, sequence.first_token + r / heads);
    kept = {first_kept(mask, row, keys.begin, kept.begin), end_of_kept(mask, row, kept.end, keys.end)};
  }
  return common_keys(keys, kept);
}

/// Only on these can the wide kernel give the narrow one's bits.
TKERN_FN bool has_float_pools(const AttentionCall& call) {
  const auto floats = [](const KvStore& store) {
    return store.list == nullptr && contains(kFloatFormats, store.pool.format);
  };
  return call.addressing != Addressing::blocks && floats(call.k) && floats(call.v);
}

/// Everything that decides a sequence's bits, and its cost in multiply-adds.
TKERN_FN void choose_kernel(const AttentionCall& call, bool fixed_mask, int64_t panel_rows, bool amx,
                            SequencePlan& plan) {
  plan.rows = plan.sequence.queries * call.group();
  // The wide kernel is the faster one unless its last panel leaves too many lanes idle. On AMX, idle lanes
  // cost little.
  plan.wide = (!call.chunk_invariant || has_float_pools(call)) && plan.rows > panel_rows * 3 / 4 &&
              4 * plan.rows >= 3 * round_up(plan.rows, panel_rows);
  if (amx && !call.chunk_invariant) {
    if (call.precision == Precision::fast) {
      plan.wide = plan.rows > panel_rows * 3 / 4;
    } else if (call.q.format == Format::bf16) {
      plan.wide = plan.rows >= kLeastAmxRows;
    }
  }
  const bool narrow_bits = !plan.wide || call.chunk_invariant;
  plan.tile_keys = !narrow_bits || call.precision == Precision::fast ? kTileKeys : kNarrowTileKeys;
  plan.split_unit = !narrow_bits && plan.rows > kMaxTaskRows ? kLongSplitKeys : kShortSplitKeys;
  const auto keys_of = [&](int64_t query) {
    return keys_seen(call, plan, query_position(call, plan.sequence, query));
  };
  KeyRange seen{INT64_MAX, 0};
  for (int64_t query = 0; query < plan.sequence.queries; ++query) seen = hull(seen, keys_of(query));
  if (fixed_mask && call.mask.present() && !call.key_indices.present() && seen.begin < seen.end)
    seen = keys_kept(call.mask, plan.sequence, seen);
  double pairs = 0.0;
  for (int64_t query = 0; query < plan.sequence.queries; ++query) {
    const KeyRange keys = common_keys(keys_of(query), seen);
    pairs += static_cast<double>(keys.end - keys.begin + 16);
  }
  if (seen.begin < seen.end) {
    plan.seen = seen;
    plan.first_split = split_of(seen.begin, plan.split_unit);
    plan.splits = split_of(seen.end - 1, plan.split_unit) + 1 - plan.first_split;
  }
  // With few rows, fetching a key costs more than using it.
  const int64_t heads = call.kv_heads() * (plan.rows < 8 ? 8 / plan.sequence.queries : call.group());
  plan.cost = pairs * static_cast<double>(heads) * static_cast<double>(call.head_dim() + call.value_dim());
}

TKERN_FN bool heads_lie_close(const AttentionCall& call, const SequencePlan& plan) {
  if (plan.block_count > 0) {
    const KvBlock<void>& block = plan.blocks[0].block;
    return block.capacity * row_bytes(block.k_format, call.head_dim()) <= kCloseHeadBytes;
  }
  const int64_t stride =
      call.k.list != nullptr ? call.k.page_size() * 2 * call.head_dim() : call.k.pool.strides[1];
  return stride > 0 && stride <= kCloseHeadBytes;
}

/// Cuts a sequence into about `wanted` tasks, or more. Returns the partial rows it stores.
TKERN_FN int64_t choose_tasks(const AttentionCall& call, int64_t panel_rows, int64_t wanted,
                              int64_t free_partials, SequencePlan& plan) {
  const int64_t step = plan.wide ? panel_rows : kNarrowRows;
  const int64_t bytes = 4 * (padded_dim(call.head_dim()) + padded_dim(call.value_dim()));
  const int64_t most =
      plan.wide ? clamp_to(kWideTaskBytes / bytes / step * step, 64, kMaxTaskRows) : kNarrowTaskRows;
  int64_t blocks = ceil_div(plan.rows, most);
  const bool fits = plan.splits > 1 && call.kv_heads() * plan.rows <= free_partials / plan.splits;
  const int64_t most_heads = plan.wide || heads_name_own_keys(call) || !heads_lie_close(call, plan)
                                 ? 1
                                 : clamp_to(most / plan.rows, 1, kMaxTaskHeads);
  const int64_t head_blocks = clamp_to(ceil_div(wanted, fits ? 2 * plan.splits : 2),
                                       ceil_div(call.kv_heads(), most_heads), call.kv_heads());
  plan.task_heads = ceil_div(call.kv_heads(), head_blocks);
  plan.head_blocks = ceil_div(call.kv_heads(), plan.task_heads);
  wanted = ceil_div(wanted, plan.head_blocks);
  int64_t partials = 0;
  if (blocks < wanted) {
    if (fits) {
      partials = call.kv_heads() * plan.rows * plan.splits;
      plan.task_splits = max_of(plan.splits * blocks / wanted, 1);
    }
    // Smaller blocks read the keys more often, so they are the last resort.
    const int64_t by_rows = min_of(wanted / (fits ? plan.splits : 1), ceil_div(plan.rows, 2 * step));
    if (plan.task_heads == 1) blocks = max_of(blocks, by_rows);
  }
  plan.task_rows = round_up(ceil_div(plan.rows, blocks), step);
  plan.row_blocks = ceil_div(plan.rows, plan.task_rows);
  return partials;
}

TKERN_FN int64_t tasks_for_each_block(const SequencePlan& plan) {
  return plan.task_splits == 0 ? 1 : ceil_div(plan.splits, plan.task_splits);
}

/// Completes a plan whose `call` and `fixed_mask` are set.
TKERN_FN Status make_plan(const Scratch& scratch, int threads, const TargetInfo& target, Plan& plan) {
  constexpr double kWorkerCost = 1e5;  // a few microseconds, about what it takes to wake a thread
  constexpr double kGrainCost = 2.5e5;
  constexpr int kTasksPerWorker = 8;
  const AttentionCall& call = plan.call;
  plan.sequences = plan.tasks = plan.merges = 0;
  plan.workers = plan.merge_workers = 1;
  if (call.out.empty()) return {};
  plan.shape = scratch_shape(limits_of(call), threads);
  Arena sizing;
  take_shared_memory(sizing, plan.shape);
  TKERN_TRY(check_scratch_size(scratch, sizing.bytes()));
  Arena arena(scratch.data);
  plan.memory = take_shared_memory(arena, plan.shape);
  *plan.memory.queue = {};
  if (call.key_indices.present()) {
    list_queries(plan);
  } else {
    TKERN_TRY(list_sequences(plan));
  }

  const int64_t panel_rows = int64_t{kPanelVectors} * target.lanes;
  double cost = 0.0;
  for (int64_t s = 0; s < plan.sequences; ++s) {
    choose_kernel(call, plan.fixed_mask, panel_rows, target.amx, plan.memory.sequences[s]);
    cost += plan.memory.sequences[s].cost;
  }
  plan.work = {static_cast<int64_t>(min_of(cost / kGrainCost, 1e15))};
  const auto workers = static_cast<int64_t>(clamp_to(cost / kWorkerCost, 1.0, threads));
  const double tasks_per_cost = workers == 1 ? 0.0 : static_cast<double>(workers * kTasksPerWorker) / cost;
  int64_t partials = 0;
  for (int64_t s = 0; s < plan.sequences; ++s) {
    SequencePlan& sequence = plan.memory.sequences[s];
    const double wanted = sequence.cost * tasks_per_cost;
    sequence.first_task = plan.tasks;
    sequence.first_partial = partials;
    sequence.first_merge = plan.merges;
    partials += choose_tasks(call, panel_rows, static_cast<int64_t>(wanted + 0.9),
                             plan.shape.partial_rows - partials, sequence);
    plan.tasks += sequence.head_blocks * sequence.row_blocks * tasks_for_each_block(sequence);
    if (sequence.task_splits > 0) plan.merges += call.kv_heads() * sequence.rows;
  }
  plan.workers = static_cast<int>(min_of(workers, plan.tasks));
  plan.merge_workers = static_cast<int>(
      clamp_to(partials * call.value_dim() / 8192, 1, min_of(workers, max_of(plan.merges, 1))));
  if (call.trace != nullptr) trace_peak(call.trace->peak_scratch_bytes, sizing.bytes());
  return {};
}

}  // namespace tkern::detail::cpu
