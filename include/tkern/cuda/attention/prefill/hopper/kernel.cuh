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

template <class Tiles>
using SharedOf = std::conditional_t<Tiles::kScorers == 1, LatentShared<Tiles>, HopperShared<Tiles>>;

/// For any other target it is empty.
template <Format F, class Tiles>
static __global__ void __launch_bounds__(kHopperThreads<Tiles>, 1)
    hopper_kernel([[maybe_unused]] const __grid_constant__ Problem problem,
                  [[maybe_unused]] const __grid_constant__ TensorMaps maps) {
  if constexpr (kCompilingHopper) {
    auto& shared = block_memory<SharedOf<Tiles>>();
    // The latent kernel takes decode itself, and the one in fp8 would spill for this test.
    if (Tiles::kScorers > 1 && !Tiles::kInBytes && is_all_decode(problem)) return keep_stream_order();
    if constexpr (Tiles::kOfStep) prefetch_step_tables(problem.call);
    if (Tiles::kScorers == 1 && threadIdx.x == 2 * kWarpSize) make_rehearsal(problem, shared.tasks[0]);
    if (threadIdx.x == 0) shared.init(problem.gathers_keys);
    if (threadIdx.x == kWarpSize) prefetch_maps(maps);
    clear_unused_queries<Tiles>(problem, shared);
    __syncthreads();
    const int warp = uniform(warp_index());
    if (warp < kWarpgroupWarps) {
      shrink_registers<Tiles::kProducerRegisters>();
      Producer<F, Tiles>(problem, maps, shared, warp).run();
    } else if constexpr (Tiles::kScorers > 1) {
      grow_registers<Tiles::kConsumerRegisters>();
      await_inputs(problem);  // or the next kernel could not start until the first task is found
      Consumer<F, Tiles>(problem, shared, warp / kWarpgroupWarps - 1).run();
    } else if (warp < 2 * kWarpgroupWarps) {
      grow_registers<Tiles::kConsumerRegisters>();
      LatentLeader<F, Tiles>(problem, shared).run();
    } else {
      grow_registers<Tiles::kFollowerRegisters>();
      LatentFollower<F, Tiles>(problem, shared).run();
    }
  }
}

template <Format F, class Tiles>
TKERN_FN Status launch_hopper(const PrefillPlan& plan, int round, cudaStream_t stream) {
  constexpr int kSharedBytes = sizeof(SharedOf<Tiles>);
  static_assert(kSharedBytes <= 227 << 10);
  TensorMaps maps{};
  TKERN_TRY(make_tensor_maps(plan.call, Tiles::kRows, Tiles::kKeys, maps));
  Problem problem =
      make_problem(plan, maps.queries.box_rows != 0 ? maps.queries.box_rows : Tiles::kRows, round);
  problem.gathers_keys = maps.pools[kKeySide].box_rows == 0;
  LaunchShape shape{0, kHopperThreads<Tiles>, kSharedBytes};
  TKERN_TRY(plan_grid(1, stream, problem, shape.blocks));
  return launch<hopper_kernel<F, Tiles>>(shape, stream, problem, maps);
}

}  // namespace tkern::detail::gpu::prefill
