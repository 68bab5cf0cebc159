// Scaled, masked softmax, with the contract of tkern/softmax.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/rows.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/softmax.cuh"
#endif

namespace tkern::cuda {

template <class Scores, class Y>
TKERN_FN Status softmax(const Scores& scores, const Y& y, const SoftmaxOptions& options = {},
                        cudaStream_t stream = nullptr) {
  return detail::seam::softmax(detail::seam::Cuda{stream}, scores, y, options);
}

}  // namespace tkern::cuda
