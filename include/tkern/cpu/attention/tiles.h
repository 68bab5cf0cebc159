// A task, its query rows, and its keys as a series of tiles, whichever way they are stored.
#pragma once

#include <cstdint>

#include "tkern/core/trace.h"
#include "tkern/cpu/attention/plan.h"
#include "tkern/spec/page_formats.h"

namespace tkern::detail::cpu {

struct Task {
  const AttentionCall& call;
  const SequencePlan& plan;
  int64_t first_head, heads;  ///< KV heads.
  int64_t first_row, rows;    ///< Of each head.
  int64_t first_split, end_split;
};

/// Within a head the last rows come first: under a causal mask they take longest.
TKERN_FN Task task_at(const Plan& plan, int64_t index) {
  const SequencePlan& sequence = *last_at_most(plan.memory.sequences, plan.sequences, index,
                                               [](const SequencePlan& s) { return s.first_task; });
  const int64_t pieces = tasks_for_each_block(sequence);
  const int64_t block = (index - sequence.first_task) / pieces;
  const int64_t piece = (index - sequence.first_task) % pieces;
  const int64_t first_row = (sequence.row_blocks - 1 - block % sequence.row_blocks) * sequence.task_rows;
  const int64_t first_head = block / sequence.row_blocks * sequence.task_heads;
  return {plan.call,
          sequence,
          first_head,
          min_of(sequence.task_heads, plan.call.kv_heads() - first_head),
          first_row,
          min_of(sequence.task_rows, sequence.rows - first_row),
          sequence.first_split + piece * sequence.splits / pieces,
          sequence.first_split + (piece + 1) * sequence.splits / pieces};
}

/// Describes `count` rows of one KV head from `first` on.
TKERN_FN void describe_rows(const AttentionCall& call, const SequencePlan& plan, int64_t kv_head,
                            int64_t first, int64_t count, QueryRow* rows) {
  const int64_t group = call.group();
  int64_t query = first / group;
  int64_t member = first % group;
  QueryRow row{};
  for (int64_t r = 0; r < count; ++r) {
    if (r == 0 || member == 0) {
      row.position = query_position(call, plan.sequence, query);
      row.keys = keys_seen(call, plan, row.position);
      row.batch = plan.sequence.batch;
      row.token = plan.sequence.first_token + query;
    }
    row.head = kv_head * group + member;
    row.index = kv_head * plan.rows + first + r;
    if (call.mask.present()) row.mask = call.mask.row(row.batch, row.head, row.token);
    if (call.alibi_slopes.present()) row.slope = float_at(call.alibi_slopes, row.head);
    if (call.page_mass.present()) {
      row.mass = static_cast<float*>(static_cast<void*>(call.page_mass.row(row.batch, row.head, row.token)));
    }
    rows[r] = row;
    if (++member == group) member = 0, ++query;
  }
}

/// Keys at consecutive positions, in one format for K and one for V. Tiles end at multiples of the plan's
/// size, and also at a gap or a change of format, but never merely at the end of a page.
struct KeyTile {
  int64_t first;     ///< The number of its first key.
  int64_t position;  ///< That key's position.
  int count;         ///< 0 after the last tile.
  int64_t kv_head;
  Format k_format, v_format;
  float k_scale, v_scale;  ///< For fp8.
  const Byte*
      k[kTileKeys];  ///< The last row repeats up to a multiple of 12, and so of every microkernel's keys.
  const Byte* v[kTileKeys];
};

/// Where a walk over one head's keys stands: in a run of rows that are evenly spaced in memory.
struct KeyCursor {
  int64_t kv_head = 0;
  int64_t key = 0, end = 0;
  int64_t position = 0;
  int64_t run_keys = 0;
  int64_t next_page = -1;  ///< The page or block that starts where this run ends.
  KvRows k = {}, v = {};
};

/// The page or block of a sequence that holds `key`. In dense KV, its tile.
TKERN_FN int64_t page_of(const Task& task, int64_t key) {
  if (task.call.addressing == Addressing::paged) return key / task.call.k.page_size();
  if (task.call.addressing != Addressing::blocks) return key / task.plan.tile_keys;
  return last_at_most(task.plan.blocks, task.plan.block_count, key,
                      [](const SortedBlock& sorted) { return sorted.first_key; }) -
         task.plan.blocks;
}

__attribute__((always_inline)) TKERN_FN void start_run(const Task& task, KeyCursor& cursor) {
  const AttentionCall& call = task.call;
  const Sequence& sequence = task.plan.sequence;
  const int64_t index = cursor.next_page >= 0 ? cursor.next_page : page_of(task, cursor.key);
  cursor.next_page = index + 1;
  if (call.addressing == Addressing::blocks) {
    const KvBlock<void>& block = task.plan.blocks[index].block;
    const int64_t slot = cursor.key - task.plan.blocks[index].first_key;
    cursor.position = block.first_position + slot;
    cursor.run_keys = block.length - slot;
    cursor.k = compact_rows(block.k, block.k_format, block.capacity, call.head_dim(), cursor.kv_head, slot);
    cursor.v = compact_rows(block.v, block.v_format, block.capacity, call.value_dim(), cursor.kv_head, slot);
    return;
  }
  const KeyPlace place = call.addressing == Addressing::paged
                             ? KeyPlace{index_at(sequence.pages, call.pages.format, index),
                                        cursor.key - index * call.k.page_size()}
                             : place_of(call, sequence, cursor.key);
  cursor.position = cursor.key;
  cursor.run_keys = call.k.page_size() - place.slot;
  cursor.k = rows_at(call.k, place.page, cursor.kv_head, place.slot);
  cursor.v = rows_at(call.v, place.page, cursor.kv_head, place.slot);
}

TKERN_FN void next_tile(const Task& task, KeyCursor& walk, KeyTile& tile) {
  KeyCursor cursor = walk;  // a copy can stay in registers
  const int64_t end = min_of(cursor.end, round_up(cursor.key + 1, task.plan.tile_keys));
  tile.first = cursor.key;
  tile.kv_head = cursor.kv_head;
  tile.k_scale = fp8_scale_at(task.call.k.fp8_scales, cursor.kv_head);
  tile.v_scale = fp8_scale_at(task.call.v.fp8_scales, cursor.kv_head);
  int64_t count = 0;
  while (cursor.key < end) {
    if (cursor.run_keys == 0) start_run(task, cursor);
    const KvRows k = cursor.k;
    const KvRows v = cursor.v;
    if (count == 0) tile.position = cursor.position, tile.k_format = k.format, tile.v_format = v.format;
    if (cursor.position != tile.position + count || k.format != tile.k_format || v.format != tile.v_format)
      break;
    const int64_t taken = min_of(cursor.run_keys, end - cursor.key);
#pragma GCC unroll 4
    for (int64_t j = 0; j < taken; ++j) {
      tile.k[count + j] = k.data + j * k.stride;
      tile.v[count + j] = v.data + j * v.stride;
    }
    count += taken;
    cursor.key += taken, cursor.position += taken, cursor.run_keys -= taken;
    if (cursor.run_keys > 0) cursor.k.data += taken * k.stride, cursor.v.data += taken * v.stride;
  }
  walk = cursor;
  tile.count = static_cast<int>(count);
  for (int64_t j = count; count > 0 && j < round_up(count, 12); ++j)
    tile.k[j] = tile.k[count - 1], tile.v[j] = tile.v[count - 1];
}

/// One thread's end of the task queue. It takes each task a little early, so that the task's first tile can
/// be fetched during the last tile of the one before.
struct TaskFeed {
  const Plan& plan;
  int64_t upcoming = -1;    ///< The task taken early, if any.
  KeyTile first_tile = {};  ///< Where that task probably starts; empty if there is none.
};

TKERN_FN int64_t claim_task(const Plan& plan) {
  return __atomic_fetch_add(&plan.memory.queue->next, 1, __ATOMIC_RELAXED);
}

TKERN_FN const KeyTile& look_ahead(TaskFeed& feed) {
  if (feed.upcoming >= 0) return feed.first_tile;
  feed.upcoming = claim_task(feed.plan);
  feed.first_tile.count = 0;
  if (feed.upcoming < feed.plan.tasks) {
    const Task task = task_at(feed.plan, feed.upcoming);
    const int64_t key = max_of(split_start(task.first_split, task.plan.split_unit), task.plan.first_key);
    KeyCursor cursor{task.first_head, key - key % task.plan.tile_keys, task.plan.sequence.keys};
    next_tile(task, cursor, feed.first_tile);
  }
  return feed.first_tile;
}

/// The number of the next task; plan.tasks or more when none is left.
TKERN_FN int64_t take_task(TaskFeed& feed) {
  const int64_t task = feed.upcoming >= 0 ? feed.upcoming : claim_task(feed.plan);
  feed.upcoming = -1;
  return task;
}

/// What a task has read, until it is added to the caller's Trace.
struct ReadCounts {
  int64_t payload_bytes = 0;
  int64_t metadata_bytes = 0;
  int64_t pages = 0;
  int64_t pages_ends[kMaxTaskHeads] = {};  ///< For each head, where the counted pages end.
};

TKERN_FN void count_rows(Format format, int64_t dim, int64_t rows, ReadCounts& counts) {
  const int64_t metadata = metadata_bytes(format, dim);
  counts.metadata_bytes += rows * metadata;
  counts.payload_bytes += rows * (row_bytes(format, dim) - metadata);
}

TKERN_FN void count_tile(const Task& task, const KeyTile& tile, ReadCounts& counts) {
  count_rows(tile.k_format, task.call.head_dim(), tile.count, counts);
  count_rows(tile.v_format, task.call.value_dim(), tile.count, counts);
  int64_t& counted = counts.pages_ends[tile.kv_head - task.first_head];
  // A page that spans two tasks belongs to the earlier one.
  if (counted == 0 && task.first_split > task.plan.first_split) {
    counted = page_of(task, split_start(task.first_split, task.plan.split_unit) - 1) + 1;
  }
  const int64_t end = page_of(task, tile.first + tile.count - 1) + 1;
  counts.pages += end - max_of(page_of(task, tile.first), counted);
  counted = end;
}

/// The first task of a block of rows counts all pages as skipped, and each takes back those it visited.
TKERN_FN void report(const Task& task, const ReadCounts& counts, Trace& trace) {
  const int64_t keys = task.plan.sequence.keys;
  const bool first = task.first_split == task.plan.first_split;
  trace_add(trace.payload_bytes, counts.payload_bytes);
  trace_add(trace.metadata_bytes, counts.metadata_bytes);
  trace_add(trace.pages_visited, counts.pages);
  trace_add(trace.pages_skipped,
            (first && keys > 0 ? task.heads * (page_of(task, keys - 1) + 1) : 0) - counts.pages);
}

}  // namespace tkern::detail::cpu
