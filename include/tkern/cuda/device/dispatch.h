// From a checked call to its kernels: those in these headers, or with TKERN_CUDA_PRECOMPILED the library's.
#pragma once

#include "tkern/core/format.h"
#include "tkern/cuda/device/runtime.h"

#if !defined(__CUDACC__) && !defined(TKERN_CUDA_PRECOMPILED)
#error "compile with nvcc, or define TKERN_CUDA_PRECOMPILED and link tkern::cuda_precompiled"
#endif

namespace tkern::detail::gpu {

/// The formats that a call's activations can have. Each kernel header overloads
/// `enqueue(Compiled<Set>, call, stream)`, so that only what a program calls is compiled.
template <FormatSet Set>
struct Compiled {};

template <class Call>
Status run_precompiled(const Call& call, cudaStream_t stream);

template <FormatSet Set, class Call>
TKERN_FN Status run(const Call& call, cudaStream_t stream) {
#ifdef TKERN_CUDA_PRECOMPILED
  return run_precompiled(call, stream);
#else
  return enqueue(Compiled<Set>{}, call, stream);
#endif
}

TKERN_FN Status refuse_trace(const void* trace) {
  if (trace == nullptr) return {};
  return {StatusCode::unsupported, "trace: CUDA kernels cannot add to counters on the host"};
}

}  // namespace tkern::detail::gpu
