// The prefill kernels, as the attention calls reach them.
#pragma once

#include "tkern/cuda/decode/choice.h"
#include "tkern/cuda/prefill/prefill.cuh"

namespace tkern::detail::gpu {

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const PrefillRequest& request, cudaStream_t stream) {
  constexpr FormatSet kHalves = Queries & ~set_of(Format::f32);
  if constexpr (kHalves != 0) {
    request.taken = prefill_supports(request.call);
    if (request.taken && request.scratch != nullptr)
      return launch_prefill<kHalves>(request.call, request.scratch, stream, request.kernel);
  }
  return {};
}

}  // namespace tkern::detail::gpu
