// Decode on tensor cores, for f16 and bf16 queries with head sizes up to 256.
//
// Each warp streams its own tiles through its own ring in shared memory, K and V in turn, so the loop has no
// barrier. The loops of TileLoop differ only in how the tiles get there.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/any_tiles.cuh"
#include "tkern/cuda/attention/decode/pool_tiles.cuh"
#include "tkern/cuda/attention/decode/results.cuh"
#include "tkern/cuda/attention/decode/scattered_tiles.cuh"

namespace tkern::detail::gpu {

/// Adds up the warps' results in their order, a row to a warp.
template <int Dim, int Pitch, int RingBytes>
TKERN_DEVICE_FN void combine_warps(const DecodePlan& plan, const Task& task, const float* results) {
  constexpr int kWarpFloats = RingBytes / 4;
  for (int r = uniform_warp_index(); r < task.row_count; r += kTaskWarps) {
    const float* row = results + r * Pitch;
    const Tally part = *reinterpret_cast<const Tally*>(row + lane_index() % kTaskWarps * kWarpFloats + Dim);
    const float peak = warp_max<1, kTaskWarps>(part.peak);
    const float weight = weight_of(part.peak, peak);
    const RowTarget target =
        target_of(plan, task, r, {peak, warp_sum<1, kTaskWarps>(__fmul_rn(part.sum, weight))});
    float sums[Dim / kWarpSize] = {};
#pragma unroll
    for (int warp = 0; warp < kTaskWarps; ++warp) {
      const float factor = __shfl_sync(kWholeWarp, weight, warp);
#pragma unroll
      for (int i = 0; i < Dim / kWarpSize; ++i)
        sums[i] = fmaf(row[warp * kWarpFloats + i * kWarpSize + lane_index()], factor, sums[i]);
    }
    const int channels = static_cast<int>(plan.call.value_dim()) - lane_index();
#pragma unroll
    for (int i = 0; i < Dim / kWarpSize; ++i) {
      if (i * kWarpSize < channels) target.store(i * kWarpSize + lane_index(), sums[i]);
    }
  }
}

/// A second block of rows shares the first one's tiles, and takes the registers of a quarter of the warps.
template <Format T, int Dim, class Tiles, int Rows>
static __global__ void __launch_bounds__(kTaskThreads, Dim > 128          ? 2
                                                       : Rows > kTaskRows ? 3
                                                                          : 4)
    decode_on_tensor_cores(const __grid_constant__ DecodePlan plan) {
  using State = typename Tiles::State;
  static_assert(Rows * State::kResultPitch * 4 <= Tiles::kRingBytes, "a warp leaves its result in its ring");
  extern __shared__ __align__(128) Byte decode_rings[];
  Byte* ring = decode_rings + uniform_warp_index() * Tiles::kRingBytes;
  for_each_task<Rows, Tiles::kGuesses>(plan, [&](const Task& task, [[maybe_unused]] bool guessed) {
    Tiles tiles{plan, task};
    State states[Rows / kTaskRows];
    const auto for_each_block = [&](const auto& body) {
#pragma unroll
      for (int b = 0; b < Rows / kTaskRows; ++b) body(states[b], b * kTaskRows);
    };
    await_inputs(plan);
    for_each_block([&](State& state, int first_row) { state.load_queries(plan.call, task, first_row); });
    bool stale = false;
    const auto start = [&] {
      if constexpr (Tiles::kGuesses) {
        if (guessed) stale = (tiles.have_moved() ? 1 : 0) + (has_changed(plan, task) ? 1 : 0) != 0;
      }
      for_each_block([](State& state, int) { state.sum_queries(); });
    };
    tiles.stream(ring, start, [&](bool values, int first_key, Format format, const Tile& tile) {
      Tiles::with_stored(format, [&](auto stored) {
        if (values)
          for_each_block([&](State& state, int) { state.template mix<decltype(stored)::value>(tile); });
        else
          for_each_block([&](State& state, int) { state.template score<decltype(stored)::value>(tile); });
      });
      if (!values) for_each_block([&](State& state, int) { state.absorb(plan, task, first_key, format); });
    });
    for_each_block([&](State& state, int first_row) {
      state.publish(reinterpret_cast<float*>(ring) + first_row * State::kResultPitch);
    });
    // The vote tells the compiler that the warp stays together.
    if (__any_sync(kWholeWarp, __syncthreads_or(stale ? 1 : 0))) return false;
    combine_warps<Dim, State::kResultPitch, Tiles::kRingBytes>(plan, task,
                                                               reinterpret_cast<const float*>(decode_rings));
    return true;
  });
}

template <Format T, int Dim, class Tiles, int Rows = kTaskRows>
TKERN_FN Status launch_tiles(const DecodePlan& plan, cudaStream_t stream) {
  return launch_tasks<decode_on_tensor_cores<T, Dim, Tiles, Rows>>(plan, kTaskThreads,
                                                                   kTaskWarps * Tiles::kRingBytes, stream);
}

template <Format T, int Dim>
TKERN_FN Status launch_on_tensor_cores(const DecodePlan& plan, cudaStream_t stream) {
  constexpr FormatSet kPooled = set_of(T) | (kKvFormats & ~kFloatFormats);
  if (plan.loop == TileLoop::any) return launch_tiles<T, Dim, AnyTiles<T, Dim>>(plan, stream);
  if (plan.loop == TileLoop::scattered) return launch_tiles<T, Dim, ScatteredTiles<T, Dim>>(plan, stream);
  if constexpr (Dim <= 128) {
    if (plan.task_rows == kWideTaskRows)
      return launch_tiles<T, Dim, PoolTiles<T, Dim, T>, kWideTaskRows>(plan, stream);
  }
  return with_format<kPooled>(plan.call.k.pool.format, [&](auto stored) {
    return launch_tiles<T, Dim, PoolTiles<T, Dim, decltype(stored)::value>>(plan, stream);
  });
}

}  // namespace tkern::detail::gpu
