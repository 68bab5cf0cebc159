// Sharing an attention call between the prefill and the decode kernels. Plain C++.
#pragma once

#include "tkern/cuda/decode/plan.h"
#include "tkern/cuda/device/dispatch.h"
#include "tkern/cuda/prefill/choice.h"

namespace tkern::detail::gpu {

/// Sets `taken` if the prefill kernel can serve the call. Unless `scratch` is null, also launches it.
struct PrefillRequest {
  const AttentionCall& call;
  Byte* scratch;
  PrefillKernel kernel;
  bool& taken;
};

template <FormatSet Queries>
TKERN_FN Status run_attention(const AttentionRequest& request, cudaStream_t stream,
                              PrefillKernel kernel = PrefillKernel::fastest) {
  const AttentionCall& call = request.call;
  TKERN_TRY(refuse_trace(call.trace));
  if (call.q.empty()) return {};
  bool prefills = false;
  if (!call.chunk_invariant && query_bound(call) > max_decode_queries(call)) {
    TKERN_TRY(run<Queries>(PrefillRequest{call, nullptr, kernel, prefills}, stream));
  }
  DecodePlan plan;
  TKERN_TRY(make_decode_plan(request, prefills, plan));
  TKERN_TRY(run<Queries>(plan, stream));
  return prefills ? run<Queries>(PrefillRequest{call, plan.prefill_scratch, kernel, prefills}, stream)
                  : Status{};
}

}  // namespace tkern::detail::gpu
