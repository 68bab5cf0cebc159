#include "precompiled.cuh"
#include "tkern/cuda/attention/prefill/prefill.cuh"
#include "tkern/cuda/attention/probe.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const DeviceQuery&, cudaStream_t);
template Status run_precompiled(const PrefillPlan&, cudaStream_t);

}  // namespace tkern::detail::gpu
