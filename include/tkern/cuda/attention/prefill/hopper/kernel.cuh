// Prefill attention for sm_90a: one warpgroup loads, and gives its registers to the others, which compute.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/cuda/attention/prefill/hopper/consumer.cuh"
#include "tkern/cuda/attention/prefill/hopper/latent.cuh"
#include "tkern/cuda/attention/prefill/hopper/producer.cuh"

namespace tkern::detail::gpu::prefill {

template <class Tiles>
inline constexpr int kHopperThreads = (1 + Tiles::kConsumers) * kWarpgroupSize;

template <Format F, class Tiles>
using ConsumerOf = std::conditional_t<Tiles::kScorers == 1, LatentConsumer<F, Tiles>, Consumer<F, Tiles>>;

/// For any other target it is empty.
template <Format F, class Tiles>
static __global__ void __launch_bounds__(kHopperThreads<Tiles>, 1)
    hopper_kernel([[maybe_unused]] const __grid_constant__ Problem problem,
                  [[maybe_unused]] const __grid_constant__ TensorMaps maps) {
  if constexpr (kCompilingHopper) {
    auto& shared = block_memory<typename ConsumerOf<F, Tiles>::Shared>();
    if (threadIdx.x == 0) shared.init(gathers_keys(maps));
    if (threadIdx.x == kWarpSize) prefetch_maps(maps);
    clear_unused_queries<Tiles>(problem, shared);
    __syncthreads();
    const int warp = uniform(warp_index());
    if (warp < kWarpgroupWarps) {
      shrink_registers<Tiles::kProducerRegisters>();
      Producer<F, Tiles>(problem, maps, shared, warp).run();
    } else {
      grow_registers<Tiles::kConsumerRegisters>();
      ConsumerOf<F, Tiles>(problem, shared, warp / kWarpgroupWarps - 1).run();
    }
  }
}

template <Format F, class Tiles>
TKERN_FN Status launch_hopper(const PrefillPlan& plan, int round, cudaStream_t stream) {
  constexpr int kSharedBytes = sizeof(typename ConsumerOf<F, Tiles>::Shared);
  static_assert(kSharedBytes <= 227 << 10);
  TensorMaps maps{};
  TKERN_TRY(make_tensor_maps(plan.call, Tiles::kRows, Tiles::kKeys, maps));
  Problem problem =
      make_problem(plan, maps.queries.box_rows != 0 ? maps.queries.box_rows : Tiles::kRows, round);
  LaunchShape shape{0, kHopperThreads<Tiles>, kSharedBytes};
  TKERN_TRY(plan_grid(1, stream, problem, shape.blocks));
  return launch<hopper_kernel<F, Tiles>>(shape, stream, problem, maps);
}

}  // namespace tkern::detail::gpu::prefill
