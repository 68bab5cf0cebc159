// From a checked attention call to its kernels.
#pragma once

#include "tkern/cuda/attention/route.h"
#include "tkern/cuda/device/dispatch.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/attention/decode/decode.cuh"
#include "tkern/cuda/attention/prefill/prefill.cuh"
#include "tkern/cuda/attention/probe.cuh"
#endif

namespace tkern::detail::gpu {

/// Tests pass a `device` that lacks what the real one has, to run the kernels of older GPUs.
template <FormatSet Queries>
TKERN_FN Status run_attention_on(const Device& device, const AttentionRequest& request, cudaStream_t stream) {
  TKERN_TRY(refuse_trace(request.call.trace));
  if (request.call.q.empty()) return {};
  Route route;
  TKERN_TRY(route_attention(request, device, route));
  TKERN_TRY(run<Queries>(route.decode, stream));
  return route.prefill.kernel == PrefillKernel::none ? Status{} : run<Queries>(route.prefill, stream);
}

template <FormatSet Queries>
TKERN_FN Status run_attention(const AttentionRequest& request, cudaStream_t stream) {
  Device device{};
  if (!request.call.q.empty()) TKERN_TRY(run<Queries>(DeviceQuery{device}, stream));
  return run_attention_on<Queries>(device, request, stream);
}

}  // namespace tkern::detail::gpu
