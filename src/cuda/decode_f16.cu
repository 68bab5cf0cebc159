#include "precompiled.cuh"
#include "tkern/cuda/attention/decode/decode.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const DecodeTasks<Format::f16>&, cudaStream_t);

}  // namespace tkern::detail::gpu
