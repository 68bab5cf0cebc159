#include "precompiled.cuh"
#include "tkern/cuda/rows/activation.cuh"
#include "tkern/cuda/rows/heads.cuh"
#include "tkern/cuda/rows/layer_norm.cuh"
#include "tkern/cuda/rows/norm.cuh"
#include "tkern/cuda/rows/rope.cuh"

namespace tkern::detail::gpu {

template Status run_precompiled(const NormCall&, cudaStream_t);
template Status run_precompiled(const LayerNormCall&, cudaStream_t);
template Status run_precompiled(const ActivationCall&, cudaStream_t);
template Status run_precompiled(const AddCall&, cudaStream_t);
template Status run_precompiled(const GateCall&, cudaStream_t);
template Status run_precompiled(const RopeCall&, cudaStream_t);
template Status run_precompiled(const RopeTableCall&, cudaStream_t);
template Status run_precompiled(const PrepareCall&, cudaStream_t);
template Status run_precompiled(const KvWriteCall&, cudaStream_t);
template Status run_precompiled(const ConvertCall&, cudaStream_t);
template Status run_precompiled(const HadamardCall&, cudaStream_t);

}  // namespace tkern::detail::gpu
