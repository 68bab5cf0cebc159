// Linear attention, with the contract of tkern/linear_attention.h.
#pragma once

#include <cstddef>

#include "tkern/cuda/device/backend.h"
#include "tkern/cuda/linear_attention/route.h"
#include "tkern/seam/recurrent.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/linear_attention/launch.cuh"
#endif

namespace tkern::detail::seam {

TKERN_FN size_t linear_attention_scratch(const Cuda& /*backend*/, const LinearAttentionLimits& limits) {
  return gpu::linear_scratch_bound(limits);
}

}  // namespace tkern::detail::seam

namespace tkern::cuda {

/// Device scratch that serves any linear_attention call within `limits`. SIZE_MAX if they are out of range.
TKERN_FN size_t linear_attention_scratch_bytes(const LinearAttentionLimits& limits) {
  return detail::gpu::linear_scratch_bound(limits);
}

/// A sequence whose slot is out of range gets zeros and touches no state, so -1 can pad a captured batch.
template <class Q, class K, class V, class State, class Out>
TKERN_FN Status linear_attention(const Q& q, const K& k, const V& v, const State& state,
                                 const StateBatch& batch, const Out& out, Scratch scratch,
                                 const LinearAttentionOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::linear_attention(detail::seam::Cuda{stream}, q, k, v, state, batch, out, scratch,
                                        options);
}

}  // namespace tkern::cuda
