#include "precompiled.cuh"
#include "tkern/cuda/attention/prefill/prefill.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const PrefillTasks<Format::f16, PrefillKernel::hopper, false>&, cudaStream_t);
template Status run_precompiled(const PrefillTasks<Format::f16, PrefillKernel::latent>&, cudaStream_t);

}  // namespace tkern::detail::gpu
