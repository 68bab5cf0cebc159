// Merging partial attention results, with the contract of tkern/merge.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/parts.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/merge.cuh"
#endif

namespace tkern::cuda {

/// `parts` is a host array of up to 128 parts, read before this returns.
template <class Out, class LogSumExp = AnyView>
TKERN_FN Status merge_attention(const AttentionPart* parts, int64_t count, const Out& out,
                                const LogSumExp& log_sum_exp = {}, cudaStream_t stream = nullptr) {
  return detail::seam::merge_attention(detail::seam::Cuda{stream}, parts, count, out, log_sum_exp);
}

}  // namespace tkern::cuda
