// The one pass before attention, with the contract of tkern/prepare.h.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/prepare.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/heads.cuh"
#endif

namespace tkern::cuda {

/// The pages and slots are as in cuda::write_kv.
template <class Q>
TKERN_FN Status prepare_attention(const Q& q, const ConstAnyView& k, const ConstAnyView& v,
                                  const ConstAnyView& cos, const ConstAnyView& sin,
                                  const ConstAnyView& positions, const AnyView& q_out,
                                  const detail::Pages& k_pages, const detail::Pages& v_pages,
                                  const ConstAnyView& slots, const PrepareOptions& options = {},
                                  cudaStream_t stream = nullptr) {
  detail::PrepareCall call;
  TKERN_TRY(detail::make_prepare_call({q, k, v, cos, sin, positions, q_out, k_pages, v_pages, slots}, options,
                                      detail::Memory::device, call));
  return detail::gpu::run<detail::floats_of<Q>>(call, stream);
}

}  // namespace tkern::cuda
