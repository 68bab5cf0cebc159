// Launches the decode kernels that a plan names.
#pragma once

#include "tkern/cuda/attention/decode/page_mass.cuh"
#include "tkern/cuda/attention/decode/plain.cuh"
#include "tkern/cuda/attention/decode/tensor_core.cuh"
#include "tkern/cuda/attention/decode/wide.cuh"
#include "tkern/cuda/device/dispatch.h"

namespace tkern::detail::gpu {

template <Format T>
TKERN_FN Status launch_tasks(const DecodePlan& plan, cudaStream_t stream) {
  const AttentionCall& call = plan.call;
  const int64_t blocks = call.sequences * plan.kv_heads * plan.task_lanes;
  if constexpr (T != Format::f32) {
    if (plan.kernel == DecodeKernel::wide) return launch_wide<T>(plan, blocks, stream);
    if (plan.dim == 64) return launch_on_tensor_cores<T, 64>(plan, blocks, stream);
    if (plan.dim == 128) return launch_on_tensor_cores<T, 128>(plan, blocks, stream);
    if (plan.dim == 256) return launch_on_tensor_cores<T, 256>(plan, blocks, stream);
  }
  return launch<attend_plainly<kTaskThreads>>({blocks, kTaskThreads, plain_shared_bytes(call)}, stream, plan);
}

/// Computes the sequences that the plan does not leave to the prefill kernel, and every row's page mass.
template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const DecodePlan& plan, cudaStream_t stream) {
  const AttentionCall& call = plan.call;
  if (plan.lists != nullptr)
    TKERN_TRY(launch<sort_block_lists<kTaskThreads>>({call.sequences, kTaskThreads}, stream, plan));
  if (call.page_mass.present()) TKERN_TRY(launch_page_mass<kTaskWarps>(plan, stream));
  if (plan.kernel == DecodeKernel::none) return {};
  TKERN_TRY(with_format<Queries>(
      call.q.format, [&](auto format) { return launch_tasks<decltype(format)::value>(plan, stream); }));
  return plan.max_splits == 1 ? Status{} : launch_merge_splits(plan, stream);
}

}  // namespace tkern::detail::gpu
