#include "precompiled.cuh"
#include "tkern/cuda/attention/decode/decode.cuh"
#include "tkern/cuda/attention/prefill/prefill.cuh"
#include "tkern/cuda/attention/prefix.cuh"
#include "tkern/cuda/attention/probe.cuh"
#include "tkern/cuda/attention/selection.cuh"

namespace tkern::detail::gpu {

// The kernels that these launch in turn are compiled in the other files.
extern template Status run_precompiled(const DecodeTasks<Format::f16>&, cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::f16, PrefillKernel::hopper, false>&,
                                       cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::f16, PrefillKernel::hopper, true>&,
                                       cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::f16, PrefillKernel::latent>&, cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::f16, PrefillKernel::portable>&,
                                       cudaStream_t);
extern template Status run_precompiled(const DecodeTasks<Format::bf16>&, cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::bf16, PrefillKernel::hopper, false>&,
                                       cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::bf16, PrefillKernel::hopper, true>&,
                                       cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::bf16, PrefillKernel::latent>&,
                                       cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::bf16, PrefillKernel::portable>&,
                                       cudaStream_t);
extern template Status run_precompiled(const PrefillTasks<Format::f32, PrefillKernel::portable>&,
                                       cudaStream_t);

template Status run_precompiled(const DeviceQuery&, cudaStream_t);
template Status run_precompiled(const DecodeSetup&, cudaStream_t);
template Status run_precompiled(const DecodeMerge&, cudaStream_t);
template Status run_precompiled(const PrefillMerge&, cudaStream_t);
template Status run_precompiled(const DecodePlan&, cudaStream_t);
template Status run_precompiled(const PrefillPlan&, cudaStream_t);
template Status run_precompiled(const PrefixTables&, cudaStream_t);
template Status run_precompiled(const SelectionRound&, cudaStream_t);

}  // namespace tkern::detail::gpu
