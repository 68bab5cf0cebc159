// A sequence's keys, numbered in position order whatever the addressing, and where each lies.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/block_lists.cuh"
#include "tkern/cuda/attention/decode/plan.h"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu {

struct KeySequence : Sequence {
  SortedList list;  ///< With block lists.
};

TKERN_DEVICE_FN KeySequence find_sequence(const DecodePlan& plan, int64_t s) {
  if (plan.index.lists == nullptr) return {sequence_at(plan.call, s), {}};
  const SortedList list = plan.index.lists[s];
  return {{0, s, 1, list.keys, 0, nullptr}, list};
}

TKERN_DEVICE_FN int64_t position_of_key(const DecodePlan& plan, const KeySequence& sequence, int key) {
  return plan.index.lists == nullptr ? key : position_in_list(sequence.list, key);
}

TKERN_DEVICE_FN KeyRun find_key(const DecodePlan& plan, const KeySequence& sequence, bool values, int kv_head,
                                int key) {
  const KvStore& store = values ? plan.call.v : plan.call.k;
  if (plan.index.lists == nullptr) {
    const KeyPlace place = place_of(plan.call, sequence, key);
    if (!is_page_of(store, place.page)) return {{nullptr, 0, Format::f32}, 0};
    return {rows_at(store, place.page, kv_head, place.slot), store.page_size() - place.slot};
  }
  return find_in_list(sequence.list, values, store.dim(), kv_head, key);
}

}  // namespace tkern::detail::gpu
