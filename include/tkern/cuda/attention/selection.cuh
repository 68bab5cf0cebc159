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

TKERN_DEVICE_FN void prefetch_indices(const SelectionRound& round) {
  const Tensor& indices = round.call.key_indices;
  const int64_t offset = threadIdx.x * 128;
  if (offset >= indices.width() * stride_unit(indices.format)) return;
  const auto number = static_cast<uint32_t>(round.first_token + blockIdx.x),
             tokens = static_cast<uint32_t>(round.call.q.extents[2]);
  prefetch_to_l2(indices.row(number / tokens, round.first_head, number % tokens) + offset);
}

/// A block for each token.
template <class Block>
static __global__ void __launch_bounds__(Block::kThreads)
    sort_selected_keys(const __grid_constant__ SelectionRound round) {
  __shared__ uint32_t window[kWindowWords];
  __shared__ int warp_values[kWarpSize];
  prefetch_indices(round);
  await_earlier_kernels();
  select_keys(Block{warp_values}, round, blockIdx.x, window);
}

template <class Pointer>
TKERN_DEVICE_FN Pointer pointer_of_lane(Pointer own, int lane) {
  return reinterpret_cast<Pointer>(__shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(own), lane));
}

/// A warp copies its lanes' rows as if they lay end to end, as those of the copy mostly do.
template <class Unit>
TKERN_DEVICE_FN void copy_rows_as(const Byte* own_from, Byte* own_to, int bytes) {
  constexpr int kInFlight = 9;
  const auto count = static_cast<int>(bytes / sizeof(Unit));
  const int rows_a_step = kWarpSize / count, units_a_step = kWarpSize % count;
  int row = lane_index() / count, at = lane_index() % count;
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    Unit units[kInFlight], *targets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const auto* from = reinterpret_cast<const Unit*>(pointer_of_lane(own_from, row));
      auto* to = reinterpret_cast<Unit*>(pointer_of_lane(own_to, row));
      units[i] = row < kWarpSize && from != nullptr ? from[at] : Unit{};
      targets[i] = row < kWarpSize && to != nullptr ? to + at : nullptr;
      row += rows_a_step, at += units_a_step;
      if (at >= count) ++row, at -= count;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (targets[i] != nullptr) *targets[i] = units[i];
    }
  }
}

/// A warp decodes the rows of the `lanes` into the copy's format.
TKERN_DEVICE_FN void convert_rows(const RowCopy& own, uint32_t lanes, const Tensor& copy) {
  for (; lanes != 0; lanes &= lanes - 1) {
    const int owner = __ffs(static_cast<int>(lanes)) - 1;
    const Byte* from = pointer_of_lane(own.from.data, owner);
    Byte* to = pointer_of_lane(own.to, owner);
    const auto format =
        static_cast<Format>(__shfl_sync(kWholeWarp, static_cast<int>(own.from.format), owner));
    const float fp8_scale = __shfl_sync(kWholeWarp, own.fp8_scale, owner);
    for (int channel = lane_index(); channel < copy.width(); channel += kWarpSize)
      store_float(to, copy.format, channel, value_at(from, format, channel, fp8_scale));
  }
}

/// A thread finds a row.
template <int Threads>
static __global__ void __launch_bounds__(Threads)
    copy_selected_keys(const __grid_constant__ SelectionRound round) {
  const int side_bits = sides_to_copy(round) - 1;
  const bool values = (blockIdx.x & side_bits) != 0;
  const Tensor& copy = values ? round.v : round.k;
  const auto bytes = static_cast<int>(row_bytes(copy.format, copy.width()));
  await_earlier_kernels();
  RowCopy own = row_to_copy(round, values, (blockIdx.x >> side_bits) * Threads + threadIdx.x);
  convert_rows(own, __ballot_sync(kWholeWarp, own.from.format != copy.format), copy);
  if (own.from.format != copy.format) own = {};
  const uint32_t bits = warp_or(static_cast<uint32_t>(reinterpret_cast<uintptr_t>(own.from.data) |
                                                      reinterpret_cast<uintptr_t>(own.to)) |
                                bytes);
  if (bits % 16 == 0) return copy_rows_as<uint4>(own.from.data, own.to, bytes);
  if (bits % 8 == 0) return copy_rows_as<uint2>(own.from.data, own.to, bytes);
  if (bits % 2 == 0) return copy_rows_as<uint16_t>(own.from.data, own.to, bytes);
  copy_rows_as<uint8_t>(own.from.data, own.to, bytes);
}

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const SelectionRound& round, cudaStream_t stream) {
  constexpr int kCopyThreads = 128;
  TKERN_TRY(launch<sort_selected_keys<SortingBlock>>({round.tokens, SortingBlock::kThreads}, stream, round));
  if (!round.copies) return {};
  return launch<copy_selected_keys<kCopyThreads>>(
      {ceil_div(rows_to_copy(round), kCopyThreads) * sides_to_copy(round), kCopyThreads}, stream, round);
}

}  // namespace tkern::detail::gpu
