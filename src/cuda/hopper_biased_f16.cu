#include "precompiled.cuh"
#include "tkern/cuda/attention/prefill/prefill.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const PrefillTasks<Format::f16, PrefillKernel::hopper, true>&, cudaStream_t);

}  // namespace tkern::detail::gpu
