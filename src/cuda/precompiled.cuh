// The definition behind TKERN_CUDA_PRECOMPILED. Each source file here instantiates it for some kernels'
// calls.
#pragma once

#include "tkern/cuda/device/dispatch.h"

namespace tkern::detail::gpu {

template <class Call>
Status run_precompiled(const Call& call, cudaStream_t stream) {
  return enqueue(Compiled<kFloatFormats>{}, call, stream);
}

}  // namespace tkern::detail::gpu
