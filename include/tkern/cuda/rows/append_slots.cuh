// The slots of new tokens. A block takes a sequence, so that its length can be updated in place.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/dispatch.h"
#include "tkern/cuda/device/launch.cuh"
#include "tkern/spec/append_slots.h"

namespace tkern::detail::gpu {

template <class Call>
static __global__ void place_tokens(const __grid_constant__ Call call) {
  await_earlier_kernels();
  const int64_t length = index_at(call.kv_lens, blockIdx.x);
  for (int64_t token = threadIdx.x; token < call.slots.width(); token += blockDim.x)
    place_token(call, blockIdx.x, length, token);
  __syncthreads();
  if (threadIdx.x == 0) set_new_length(call, blockIdx.x, length);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const AppendCall& call, cudaStream_t stream) {
  const auto threads = static_cast<int>(clamp_to(call.slots.width(), 32, 512));
  return launch<place_tokens<AppendCall>>({call.kv_lens.width(), threads}, stream, call);
}

}  // namespace tkern::detail::gpu
