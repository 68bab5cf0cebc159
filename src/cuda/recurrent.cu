#include "precompiled.cuh"
#include "tkern/cuda/linear_attention/launch.cuh"
#include "tkern/cuda/rows/causal_conv.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const LinearAttentionCall&, cudaStream_t);
template Status run_precompiled(const ConvCall&, cudaStream_t);

}  // namespace tkern::detail::gpu
