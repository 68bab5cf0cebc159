// The decoder layer, written once for every back end.
//
// Beyond seam/backend.h, a back end answers two questions, so that a layer can refuse a call before its first
// step.
//
//     check_projection    whether `linear` can serve a projection whose shapes are right
//     check_attention     whether `paged_attention` can serve a valid call, and with how much scratch
#pragma once

#include "tkern/layers/detail/decoder_call.h"
#include "tkern/layers/detail/mlp_steps.h"
#include "tkern/seam/attention.h"
#include "tkern/seam/cache.h"

namespace tkern::detail {

template <class Backend>
TKERN_FN Status project_qkv(const Backend& backend, const DecoderWeights& weights,
                            const MatrixProduct& product, const DecoderBuffers& buffers) {
  int64_t first = 0;
  for (const Projection* projection : {&weights.q, &weights.k, &weights.v}) {
    if (!projection->weight.present()) continue;
    const int64_t width = projection->weight.extents[0];
    TKERN_TRY(project(backend, product, buffers.normed, *projection, buffers.qkv.slice(1, first, width)));
    first += width;
  }
  return {};
}

template <class Backend, class KPages, class VPages>
TKERN_FN Status run_decoder_layer(const Backend& backend, const ConstAnyView& x,
                                  const DecoderWeights& weights, const KPages& k_pages, const VPages& v_pages,
                                  const DecoderBatch& batch, const AnyView& y, const Scratch& scratch,
                                  const DecoderOptions& options) {
  DecoderCall call;
  TKERN_TRY(make_decoder_call(backend, {x, weights, k_pages, v_pages, batch, y, scratch, options}, call));
  if (call.shape.tokens == 0) return {};
  const DecoderBuffers& buffers = call.buffers;

  TKERN_TRY(seam::rms_norm(backend, x, weights.attention_norm, buffers.normed, options.norm));
  TKERN_TRY(project_qkv(backend, weights, options.product, buffers));
  TKERN_TRY(seam::prepare_attention(backend, call.q, call.k, call.v, batch.cos, batch.sin, batch.positions,
                                    call.q, k_pages, v_pages, batch.slots, call.prepare));
  TKERN_TRY(seam::paged_attention(backend, call.q, k_pages, v_pages, batch.table, call.attended,
                                  call.attention_scratch, options.attention));
  if (options.output_gate) {
    TKERN_TRY(seam::gated_activation(backend, call.gate, call.attended, call.attended,
                                     GateOptions{Activation::sigmoid}));
  }
  TKERN_TRY(project(backend, options.product, buffers.attended, weights.output, buffers.update));
  return residual_mlp_steps(backend, x, weights, y, buffers, options);
}

}  // namespace tkern::detail
