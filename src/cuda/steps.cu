#include "precompiled.cuh"
#include "tkern/cuda/rows/append_slots.cuh"
#include "tkern/cuda/rows/merge.cuh"
#include "tkern/cuda/rows/page_copy.cuh"
#include "tkern/cuda/rows/page_steps.cuh"
#include "tkern/cuda/rows/softmax.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const SoftmaxCall&, cudaStream_t);
template Status run_precompiled(const MergeCall&, cudaStream_t);
template Status run_precompiled(const AppendCall&, cudaStream_t);
template Status run_precompiled(const PageCopyCall&, cudaStream_t);
template Status run_precompiled(const PageStepCall&, cudaStream_t);

}  // namespace tkern::detail::gpu
