// The kernels that ready a round of a call with key_indices.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/selection_steps.h"
#include "tkern/cuda/device/dispatch.h"
#include "tkern/cuda/device/kv_values.cuh"
#include "tkern/cuda/device/scan.cuh"

namespace tkern::detail::gpu {

/// The Block of sort_named_keys. It has a value for each of its kWarpSize warps.
struct SortingBlock {
  static constexpr int kThreads = kWarpSize * kWarpSize;
  int* warp_values;

  TKERN_DEVICE_FN int thread() { return static_cast<int>(threadIdx.x); }
  TKERN_DEVICE_FN int threads() { return kThreads; }
  TKERN_DEVICE_FN void sync() { __syncthreads(); }
  TKERN_DEVICE_FN void mark(uint32_t& word, uint32_t bits) { atomicOr(&word, bits); }
  TKERN_DEVICE_FN int count_bits(uint32_t word) { return __popc(word); }

  /// Each lane gets the value of the last lane in the warp that has its number.
  [[nodiscard]] __device__ __forceinline__ int exchange(int value) const {
    if (lane_index() == kWarpSize - 1) warp_values[warp_index()] = value;
    __syncthreads();
    value = warp_values[lane_index()];
    __syncthreads();
    return value;
  }

  [[nodiscard]] __device__ __forceinline__ int lowest(int value) const {
    return warp_lowest(exchange(warp_lowest(value)));
  }

  __device__ __forceinline__ int total_before(int value, int& total) const {
    const int in_warp = warp_running_total(value);
    const int of_warp = exchange(in_warp), of_warps = warp_running_total(of_warp);
    total = __shfl_sync(kWholeWarp, of_warps, kWarpSize - 1);
    return __shfl_sync(kWholeWarp, of_warps - of_warp, warp_index()) + in_warp - value;
  }
};

/// A block for each token.
template <class Block>
static __global__ void __launch_bounds__(Block::kThreads)
    sort_selected_keys(const __grid_constant__ SelectionRound round) {
  __shared__ uint32_t window[kWindowWords];
  __shared__ int warp_values[kWarpSize];
  await_earlier_kernels();
  select_keys(Block{warp_values}, round, blockIdx.x, window);
}

template <int Threads>
static __global__ void __launch_bounds__(Threads)
    copy_selected_keys(const __grid_constant__ SelectionRound round) {
  const uint32_t item = blockIdx.x * (Threads / kCopyLanes) + threadIdx.x / kCopyLanes;
  await_earlier_kernels();
  if (item >= keys_to_copy(round)) return;
  copy_key(round, item, static_cast<int>(threadIdx.x % kCopyLanes),
           [](const KvRows& from, int channel, float fp8_scale, Byte* to, Format format) {
             store_float(to, format, channel, value_at(from.data, from.format, channel, fp8_scale));
           });
}

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const SelectionRound& round, cudaStream_t stream) {
  constexpr int kCopyThreads = 256;
  TKERN_TRY(launch<sort_selected_keys<SortingBlock>>({round.tokens, SortingBlock::kThreads}, stream, round));
  if (!round.copies) return {};
  return launch<copy_selected_keys<kCopyThreads>>(
      {ceil_div(keys_to_copy(round), kCopyThreads / kCopyLanes), kCopyThreads}, stream, round);
}

}  // namespace tkern::detail::gpu
