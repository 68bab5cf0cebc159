// How CPU attention divides its scratch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/cpu/attention/operands.h"
#include "tkern/spec/score.h"

namespace tkern::detail::cpu {

/// A block of a list, sorted by position. Keys are numbered in that order, without the gaps.
struct SortedBlock {
  KvBlock<void> block;
  int64_t first_key;
};

/// One sequence's kernel and tasks. Its rows are (token, head in group), so that a group shares each KV byte.
struct SequencePlan {
  Sequence sequence;
  const SortedBlock* blocks;
  int64_t block_count;
  int64_t rows;
  bool wide;
  int64_t tile_keys, split_unit;
  KeyRange seen;  ///< None of its queries sees a key outside.
  int64_t first_split, splits;
  double cost;
  int64_t task_rows, row_blocks;
  int64_t task_heads, head_blocks;  ///< A task of several KV heads has all their rows.
  /// If positive, tasks take this many splits and store a partial result for each. If 0, they take all.
  int64_t task_splits;
  int64_t first_task, first_partial, first_merge;
  int64_t owner;  ///< With key_indices, `sequence` is one query of the call's sequence with this number.
};

/// What one query row of a task sees, and where it belongs.
struct QueryRow {
  KeyRange keys;
  int64_t plain_end;  ///< From keys.begin up to here, the mask changes no score.
  int64_t position;
  int64_t batch, head, token;
  int64_t index;  ///< Among the sequence's rows of all KV heads.
  const Byte* mask;
  int mask_twin;  ///< How many rows back one has the same row of the mask, or 0.
  TreeRow tree;
  float slope;
  float* mass;  ///< Its row of page_mass, or null.
};

/// Softmax over some keys, before the division: weights are relative to `max`, and add up to `sum`.
struct RowSummary {
  float max;
  float sum;
  float leading_mass;  ///< What went to a page that began in an earlier split.
};

/// The same over several splits. Its row of page_mass is set for the pages before mass_end.
struct RowTotal {
  float max;
  double sum;
  int64_t mass_begin, mass_end;
};

/// The keys of one row of key_indices, and where each lies. See selection.h.
struct Selection {
  int64_t *keys, *pages, *slots;
  int64_t count;
  int64_t position;          ///< Of their query.
  const SequencePlan* plan;  ///< Whose they are, or null.
  int64_t kv_head;
};

/// One thread's memory.
struct Workspace {
  QueryRow* rows;
  float* queries;            ///< Scaled. [row][padded dim], or for the wide kernel [panel][padded dim][row].
  int16_t* integer_queries;  ///< [row][padded dim], for the narrow kernel.
  float* packed_queries;     ///< The same memory for the wide kernel, half as much a panel as `queries`.
  float* query_scales;
  FastQueryGroup* fast_queries;  ///< [row][group], for the narrow kernel. It shares the memory of key_tile.
  float* outputs;                ///< The present split's weighted values, laid out as the queries are.
  float* maxima;                 ///< [row].
  float* sums;                   ///< [row], or for the narrow kernel [row][lane].
  float* leading_masses;
  RowTotal* totals;
  double* total_outputs;  ///< [row][padded value dim].
  float* key_tile;        ///< The wide kernel's decoded tiles.
  float* value_tile;
  float* staging;  ///< One panel's rows on their way to or from being transposed.
  Selection selection;
};

/// The bounds that the layout depends on.
struct ScratchShape {
  int64_t sequences, blocks, task_rows, partial_rows, head_dim, value_dim;
  int threads;
  int64_t key_indices;
};

TKERN_FN Workspace take_workspace(Arena& arena, const ScratchShape& shape) {
  const int64_t rows = shape.task_rows;
  Workspace workspace{};
  workspace.rows = arena.take<QueryRow>(rows);
  workspace.queries = arena.take<float>(rows, padded_dim(shape.head_dim));
  workspace.integer_queries = arena.take<int16_t>(rows, padded_dim(shape.head_dim));
  workspace.packed_queries = static_cast<float*>(static_cast<void*>(workspace.integer_queries));
  workspace.query_scales = arena.take<float>(kNarrowTaskRows);
  workspace.outputs = arena.take<float>(rows, padded_dim(shape.value_dim));
  workspace.maxima = arena.take<float>(rows);
  workspace.sums = arena.take<float>(rows, 16);
  workspace.leading_masses = arena.take<float>(rows);
  workspace.totals = arena.take<RowTotal>(rows);
  workspace.total_outputs = arena.take<double>(rows, padded_dim(shape.value_dim));
  const int64_t fast_floats =
      min_of(rows, kNarrowTaskRows) * int64_t{sizeof(FastQueryGroup) / sizeof(float)} / kGroupSize;
  workspace.key_tile = arena.take<float>(max_of(fast_floats, kTileKeys), tile_stride(shape.head_dim));
  workspace.fast_queries = static_cast<FastQueryGroup*>(static_cast<void*>(workspace.key_tile));
  workspace.value_tile = arena.take<float>(kTileKeys, tile_stride(shape.value_dim));
  workspace.staging = arena.take<float>(kMaxPanelRows, tile_stride(max_of(shape.head_dim, shape.value_dim)));
  for (int64_t** list : {&workspace.selection.keys, &workspace.selection.pages, &workspace.selection.slots})
    *list = arena.take<int64_t>(shape.key_indices);
  return workspace;
}

/// Hands out tasks. The last thread to leave resets it, so that a plan can run again.
struct TaskQueue {
  int64_t next;
  int64_t threads_done;
};

/// A stored partial result is the row's weighted values, then its RowSummary in a cache line of its own.
TKERN_FN constexpr int64_t partial_floats(int64_t value_dim) { return padded_dim(value_dim) + 16; }

struct SharedMemory {
  TaskQueue* queue;
  SequencePlan* sequences;
  SortedBlock* blocks;
  float* partials;
  Byte* workspaces;
  size_t workspace_bytes;
};

TKERN_FN SharedMemory take_shared_memory(Arena& arena, const ScratchShape& shape) {
  Arena one_thread;
  take_workspace(one_thread, shape);
  SharedMemory memory{};
  memory.queue = arena.take<TaskQueue>(1);
  memory.sequences = arena.take<SequencePlan>(shape.sequences);
  memory.blocks = arena.take<SortedBlock>(shape.blocks);
  memory.workspace_bytes = one_thread.bytes();
  memory.workspaces = arena.take<Byte>(shape.threads, memory.workspace_bytes);
  memory.partials = arena.take<float>(shape.partial_rows, partial_floats(shape.value_dim));
  return memory;
}

/// Grows with each limit. Stored partial results only balance the threads, so they get a fixed budget.
TKERN_FN ScratchShape scratch_shape(const AttentionLimits& limits, int threads) {
  const int64_t budget = threads == 1 ? 0 : 4096 + int64_t{2048} * threads;
  const int64_t rows = min_of(limits.query_tokens, INT32_MAX) * min_of(limits.heads, INT32_MAX);
  const int64_t splits = limits.keys <= kShortSplitKeys ? 0 : split_of(limits.keys - 1, kShortSplitKeys) + 1;
  return {max_of(limits.sequences, limits.query_tokens),
          limits.blocks,
          round_up(min_of(rows, kMaxTaskRows), kMaxPanelRows),
          min_of(min_of(rows, budget) * splits, budget),
          limits.head_dim,
          limits.value_dim != 0 ? limits.value_dim : limits.head_dim,
          threads,
          limits.key_indices};
}

TKERN_FN size_t scratch_bound(AttentionLimits limits, int threads) {
  const int64_t signs = limits.sequences | limits.query_tokens | limits.keys | limits.heads |
                        limits.head_dim | limits.value_dim | limits.blocks | limits.key_indices;
  if (signs < 0 || max_of(limits.head_dim, limits.value_dim) > kMaxSpan) return SIZE_MAX;
  limits.key_indices = max_of(limits.key_indices, kUsualKeyIndices);
  Arena arena;
  take_shared_memory(arena, scratch_shape(limits, max_of(threads, 1)));
  return arena.bytes();
}

}  // namespace tkern::detail::cpu
