// A task's keys as a series of tiles, whichever way they are stored.
#pragma once

#include <cstdint>

#include "tkern/cpu/attention/task.h"

namespace tkern::detail::cpu {

/// Keys at consecutive positions, in one format for K and one for V. Tiles end at multiples of the plan's
/// size, and also at a gap or a change of format, but never merely at the end of a page.
struct KeyTile {
  int64_t first;     ///< The number of its first key.
  int64_t position;  ///< That key's position.
  int count;         ///< 0 after the last tile.
  int64_t kv_head;
  Format k_format, v_format;
  float k_scale, v_scale;  ///< For fp8.
  /// The last row repeats up to a multiple of 24 and to one of kFastKeyBlock, and so of every microkernel's
  /// keys.
  const Byte* k[kTileKeys];
  const Byte* v[kTileKeys];
};

TKERN_FN void repeat_last_rows(KeyTile& tile) {
  const int count = tile.count, padded = max_of(round_up(count, 24), round_up(count, kFastKeyBlock));
  for (int j = count; j < padded; ++j) tile.k[j] = tile.k[count - 1], tile.v[j] = tile.v[count - 1];
}

/// Where a walk over one head's keys stands: in a run of rows that are evenly spaced in memory.
struct KeyCursor {
  int64_t kv_head = 0;
  int64_t key = 0, end = 0;
  int64_t position = 0;
  int64_t run_keys = 0;
  int64_t next_page = -1;  ///< The page or block that starts where this run ends.
  KvRows k = {}, v = {};
  bool any_format = false;  ///< The run is a page that the table does not name.
};

/// Whether the heads of a token lie end to end.
TKERN_FN bool heads_adjoin(const AttentionCall& call) {
  const auto adjoin = [](const KvStore& store, int64_t dim) {
    return store.list == nullptr && store.pool.strides[1] == row_bytes(store.pool.format, dim);
  };
  return call.addressing != Addressing::blocks && adjoin(call.k, call.head_dim()) &&
         adjoin(call.v, call.value_dim());
}

/// A row of zeros in every format.
TKERN_FN Byte* zero_row() {
  alignas(16) static const Byte kZeros[4 * kMaxHeadDim] = {};
  return const_cast<Byte*>(kZeros);
}

/// A tile may reach into a page that no query sees, which may be freed and was not checked. It reads as
/// zeros, but keeps its format if it has one, so that tiles end where they would otherwise.
TKERN_FN KvRows unseen_rows(const KvStore& store, int64_t page, bool named) {
  return {zero_row(), 0, named && store.list != nullptr ? store.list[page].format : store.pool.format};
}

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
  cursor.any_format = place.page < 0 || place.page >= call.k.pages();
  if (cursor.any_format || cursor.key + cursor.run_keys <= task.plan.seen.begin) {
    cursor.k = unseen_rows(call.k, place.page, !cursor.any_format);
    cursor.v = unseen_rows(call.v, place.page, !cursor.any_format);
    return;
  }
  cursor.k = rows_at(call.k, place.page, cursor.kv_head, place.slot);
  cursor.v = rows_at(call.v, place.page, cursor.kv_head, place.slot);
}

/// Stores the addresses of `count` rows, two at a time.
__attribute__((always_inline)) TKERN_FN void list_rows(const KvRows& rows, int64_t count, const Byte** to) {
  using Pair __attribute__((vector_size(2 * sizeof(uintptr_t)))) = uintptr_t;
  const auto first = reinterpret_cast<uintptr_t>(rows.data), stride = static_cast<uintptr_t>(rows.stride);
  Pair pair = {first, first + stride};
  int64_t j = 0;
  for (; j + 8 <= count; j += 8) {
#pragma GCC unroll 4
    for (int i = 0; i < 8; i += 2, pair += 2 * stride)
      __builtin_memcpy(static_cast<void*>(to + j + i), &pair, sizeof(pair));
  }
  for (; j < count; ++j) to[j] = rows.data + j * rows.stride;
}

TKERN_FN void next_tile(const Task& task, KeyCursor& __restrict cursor, KeyTile& __restrict tile) {
  const int64_t end = min_of(cursor.end, round_up(cursor.key + 1, task.plan.tile_keys));
  tile.first = cursor.key;
  tile.kv_head = cursor.kv_head;
  tile.k_scale = fp8_scale_at(task.call.k.fp8_scales, cursor.kv_head);
  tile.v_scale = fp8_scale_at(task.call.v.fp8_scales, cursor.kv_head);
  int64_t count = 0;
  bool any_format = true;
  while (cursor.key < end) {
    if (cursor.run_keys == 0) start_run(task, cursor);
    const KvRows k = cursor.k;
    const KvRows v = cursor.v;
    if (count == 0) tile.position = cursor.position;
    if (cursor.position != tile.position + count) break;
    if (any_format) tile.k_format = k.format, tile.v_format = v.format, any_format = cursor.any_format;
    if (!cursor.any_format && (k.format != tile.k_format || v.format != tile.v_format)) break;
    const int64_t taken = min_of(cursor.run_keys, end - cursor.key);
    list_rows(k, taken, tile.k + count);
    list_rows(v, taken, tile.v + count);
    count += taken;
    cursor.key += taken, cursor.position += taken, cursor.run_keys -= taken;
    if (cursor.run_keys > 0) cursor.k.data += taken * k.stride, cursor.v.data += taken * v.stride;
  }
  tile.count = static_cast<int>(count);
  repeat_last_rows(tile);
}

}  // namespace tkern::detail::cpu
