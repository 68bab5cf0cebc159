// Putting block lists in position order, and searching them.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/block_index.h"
#include "tkern/cuda/device/scan.cuh"
#include "tkern/spec/attention.h"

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

TKERN_DEVICE_FN int64_t position_in_list(const SortedList& list, int key) {
  const SortedBlock& found = block_of_key(list, key);
  return found.block.first_position + (key - found.first_key);
}

/// A key's row of K or V, and how many keys from it on lie `stride` apart. A freed page has no data.
struct KeyRun : KvRows {
  int64_t keys;
};

TKERN_DEVICE_FN KeyRun find_in_list(const SortedList& list, bool values, int64_t dim, int kv_head, int key) {
  const SortedBlock& found = block_of_key(list, key);
  const KvBlock<void>& block = found.block;
  const int64_t slot = key - found.first_key;
  return {compact_rows(values ? block.v : block.k, values ? block.v_format : block.k_format, block.capacity,
                       dim, kv_head, slot),
          block.length - slot};
}

inline constexpr int kIndexingThreads = 1024;

/// Finds the runs, and gives each its place among the sorted blocks.
template <int Threads>
static __global__ void __launch_bounds__(Threads)
    find_runs(const BlockList<void>* lists, int tokens, const __grid_constant__ BlockIndex index) {
  const auto leads = [&](int t) {
    return t == 0 || lists[t].blocks != lists[t - 1].blocks || lists[t].count != lists[t - 1].count;
  };
  await_earlier_kernels();
  write_starts(index.runs_before, tokens, [&](int t) { return leads(t) ? 1 : 0; });
  const int runs = index.runs_before[tokens];
  if (threadIdx.x == 0) index.run_starts[runs] = tokens;
  for (auto t = static_cast<int>(threadIdx.x); t < tokens; t += Threads) {
    if (leads(t)) index.run_starts[index.runs_before[t]] = t;
  }
  __syncthreads();
  write_starts(index.blocks_before, runs, [&](int run) { return lists[index.run_starts[run]].count; });
}

/// A block puts one run's list in position order, by ranking its entries.
template <int Threads>
static __global__ void __launch_bounds__(Threads)
    sort_block_lists(const BlockList<void>* lists, int tokens, const __grid_constant__ BlockIndex index) {
  __shared__ int filled, keys;
  await_earlier_kernels();
  for (auto run = static_cast<int>(blockIdx.x); run < index.runs_before[tokens];
       run += static_cast<int>(gridDim.x)) {
    const int first_token = index.run_starts[run], run_tokens = index.run_starts[run + 1] - first_token;
    const BlockList<void> list = lists[first_token];
    const bool fits = list.count == 0 || index.blocks_before[run + 1] <= index.capacity;
    SortedBlock* sorted = index.blocks + index.blocks_before[run];
    if (threadIdx.x == 0) filled = keys = 0;
    __syncthreads();
    for (int64_t b = threadIdx.x; fits && b < list.count; b += Threads) {
      const KvBlock<void> block = list.blocks[b];
      if (block.length == 0) continue;
      int64_t rank = 0, first_key = 0;
      for (int64_t other = 0; other < list.count; ++other) {
        const int64_t length = list.blocks[other].length;
        if (length > 0 && list.blocks[other].first_position < block.first_position)
          ++rank, first_key += length;
      }
      sorted[rank] = {block, first_key};
      atomicAdd(&filled, 1), atomicAdd(&keys, static_cast<int>(block.length));
    }
    __syncthreads();
    for (auto t = static_cast<int>(threadIdx.x); t < run_tokens; t += Threads)
      index.lists[first_token + t] =
          fits ? SortedList{sorted, filled, keys, run_tokens} : SortedList{nullptr, -1, 0, 0};
    __syncthreads();
  }
}

template <int Threads = kIndexingThreads>
TKERN_FN Status launch_block_index(const AttentionCall& call, const BlockIndex& index, int multiprocessors,
                                   cudaStream_t stream) {
  const auto* lists = reinterpret_cast<const BlockList<void>*>(call.block_lists);
  const auto tokens = static_cast<int>(call.sequences);
  TKERN_TRY(launch<find_runs<Threads>>({1, Threads}, stream, lists, tokens, index));
  return launch<sort_block_lists<Threads / 2>>({min_of(tokens, 4 * multiprocessors), Threads / 2}, stream,
                                               lists, tokens, index);
}

}  // namespace tkern::detail::gpu
