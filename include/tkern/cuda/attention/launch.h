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
TKERN_FN Status run_tasks(const Route& route, cudaStream_t stream) {
  // The kernel that most likely has less to do goes second, and starts on the multiprocessors that fall idle.
  const bool prefills = route.prefill.kernel != PrefillKernel::none;
  if (prefills && !route.prefill.beside_decode) TKERN_TRY(run<Queries>(route.prefill, stream));
  TKERN_TRY(run<Queries>(route.decode, stream));
  return route.prefill.beside_decode ? run<Queries>(route.prefill, stream) : Status{};
}

template <FormatSet Queries>
TKERN_FN Status run_merges(const Route& route, cudaStream_t stream) {
  TKERN_TRY(run<Queries>(DecodeMerge{route.decode}, stream));
  return route.prefill.kernel != PrefillKernel::none ? run<Queries>(PrefillMerge{route.prefill}, stream)
                                                     : Status{};
}

template <FormatSet Queries>
TKERN_FN Status run_route(const AttentionRequest& request, const Device& device, cudaStream_t stream) {
  Route route;
  TKERN_TRY(route_attention(request, device, route));
  TKERN_TRY(run<Queries>(DecodeSetup{route.decode}, stream));
  TKERN_TRY(run_tasks<Queries>(route, stream));
  return run_merges<Queries>(route, stream);
}

/// The sequences' own keys do not wait for the prefix.
template <FormatSet Queries>
TKERN_FN Status run_prefix_route(const PrefixRoute& prefix, const Device& device, cudaStream_t stream) {
  Route groups, rests;
  TKERN_TRY(route_attention(prefix.groups, device, groups));
  TKERN_TRY(route_attention(prefix.rests, device, rests));
  rests.decode.beside_prefill = true;
  TKERN_TRY(run<Queries>(prefix.tables, stream));
  TKERN_TRY(run<Queries>(DecodeSetup{rests.decode}, stream));
  for (const Route* route : {&groups, &rests}) TKERN_TRY(run_tasks<Queries>(*route, stream));
  for (const Route* route : {&groups, &rests}) TKERN_TRY(run_merges<Queries>(*route, stream));
  return run<Queries>(merge_of(prefix), stream);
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
  return run_prefix_route<Queries>(prefix, device, stream);
}

template <FormatSet Queries>
TKERN_FN Status run_attention(const AttentionRequest& request, cudaStream_t stream) {
  Device device{};
  if (!request.call.q.empty()) TKERN_TRY(run<Queries>(DeviceQuery{device}, stream));
  return run_attention_on<Queries>(device, request, stream);
}

}  // namespace tkern::detail::gpu
