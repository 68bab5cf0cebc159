// Launches the decode kernels that a plan names.
#pragma once

#include "tkern/cuda/attention/decode/page_mass.cuh"
#include "tkern/cuda/attention/decode/plain.cuh"
#include "tkern/cuda/attention/decode/tensor_core.cuh"
#include "tkern/cuda/attention/decode/wide.cuh"
#include "tkern/cuda/device/dispatch.h"

namespace tkern::detail::gpu {

template <FormatSet Queries, Format T>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const DecodeTasks<T>& tasks, cudaStream_t stream) {
  const DecodePlan& plan = tasks.plan;
  if (plan.kernel == DecodeKernel::wide) return launch_wide<T>(plan, stream);
  if (plan.dim == 64) return launch_on_tensor_cores<T, 64>(plan, stream);
  if (plan.dim == 128) return launch_on_tensor_cores<T, 128>(plan, stream);
  return launch_on_tensor_cores<T, 256>(plan, stream);
}

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const DecodeSetup& setup, cudaStream_t stream) {
  constexpr int kCountingThreads = 256;
  const DecodePlan& plan = setup.plan;
  if (plan.index.lists != nullptr)
    TKERN_TRY(launch_block_index(plan.call, plan.index, plan.multiprocessors, stream));
  if (plan.call.page_mass.present()) TKERN_TRY(launch_page_mass<kTaskWarps>(plan, stream));
  if (plan.queue.starts == nullptr) return {};
  return launch<count_tasks<kCountingThreads>>({1, kCountingThreads}, stream, plan);
}

/// Computes the sequences that the plan does not leave to the prefill kernel, up to their parts if they are
/// split.
template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const DecodePlan& plan, cudaStream_t stream) {
  const AttentionCall& call = plan.call;
  if (plan.kernel == DecodeKernel::none) return {};
  return with_format<Queries>(call.q.format, [&](auto format) {
    constexpr Format kFormat = decltype(format)::value;
    if constexpr (kFormat != Format::f32) {
      if (plan.kernel != DecodeKernel::plain) return run<Queries>(DecodeTasks<kFormat>{plan}, stream);
    }
    return launch_tasks<attend_plainly<kTaskThreads>>(plan, kTaskThreads, plain_shared_bytes(call), stream);
  });
}

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const DecodeMerge& merge, cudaStream_t stream) {
  const DecodePlan& plan = merge.plan;
  if (plan.kernel == DecodeKernel::none || plan.queue.starts != nullptr || plan.parts.max_splits == 1)
    return {};
  return launch_merge_splits<DecodeSplitter>(plan, plan.usual_queries * plan.call.sequences, true, stream);
}

}  // namespace tkern::detail::gpu
