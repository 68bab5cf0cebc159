#include "precompiled.cuh"
#include "tkern/cuda/decode/prefill_entry.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const PrefillRequest&, cudaStream_t);

}  // namespace tkern::detail::gpu
