// The causal convolution, with the contract of tkern/causal_conv.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/recurrent.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/causal_conv.cuh"
#endif

namespace tkern::cuda {

/// A sequence whose slot is out of range gets zeros and touches no state, so -1 can pad a captured batch.
template <class X, class Weight, class State, class Out>
TKERN_FN Status causal_conv(const X& x, const Weight& weight, const State& state, const StateBatch& batch,
                            const Out& out, const ConvOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::causal_conv(detail::seam::Cuda{stream}, x, weight, state, batch, out, options);
}

}  // namespace tkern::cuda
