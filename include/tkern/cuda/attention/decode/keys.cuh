// A sequence's keys, numbered in position order whatever the addressing, and where each lies.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/block_lists.cuh"

namespace tkern::detail::gpu {

struct KeySequence : Sequence {
  SortedList list;  ///< With block lists.
};

TKERN_DEVICE_FN KeySequence find_sequence(const DecodePlan& plan, int64_t s) {
  if (plan.lists == nullptr) return {sequence_at(plan.call, s), {}};
  const SortedList list = plan.lists[s];
  return {{0, s, 1, list.keys, 0, nullptr}, list};
}

TKERN_DEVICE_FN int64_t position_of_key(const DecodePlan& plan, const KeySequence& sequence, int key) {
  if (plan.lists == nullptr) return key;
  const SortedBlock& found = block_of_key(sequence.list, key);
  return found.block.first_position + (key - found.first_key);
}

/// A key's row of K or V, and how many keys from it on lie `stride` apart.
struct KeyRun : KvRows {
  int64_t keys;
};

TKERN_DEVICE_FN KeyRun find_key(const DecodePlan& plan, const KeySequence& sequence, bool values, int kv_head,
                                int key) {
  const KvStore& store = values ? plan.call.v : plan.call.k;
  if (plan.lists == nullptr) {
    const KeyPlace place = place_of(plan.call, sequence, key);
    return {rows_at(store, place.page, kv_head, place.slot), store.page_size() - place.slot};
  }
  const SortedBlock& found = block_of_key(sequence.list, key);
  const KvBlock<void>& block = found.block;
  const int64_t slot = key - found.first_key;
  return {compact_rows(values ? block.v : block.k, values ? block.v_format : block.k_format, block.capacity,
                       store.dim(), kv_head, slot),
          block.length - slot};
}

}  // namespace tkern::detail::gpu
