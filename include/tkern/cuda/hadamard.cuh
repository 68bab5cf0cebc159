// The Walsh-Hadamard rotation, with the contract of tkern/hadamard.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/rows.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/heads.cuh"
#endif

namespace tkern::cuda {

template <class X, class Y>
TKERN_FN Status hadamard(const X& x, const Y& y, cudaStream_t stream = nullptr) {
  return detail::seam::hadamard(detail::seam::Cuda{stream}, x, y);
}

}  // namespace tkern::cuda
