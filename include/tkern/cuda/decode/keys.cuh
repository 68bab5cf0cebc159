// A sequence's keys, numbered in position order whatever the addressing: where each lies and who sees it.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/plan.h"
#include "tkern/cuda/device/numbers.cuh"

namespace tkern::detail::gpu {

struct KeySequence : Sequence {
  SortedList list;  ///< With block lists.
};

TKERN_DEVICE_FN KeySequence find_sequence(const DecodePlan& plan, int64_t s) {
  if (plan.lists == nullptr) return {sequence_at(plan.call, s), {}};
  const SortedList list = plan.lists[s];
  return {{0, s, 1, list.keys, 0, nullptr}, list};
}

/// The last of the list's blocks for which `reached` holds, or the first. The list must not be empty.
template <class Predicate>
TKERN_DEVICE_FN const SortedBlock& search_blocks(const SortedList& list, const Predicate& reached) {
  int low = 0;
  for (int high = list.count - 1; low < high;) {
    const int middle = (low + high + 1) / 2;
    if (reached(list.blocks[middle]))
      low = middle;
    else
      high = middle - 1;
  }
  return list.blocks[low];
}

TKERN_DEVICE_FN const SortedBlock& block_of_key(const SortedList& list, int key) {
  return search_blocks(list, [&](const SortedBlock& entry) { return entry.first_key <= key; });
}

TKERN_DEVICE_FN int keys_before(const SortedList& list, int64_t position) {
  if (list.keys == 0) return 0;
  const SortedBlock& found =
      search_blocks(list, [&](const SortedBlock& entry) { return entry.block.first_position <= position; });
  return static_cast<int>(found.first_key +
                          clamp_to(position - found.block.first_position, 0, found.block.length));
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

/// A query's position and the keys [begin, end) that it sees before its mask.
struct Sight {
  int64_t position;
  int begin, end;
};

TKERN_DEVICE_FN Sight sight_of(const DecodePlan& plan, const KeySequence& sequence, int query) {
  const int64_t position = query_position(plan.call, sequence, query);
  const KeyRange range =
      visible_keys(plan.call.visibility, position, plan.lists == nullptr ? sequence.keys : kMaxSpan);
  if (plan.lists == nullptr) return {position, static_cast<int>(range.begin), static_cast<int>(range.end)};
  return {position, keys_before(sequence.list, range.begin), keys_before(sequence.list, range.end)};
}

/// One query token of one head.
struct Row : Sight {
  const Byte* mask;
  int token, head;
};

TKERN_DEVICE_FN Row find_row(const DecodePlan& plan, const KeySequence& sequence, int query, int head) {
  const int token = static_cast<int>(sequence.first_token) + query;
  return {sight_of(plan, sequence, query), plan.call.mask.row(sequence.batch, head, token), token, head};
}

TKERN_DEVICE_FN bool modifies_scores(const AttentionCall& call) {
  return call.softcap != 0.0F || call.alibi_slopes.present() || call.mask.present();
}

/// From a scaled score to a logit: -inf if the row does not see the key, whatever the score.
TKERN_DEVICE_FN float logit_of(const DecodePlan& plan, const KeySequence& sequence, const Row& row, int key,
                               float score) {
  const AttentionCall& call = plan.call;
  if (key < row.begin || key >= row.end) return -kInfinity;
  if (call.softcap != 0.0F) score = call.softcap * tanhf(score / call.softcap);
  if (call.alibi_slopes.present()) {
    const auto distance = static_cast<float>(row.position - position_of_key(plan, sequence, key));
    score -= load_float(call.alibi_slopes.data, call.alibi_slopes.format, row.head) * fabsf(distance);
  }
  if (!call.mask.present()) return score;
  if (call.mask.format == Format::boolean) return row.mask[key] != 0 ? score : -kInfinity;
  const float bias = load_float(row.mask, call.mask.format, key);
  return bias == -kInfinity ? bias : score + bias;
}

/// For a block of `Threads` threads: the sum of their values, in all of them.
template <int Threads>
TKERN_DEVICE_FN int64_t block_total(int64_t value) {
  __shared__ int64_t totals[Threads / kWarpSize];
  for (int bit = 1; bit < kWarpSize; bit *= 2) value += __shfl_xor_sync(kWholeWarp, value, bit);
  __syncthreads();
  if (lane_index() == 0) totals[warp_index()] = value;
  __syncthreads();
  int64_t total = 0;
  for (const int64_t part : totals) total += part;
  return total;
}

/// Puts each token's blocks in position order, by ranking them. Neighbors with one list share the result.
template <int Threads>
static __global__ void __launch_bounds__(Threads) sort_block_lists(const __grid_constant__ DecodePlan plan) {
  await_earlier_kernels();
  const auto* lists = reinterpret_cast<const BlockList<void>*>(plan.call.block_lists);
  const auto leads = [&](int64_t t) {
    return t == 0 || lists[t].blocks != lists[t - 1].blocks || lists[t].count != lists[t - 1].count;
  };
  const int64_t token = blockIdx.x;
  const BlockList<void> list = lists[token];
  int64_t end = 0, filled = 0, keys = 0;
  for (int64_t t = threadIdx.x; t <= token; t += Threads) end += leads(t) ? lists[t].count : 0;
  for (int64_t b = threadIdx.x; b < list.count; b += Threads) {
    filled += list.blocks[b].length > 0 ? 1 : 0;
    keys += list.blocks[b].length;
  }
  end = block_total<Threads>(end), filled = block_total<Threads>(filled), keys = block_total<Threads>(keys);
  SortedBlock* sorted = plan.blocks + (end - list.count);
  const bool fits = list.count == 0 || end <= plan.block_capacity;
  if (threadIdx.x == 0)
    plan.lists[token] = fits ? SortedList{sorted, static_cast<int>(filled), static_cast<int>(keys)}
                             : SortedList{nullptr, -1, 0};
  if (!fits || !leads(token)) return;
  for (int64_t b = threadIdx.x; b < list.count; b += Threads) {
    const KvBlock<void> block = list.blocks[b];
    if (block.length == 0) continue;
    int64_t rank = 0, first_key = 0;
    for (int64_t other = 0; other < list.count; ++other) {
      const int64_t length = list.blocks[other].length;
      if (length > 0 && list.blocks[other].first_position < block.first_position) ++rank, first_key += length;
    }
    sorted[rank] = {block, first_key};
  }
}

}  // namespace tkern::detail::gpu
