// The Walsh-Hadamard rotation, with the contract of tkern/hadamard.h.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/hadamard.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/heads.cuh"
#endif

namespace tkern::cuda {

template <class X, class Y>
TKERN_FN Status hadamard(const X& x, const Y& y, cudaStream_t stream = nullptr) {
  detail::HadamardCall call;
  TKERN_TRY(detail::make_hadamard_call(x, y, call));
  return detail::gpu::run<detail::floats_of<X, Y>>(call, stream);
}

}  // namespace tkern::cuda
