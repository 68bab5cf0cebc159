// The tasks of a large call: counted once, drawn by resident blocks, and merged by whichever block finishes
// last. No block idles however the lengths are skewed, and the merge runs beside the other blocks' loads.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/splits.cuh"
#include "tkern/cuda/device/scan.cuh"

namespace tkern::detail::gpu {

template <int Threads>
static __global__ void __launch_bounds__(Threads) count_tasks(const __grid_constant__ DecodePlan plan) {
  await_earlier_kernels();
  const auto sequences = static_cast<int>(plan.call.sequences);
  if (threadIdx.x == 0) *plan.queue.drawn = 0;
  for (auto i = static_cast<int>(threadIdx.x); i < sequences * plan.kv_heads; i += Threads)
    plan.queue.finished[i] = 0;
  write_starts(plan.queue.starts, sequences, [&](int s) {
    const KeySequence sequence = find_sequence(plan, s);
    return ceil_div(decoded_rows(plan, sequence), plan.task_rows) * splits_of(plan, sequence).count;
  });
}

/// Task `index` of a sequence and KV head.
struct TaskName {
  int s, kv_head, index;
};

/// For a whole warp. A block's first task is dealt. When none is left, `s` is past the last sequence.
TKERN_DEVICE_FN TaskName draw_task(const DecodePlan& plan, bool first) {
  uint32_t number = blockIdx.x;
  if (!first && lane_index() == 0) number = gridDim.x + atomicAdd(plan.queue.drawn, 1U);
  number = __shfl_sync(kWholeWarp, number, 0);
  const int kv_head = plan.by_kv_heads.split(number);
  const int s = find_start(plan.queue.starts, static_cast<int>(plan.call.sequences), number);
  return {s, kv_head, static_cast<int>(number - plan.queue.starts[s])};
}

/// For a whole block that has stored its parts of one of a KV head's `tasks` tasks. It is out of line so that
/// all the kernels share it.
[[maybe_unused]] __device__ __noinline__ static void merge_if_last(const DecodePlan& plan, int s, int kv_head,
                                                                   int splits, int tasks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last =
        atomicAdd(plan.queue.finished + s * plan.kv_heads + kv_head, 1U) + 1 == static_cast<uint32_t>(tasks);
    __threadfence();
  }
  if (__syncthreads_or(last ? 1 : 0) == 0) return;
  const SplitSequence split = split_sequence(find_sequence(plan, s), s, splits);
  const int items = split.queries * plan.group * Merger<8>::items_per_row(plan.parts);
  for (int item = warp_index(); item < items; item += static_cast<int>(blockDim.x) / kWarpSize)
    Merger<8>::merge(plan.call, plan.parts, split, kv_head * plan.group, plan.group, item);
}

/// Launches one of the kernels that run tasks.
template <auto Kernel>
TKERN_FN Status launch_tasks(const DecodePlan& plan, int threads, int shared_bytes, cudaStream_t stream) {
  LaunchShape shape{plan.call.sequences * plan.kv_heads * plan.task_lanes, threads, shared_bytes};
  if (plan.queue.starts != nullptr) {
    int resident = 0;
    TKERN_TRY(count_resident_blocks<Kernel>(shape, resident));
    shape.blocks = int64_t{resident} * plan.multiprocessors;
  }
  return launch<Kernel>(shape, stream, plan);
}

}  // namespace tkern::detail::gpu
