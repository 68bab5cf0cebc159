// Prefill attention for sm_90a: one warpgroup loads, and gives its registers to the others, which compute.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/consumer.cuh"
#include "tkern/cuda/attention/prefill/hopper/producer.cuh"

namespace tkern::detail::gpu::prefill {

template <class Tiles>
inline constexpr int kHopperThreads = (1 + Tiles::kConsumers) * kWarpgroupSize;

/// For any other target it is empty.
template <Format F, class Tiles>
static __global__ void __launch_bounds__(kHopperThreads<Tiles>, 1)
    hopper_kernel([[maybe_unused]] const __grid_constant__ Problem problem,
                  [[maybe_unused]] const __grid_constant__ TensorMaps maps) {
  if constexpr (kCompilingHopper) {
    auto& shared = block_memory<HopperShared<Tiles>>();
    if (threadIdx.x == 0) shared.init(key_warps(maps));
    if (threadIdx.x == kWarpSize) prefetch_maps(maps);
    clear_unused_queries(problem, shared);
    __syncthreads();
    const int warp = uniform(warp_index());
    if (warp < kWarpgroupWarps) {
      shrink_registers<Tiles::kProducerRegisters>();
      Producer<F, Tiles>(problem, maps, shared, warp).run();
    } else {
      grow_registers<Tiles::kConsumerRegisters>();
      await_earlier_kernels();
      Consumer<F, Tiles>(problem, shared, warp / kWarpgroupWarps - 1).run();
    }
  }
}

template <Format F, int Dim>
TKERN_FN Status launch_hopper(const PrefillPlan& plan, cudaStream_t stream) {
  using Tiles = HopperTiles<Dim>;
  static_assert(sizeof(HopperShared<Tiles>) <= 227 << 10);
  TensorMaps maps{};
  TKERN_TRY(make_tensor_maps(plan.call, Tiles::kRows, Tiles::kKeys, maps));
  Problem problem = make_problem<Tiles>(plan);
  if (maps.queries.box_rows != 0) problem.task_rows = extent_of(maps.queries.box_rows);
  LaunchShape shape{0, kHopperThreads<Tiles>, sizeof(HopperShared<Tiles>)};
  TKERN_TRY(plan_grid(1, plan, stream, problem, shape.blocks));
  return launch<hopper_kernel<F, Tiles>>(shape, stream, problem, maps);
}

}  // namespace tkern::detail::gpu::prefill
