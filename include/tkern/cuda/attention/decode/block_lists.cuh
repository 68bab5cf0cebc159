// Putting block lists in position order, and searching them.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/plan.h"
#include "tkern/cuda/device/numbers.cuh"

namespace tkern::detail::gpu {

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
