// Decode on tensor cores, for f16 and bf16 queries with head sizes up to 256.
//
// Each warp streams its own tiles through its own ring in shared memory, K and V in turn, so the loop has no
// barrier. There are two loops, which give the same bits: one for any pages, and a short one for regular
// pools.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/any_tiles.cuh"
#include "tkern/cuda/attention/decode/pool_tiles.cuh"
#include "tkern/cuda/attention/decode/results.cuh"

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

template <Format T, int Dim, class Tiles>
static __global__ void __launch_bounds__(kTaskThreads, Dim <= 128 ? 4 : 2)
    decode_on_tensor_cores(const __grid_constant__ DecodePlan plan) {
  using State = typename Tiles::State;
  static_assert(kTaskRows * State::kResultPitch * 4 <= Tiles::kRingBytes,
                "a warp leaves its result in its ring");
  extern __shared__ __align__(128) Byte decode_rings[];
  Byte* ring = decode_rings + uniform_warp_index() * Tiles::kRingBytes;
  for_each_task<kTaskRows, Tiles::kGuesses>(plan, [&](const Task& task, [[maybe_unused]] bool guessed) {
    Tiles tiles{plan, task};
    State state;
    await_earlier_kernels();
    state.load_queries(plan.call, task);
    bool stale = false;
    const auto start = [&] {
      if constexpr (Tiles::kGuesses) {
        if (guessed) stale = (tiles.have_moved() ? 1 : 0) + (has_changed(plan, task) ? 1 : 0) != 0;
      }
      state.sum_queries();
    };
    tiles.stream(ring, start, [&](bool values, int first_key, Format format, const Tile& tile) {
      Tiles::with_stored(format, [&](auto stored) {
        if (values)
          state.template mix<decltype(stored)::value>(tile);
        else
          state.template score<decltype(stored)::value>(tile);
      });
      if (!values) state.absorb(plan, task, first_key, format);
    });
    state.publish(reinterpret_cast<float*>(ring));
    // The vote tells the compiler that the warp stays together.
    if (__any_sync(kWholeWarp, __syncthreads_or(stale ? 1 : 0))) return false;
    combine_warps<Dim, State::kResultPitch, Tiles::kRingBytes>(plan, task,
                                                               reinterpret_cast<const float*>(decode_rings));
    return true;
  });
}

template <Format T, int Dim, class Tiles>
TKERN_FN Status launch_tiles(const DecodePlan& plan, int64_t blocks, cudaStream_t stream) {
  return launch<decode_on_tensor_cores<T, Dim, Tiles>>({blocks, kTaskThreads, kTaskWarps * Tiles::kRingBytes},
                                                       stream, plan);
}

template <Format T, int Dim>
TKERN_FN Status launch_on_tensor_cores(const DecodePlan& plan, int64_t blocks, cudaStream_t stream) {
  constexpr FormatSet kPooled = set_of(T) | (kKvFormats & ~kFloatFormats);
  if (!plan.pooled) return launch_tiles<T, Dim, AnyTiles<T, Dim>>(plan, blocks, stream);
  return with_format<kPooled>(plan.call.k.pool.format, [&](auto stored) {
    return launch_tiles<T, Dim, PoolTiles<T, Dim, decltype(stored)::value>>(plan, blocks, stream);
  });
}

}  // namespace tkern::detail::gpu
