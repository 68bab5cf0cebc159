// Merging partial attention results, with the contract of tkern/merge.h.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/merge.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/merge.cuh"
#endif

namespace tkern::cuda {

/// `parts` is a host array of up to 128 parts, read before this returns.
template <class Out>
TKERN_FN Status merge_attention(const AttentionPart* parts, int64_t count, const Out& out,
                                const AnyView& log_sum_exp = {}, cudaStream_t stream = nullptr) {
  detail::MergeCall call;
  TKERN_TRY(detail::make_merge_call(parts, count, out, log_sum_exp, call));
  return detail::gpu::run<detail::floats_of<Out>>(call, stream);
}

}  // namespace tkern::cuda
