// Running totals over a warp and over a block, and searching them.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/numbers.cuh"

namespace tkern::detail::gpu {

/// The sum of the values up to and including this lane's.
template <class Number>
TKERN_DEVICE_FN Number warp_running_total(Number value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Number before = __shfl_up_sync(kWholeWarp, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
}

/// For a whole block: sets starts[i] to the sum of `count_of` below i, for i from 0 to `size` inclusive.
template <class Number, class CountOf>
TKERN_DEVICE_FN void write_starts(Number* starts, int size, const CountOf& count_of) {
  __shared__ Number warp_totals[kWarpSize];
  const auto threads = static_cast<int>(blockDim.x);
  Number earlier = 0;
  if (threadIdx.x == 0) starts[0] = 0;
  for (int first = 0; first < size; first += threads) {
    const int i = first + static_cast<int>(threadIdx.x);
    const Number own = warp_running_total<Number>(i < size ? count_of(i) : 0);
    if (lane_index() == kWarpSize - 1) warp_totals[warp_index()] = own;
    __syncthreads();
    const Number total = lane_index() * kWarpSize < threads ? warp_totals[lane_index()] : 0;
    const Number running = warp_running_total(total);
    const Number before = __shfl_sync(kWholeWarp, running - total, warp_index());
    if (i < size) starts[i + 1] = earlier + before + own;
    earlier += __shfl_sync(kWholeWarp, running, kWarpSize - 1);
    __syncthreads();
  }
}

/// For a whole warp: the last i in [0, size] with starts[i] <= number. That is `size` past the total.
template <class Number>
TKERN_DEVICE_FN int find_start(const Number* starts, int size, Number number) {
  int low = 0;
  for (int span = size + 1; span > 1;) {
    const int step = ceil_div(span, kWarpSize);
    const int own = low + lane_index() * step;
    low += (__popc(__ballot_sync(kWholeWarp, own <= size && starts[min(own, size)] <= number)) - 1) * step;
    span = step;
  }
  return low;
}

}  // namespace tkern::detail::gpu
