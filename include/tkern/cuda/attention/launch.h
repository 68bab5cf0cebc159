// From a checked attention call to its kernels.
#pragma once

#include "tkern/cuda/attention/prefix.h"
#include "tkern/cuda/attention/selection.h"
#include "tkern/cuda/device/dispatch.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/attention/decode/decode.cuh"
#include "tkern/cuda/attention/prefill/prefill.cuh"
#include "tkern/cuda/attention/prefix.cuh"
#include "tkern/cuda/attention/probe.cuh"
#include "tkern/cuda/attention/selection.cuh"
#include "tkern/cuda/rows/merge.cuh"
#endif

namespace tkern::detail::gpu {

template <FormatSet Queries>
TKERN_FN Status run_route(const AttentionRequest& request, const Device& device, cudaStream_t stream) {
  Route route;
  TKERN_TRY(route_attention(request, device, route));
  TKERN_TRY(run<Queries>(DecodeSetup{route.decode}, stream));
  // The kernel that most likely has less to do goes second, and starts on the multiprocessors that fall idle.
  const bool prefills = route.prefill.kernel != PrefillKernel::none;
  if (!route.decode.beside_prefill) TKERN_TRY(run<Queries>(route.decode, stream));
  if (prefills) TKERN_TRY(run<Queries>(route.prefill, stream));
  if (route.decode.beside_prefill) TKERN_TRY(run<Queries>(route.decode, stream));
  TKERN_TRY(run<Queries>(DecodeMerge{route.decode}, stream));
  return prefills ? run<Queries>(PrefillMerge{route.prefill}, stream) : Status{};
}

/// Tests pass a `device` that lacks what the real one has, to run the kernels of older GPUs.
template <FormatSet Queries>
TKERN_FN Status run_attention_on(const Device& device, const AttentionRequest& request, cudaStream_t stream) {
  TKERN_TRY(refuse_trace(request.call.trace));
  if (request.call.q.empty()) return {};
  if (request.call.key_indices.present()) {
    return for_each_round(request, [&](const SelectionRound& round, const AttentionRequest& plain) -> Status {
      TKERN_TRY(run<Queries>(round, stream));
      return run_route<Queries>(plain, device, stream);
    });
  }
  PrefixRoute prefix;
  if (!route_prefix(request, device, prefix)) return run_route<Queries>(request, device, stream);
  TKERN_TRY(run<Queries>(prefix.tables, stream));
  TKERN_TRY(run_route<Queries>(prefix.groups, device, stream));
  TKERN_TRY(run_route<Queries>(prefix.rests, device, stream));
  return run<Queries>(merge_of(prefix), stream);
}

template <FormatSet Queries>
TKERN_FN Status run_attention(const AttentionRequest& request, cudaStream_t stream) {
  Device device{};
  if (!request.call.q.empty()) TKERN_TRY(run<Queries>(DeviceQuery{device}, stream));
  return run_attention_on<Queries>(device, request, stream);
}

}  // namespace tkern::detail::gpu
