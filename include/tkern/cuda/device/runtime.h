// What host code needs from the CUDA runtime. Plain C++.
#pragma once

#include <cuda_runtime_api.h>

#include "tkern/core/status.h"

namespace tkern::detail::gpu {

TKERN_FN Status status_of(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return {};
  return failure(StatusCode::device_error, "CUDA could not %s: %s", action, cudaGetErrorString(error));
}

}  // namespace tkern::detail::gpu
