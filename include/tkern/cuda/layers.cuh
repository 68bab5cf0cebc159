// The layers, with the contracts of tkern/layers/. They take a cuBLAS handle, and run on its stream.
// Projections are as cuda::linear has them, unless the options bring the host's own product.
#pragma once

#include <cstddef>

#include "tkern/cuda/activation.cuh"
#include "tkern/cuda/attention.cuh"
#include "tkern/cuda/causal_conv.cuh"
#include "tkern/cuda/linear.cuh"
#include "tkern/cuda/linear_attention.cuh"
#include "tkern/cuda/norm.cuh"
#include "tkern/cuda/prepare.cuh"
#include "tkern/layers/detail/decoder_steps.h"
#include "tkern/layers/detail/delta_net_steps.h"

namespace tkern::detail::seam {

TKERN_FN Status check_projection(const Blas& /*backend*/, const char* name, Format activations,
                                 const Tensor& weight) {
  return gpu::check_blas_weight(name, weight, activations);
}

/// The lengths are on the device, so attention splits its keys as far as the scratch that is left allows.
TKERN_FN Status check_attention(const Blas& backend, const AttentionCall& call, size_t& bytes) {
  bytes = attention_scratch(backend, {call.sequences, call.q.extents[2], 0, call.heads(), call.head_dim(),
                                      call.value_dim(), 0, call.key_indices.width()});
  return gpu::refuse_trace(call.trace);
}

struct BlasWithHostTables : Blas {
  static constexpr Memory kMemory = Memory::host;
};

}  // namespace tkern::detail::seam

namespace tkern::cuda {

TKERN_FN size_t mlp_scratch_bytes(const MlpLimits& limits) { return detail::mlp_scratch_bound(limits); }

TKERN_FN size_t decoder_scratch_bytes(const DecoderLimits& limits) {
  return detail::decoder_scratch_bound(limits, cuda::attention_scratch_bytes(limits.attention));
}

/// A template, so that only a source file that calls it compiles its kernels.
template <class Backend = detail::seam::Blas>
TKERN_FN Status gated_mlp(const ConstAnyView& x, const MlpWeights& weights, const AnyView& y, Scratch scratch,
                          const MlpOptions& options, cublasHandle_t blas) {
  Backend backend{};
  TKERN_TRY(detail::seam::make_blas(blas, backend));
  return detail::run_gated_mlp(backend, x, weights, y, scratch, options);
}

template <class KPages, class VPages>
TKERN_FN Status decoder_layer(const ConstAnyView& x, const DecoderWeights& weights, const KPages& k_pages,
                              const VPages& v_pages, const DecoderBatch& batch, const AnyView& y,
                              Scratch scratch, const DecoderOptions& options, cublasHandle_t blas) {
  detail::seam::Blas backend{};
  TKERN_TRY(detail::seam::make_blas(blas, backend));
  return detail::run_decoder_layer(backend, x, weights, k_pages, v_pages, batch, y, scratch, options);
}

/// As the functions of checks.h: for host copies of the batch's tables and positions, and of PageList
/// entries.
TKERN_FN Status check_decoder_layer(const ConstAnyView& x, const DecoderWeights& weights,
                                    const detail::Pages& k_pages, const detail::Pages& v_pages,
                                    const DecoderBatch& batch, const AnyView& y, Scratch scratch,
                                    const DecoderOptions& options = {}) {
  detail::DecoderCall call;
  return detail::make_decoder_call(detail::seam::BlasWithHostTables{},
                                   {x, weights, k_pages, v_pages, batch, y, scratch, options}, call);
}

TKERN_FN size_t delta_net_scratch_bytes(const DeltaNetLimits& limits) {
  return detail::delta_net_scratch_bound(limits,
                                         cuda::linear_attention_scratch_bytes(detail::limits_of(limits)));
}

/// check_state_batch checks a host copy of the batch.
template <class Backend = detail::seam::Blas>
TKERN_FN Status delta_net_layer(const ConstAnyView& x, const DeltaNetWeights& weights,
                                const DeltaNetStates& states, const StateBatch& batch, const AnyView& y,
                                Scratch scratch, const DeltaNetOptions& options, cublasHandle_t blas) {
  Backend backend{};
  TKERN_TRY(detail::seam::make_blas(blas, backend));
  return detail::run_delta_net_layer(backend, {x, weights, states, batch, y, scratch, options});
}

}  // namespace tkern::cuda
