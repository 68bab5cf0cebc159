// The gated MLP and the decoder layer, with the contracts of tkern/layers/. They take a cuBLAS handle, and
// run on its stream. Projections are as cuda::linear has them, unless the options bring the host's own
// product.
#pragma once

#include <cstddef>

#include "tkern/cuda/activation.cuh"
#include "tkern/cuda/attention.cuh"
#include "tkern/cuda/linear.cuh"
#include "tkern/cuda/norm.cuh"
#include "tkern/cuda/prepare.cuh"
#include "tkern/layers/detail/decoder_steps.h"

namespace tkern::detail::gpu {
namespace {  // NOLINT(cert-dcl59-cpp, google-build-namespaces): core/config.h says why

/// `In` is always ConstAnyView. As a parameter it keeps a layer that is never called from compiling kernels.
template <class In, Memory Tables = Memory::device>
struct Operations {
  using Out = AnyView;

  static constexpr Memory kMemory = Tables;
  cublasHandle_t blas;
  cudaStream_t stream;

  Status check_projection(const char* name, Format activations, const Projection& projection) const {
    Tensor weight;
    TKERN_TRY(make_tensor(name, projection.weight, 2, 2, kFloatFormats, weight));
    return check_blas_weight(name, weight, activations);
  }

  /// The lengths are on the device, so attention splits its keys as far as the scratch that is left allows.
  Status check_attention(const AttentionCall& call, size_t& scratch_bytes) const {
    scratch_bytes = scratch_bound(
        {call.sequences, call.q.extents[2], 0, call.heads(), call.head_dim(), call.value_dim()});
    return refuse_trace(call.trace);
  }

  Status linear(const In& x, const Projection& projection, const Out& y) const {
    return cuda::linear(x, projection.weight, y, {projection.bias}, blas);
  }

  Status rms_norm(const In& x, const In& weight, const Out& y, const NormOptions& options) const {
    return cuda::rms_norm(x, weight, y, options, stream);
  }

  Status add_rms_norm(const In& x, const In& update, const In& weight, const Out& sum, const Out& y,
                      const NormOptions& options) const {
    return cuda::add_rms_norm(x, update, weight, sum, y, options, stream);
  }

  Status add(const In& x, const In& update, const Out& sum) const {
    return cuda::add(x, update, sum, stream);
  }

  Status gated_activation(const In& gate_up, const Out& y, const GateOptions& options) const {
    return cuda::gated_activation(gate_up, y, options, stream);
  }

  Status gated_activation(const In& gate, const In& up, const Out& y, const GateOptions& options) const {
    return cuda::gated_activation(gate, up, y, options, stream);
  }

  /// Rotates q in place.
  Status prepare_attention(const Out& q, const In& k, const In& v, const DecoderBatch& batch,
                           const Pages& k_pages, const Pages& v_pages, const PrepareOptions& options) const {
    return cuda::prepare_attention(In(q), k, v, batch.cos, batch.sin, batch.positions, q, k_pages, v_pages,
                                   batch.slots, options, stream);
  }

  Status paged_attention(const In& q, const ConstPages& k_pages, const ConstPages& v_pages,
                         const PageTable& table, const Out& out, Scratch scratch,
                         const AttentionOptions& options) const {
    return cuda::paged_attention(q, k_pages, v_pages, table, out, scratch, options, stream);
  }
};

}  // namespace
}  // namespace tkern::detail::gpu

namespace tkern::cuda {

TKERN_FN size_t mlp_scratch_bytes(const MlpLimits& limits) { return detail::mlp_scratch_bound(limits); }

TKERN_FN size_t decoder_scratch_bytes(const DecoderLimits& limits) {
  return detail::decoder_scratch_bound(limits, cuda::attention_scratch_bytes(limits.attention));
}

template <class In = ConstAnyView>
TKERN_FN Status gated_mlp(const ConstAnyView& x, const MlpWeights& weights, const AnyView& y, Scratch scratch,
                          const MlpOptions& options, cublasHandle_t blas) {
  detail::gpu::Operations<In> operations{blas, nullptr};
  TKERN_TRY(detail::gpu::stream_of(blas, operations.stream));
  return detail::run_gated_mlp(operations, x, weights, y, scratch, options);
}

template <class KPages, class VPages, class In = ConstAnyView>
TKERN_FN Status decoder_layer(const ConstAnyView& x, const DecoderWeights& weights, const KPages& k_pages,
                              const VPages& v_pages, const DecoderBatch& batch, const AnyView& y,
                              Scratch scratch, const DecoderOptions& options, cublasHandle_t blas) {
  detail::gpu::Operations<In> operations{blas, nullptr};
  TKERN_TRY(detail::gpu::stream_of(blas, operations.stream));
  return detail::run_decoder_layer(operations, x, weights, k_pages, v_pages, batch, y, scratch, options);
}

/// As the functions of checks.h: for host copies of the batch's tables and positions, and of PageList
/// entries.
TKERN_FN Status check_decoder_layer(const ConstAnyView& x, const DecoderWeights& weights,
                                    const detail::Pages& k_pages, const detail::Pages& v_pages,
                                    const DecoderBatch& batch, const AnyView& y, Scratch scratch,
                                    const DecoderOptions& options = {}) {
  detail::DecoderCall call;
  return detail::make_decoder_call(detail::gpu::Operations<ConstAnyView, detail::Memory::host>{},
                                   {x, weights, k_pages, v_pages, batch, y, scratch, options}, call);
}

}  // namespace tkern::cuda
