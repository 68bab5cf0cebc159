// Attention over key_indices. Each query is planned as a sequence of its own, whose keys are those that it
// names, in ascending order and numbered from 0. The thread that takes a task first finds them.
#pragma once

#include <cstdint>
#include <cstring>

#include "tkern/cpu/attention/tiles.h"

namespace tkern::detail::cpu {

/// A radix sort of keys in `range`, since comparing would cost as much as attending. `keys` and `spare` may
/// trade places.
TKERN_FN void sort_keys(int64_t count, KeyRange range, int64_t*& keys, int64_t*& spare) {
  constexpr int kMostDigitBits = 10;
  const auto bits_of = [](int64_t number) { return 64 - __builtin_clzll(static_cast<uint64_t>(number) | 1); };
  const int bits = bits_of(range.end - 1 - range.begin);
  const int digit_bits = ceil_div(bits, ceil_div(bits, clamp_to(bits_of(count), 4, kMostDigitBits)));
  const int64_t digits = int64_t{1} << digit_bits;
  uint32_t starts[1 << kMostDigitBits];
  for (int shift = 0; shift < bits; shift += digit_bits) {
    int64_t *from = keys, *to = spare;
    const auto digit_at = [=](int64_t i) { return (from[i] - range.begin) >> shift & (digits - 1); };
    memset(starts, 0, static_cast<size_t>(digits) * sizeof(*starts));
    for (int64_t i = 0; i < count; ++i) ++starts[digit_at(i)];
    uint32_t total = 0;
    for (int64_t digit = 0; digit < digits; ++digit)
      total += starts[digit], starts[digit] = total - starts[digit];
    for (int64_t i = 0; i < count; ++i) to[starts[digit_at(i)]++] = from[i];
    keys = to, spare = from;
  }
}

TKERN_FN bool serves(const Selection& selection, const Task& task) {
  return selection.plan == &task.plan &&
         (!heads_name_own_keys(task.call) || selection.kv_head == task.first_head);
}

/// Finds a task's keys and where they lie, unless the thread's last task had the same.
TKERN_FN void select_keys(const Task& task, Selection& selection) {
  if (serves(selection, task)) return;
  const AttentionCall& call = task.call;
  const Sequence sequence = sequence_at(call, task.plan.owner);
  const NamedKeys named = named_keys(call, sequence, task.plan.sequence.first_token, task.first_head);
  int64_t* keys = selection.keys;
  int64_t count = 0, last = -1;
  bool ascends = true;
  for (int64_t entry = 0, width = call.key_indices.width(); entry < width; ++entry) {
    const int64_t key = named.at(entry);
    if (key < 0) continue;
    ascends &= key >= last;
    keys[count++] = last = key;
  }
  if (!ascends) sort_keys(count, named.sight, keys, selection.pages);
  int64_t *pages = selection.pages, *slots = selection.slots;
  int64_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (distinct > 0 && keys[i] == keys[distinct - 1]) continue;
    const KeyPlace place = place_of(call, sequence, keys[i]);
    keys[distinct] = keys[i], pages[distinct] = place.page, slots[distinct] = place.slot;
    ++distinct;
  }
  selection = {keys, pages, slots, distinct, named.position, &task.plan, task.first_head};
}

/// Gives rows from describe_rows all the selected keys.
TKERN_FN void apply_selection(const Selection& selection, QueryRow* rows, int count) {
  for (int r = 0; r < count; ++r) {
    rows[r].keys = {0, selection.count};
    rows[r].plain_end = selection.count;
    rows[r].position = selection.position;
    rows[r].tree = {kOpenSide, nullptr};
  }
}

/// Fills a tile's rows of K or V up to a change of format, and returns how many that is. A freed page, whose
/// keys the mask hides, reads as zeros.
TKERN_FN int find_selected_rows(const KvStore& store, const Selection& selection, const KeyTile& tile,
                                const Byte** rows, Format& format) {
  const int64_t *pages = selection.pages + tile.first, *slots = selection.slots + tile.first;
  const int count = tile.count;
  format = store.pool.format;
  if (store.list == nullptr) {
    const Byte* head = store.pool.row(0, tile.kv_head, 0);
    const int64_t page_stride = store.pool.strides[0], slot_stride = store.pool.strides[2];
    for (int j = 0; j < count; ++j)
      rows[j] = pages[j] < 0 ? zero_row() : head + pages[j] * page_stride + slots[j] * slot_stride;
    return count;
  }
  bool any_format = true;
  for (int j = 0; j < count; ++j) {
    rows[j] = zero_row();
    if (pages[j] < 0) continue;
    const KvRows found = rows_at(store, pages[j], tile.kv_head, slots[j]);
    if (!any_format && found.format != format) return j;
    rows[j] = found.data, format = found.format, any_format = false;
  }
  return count;
}

/// next_tile for a task with a selection.
TKERN_FN void next_selected_tile(const Task& task, KeyCursor& cursor, KeyTile& tile) {
  const AttentionCall& call = task.call;
  const Selection& selection = *task.selection;
  const int64_t end =
      min_of(min_of(cursor.end, selection.count), round_up(cursor.key + 1, task.plan.tile_keys));
  tile.first = tile.position = cursor.key;
  tile.kv_head = cursor.kv_head;
  tile.count = static_cast<int>(max_of(end - cursor.key, 0));
  if (tile.count == 0) return;
  tile.k_scale = fp8_scale_at(call.k.fp8_scales, cursor.kv_head);
  tile.v_scale = fp8_scale_at(call.v.fp8_scales, cursor.kv_head);
  tile.count = find_selected_rows(call.k, selection, tile, tile.k, tile.k_format);
  tile.count = find_selected_rows(call.v, selection, tile, tile.v, tile.v_format);
  cursor.key += tile.count;
  repeat_last_rows(tile);
}

/// Sets bias[row][kTileKeys] for a tile of selected keys, up to a multiple of 16. Returns whether a row sees
/// any.
TKERN_FN bool find_selected_biases(const Task& task, const QueryRow* rows, int count, const KeyTile& tile,
                                   float* bias) {
  const int64_t* keys = task.selection->keys + tile.first;
  bool seen = false;
  for (int r = 0; r < count; ++r, bias += kTileKeys) {
    const QueryRow& row = rows[r];
    if (r > 0 && !task.call.alibi_slopes.present() && row.mask == rows[r - 1].mask) {
      memcpy(bias, bias - kTileKeys, kTileKeys * sizeof(float));
      continue;
    }
    for (int j = 0; j < round_up(tile.count, 16); ++j) {
      bias[j] = j < tile.count ? bias_of_named_key(task.call, row.mask, row.slope, row.position, keys[j])
                               : -kInfinity;
      seen |= bias[j] != -kInfinity;
    }
  }
  return seen;
}

/// The pages whose first selected key lies in a tile.
TKERN_FN int64_t count_selected_pages(const Task& task, const KeyTile& tile) {
  const int64_t* keys = task.selection->keys;
  int64_t pages = 0;
  for (int64_t i = tile.first; i < tile.first + tile.count; ++i)
    pages += i == 0 || page_of(task, keys[i]) != page_of(task, keys[i - 1]) ? 1 : 0;
  return pages;
}

}  // namespace tkern::detail::cpu
