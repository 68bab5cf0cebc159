#include "precompiled.cuh"
#include "tkern/cuda/attention/decode/decode.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const DecodePlan&, cudaStream_t);

}  // namespace tkern::detail::gpu
