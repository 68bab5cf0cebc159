// Scaled, masked softmax, with the contract of tkern/softmax.h.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/softmax.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/softmax.cuh"
#endif

namespace tkern::cuda {

template <class Scores, class Y>
TKERN_FN Status softmax(const Scores& scores, const Y& y, const SoftmaxOptions& options = {},
                        cudaStream_t stream = nullptr) {
  detail::SoftmaxCall call;
  TKERN_TRY(detail::make_softmax_call(scores, y, options, call));
  return detail::gpu::run<detail::floats_of<Scores, Y>>(call, stream);
}

}  // namespace tkern::cuda
