// The decoder layer, written once for every back end.
//
// A back end supplies `Operations`, as cpu_operations.h does: the public operations that the steps call,
// bound to its executor or stream, and three things that let a layer refuse a call before its first step.
//
//     kMemory             whether the tables can be read on the host
//     check_projection    whether `linear` can serve a projection whose shapes are right
//     check_attention     whether `paged_attention` can serve a valid call, and with how much scratch
#pragma once

#include "tkern/layers/detail/decoder_call.h"
#include "tkern/layers/detail/mlp_steps.h"

namespace tkern::detail {

template <class Operations>
TKERN_FN Status project_qkv(const Operations& operations, const DecoderWeights& weights,
                            const MatrixProduct& product, const DecoderBuffers& buffers) {
  int64_t first = 0;
  for (const Projection* projection : {&weights.q, &weights.k, &weights.v}) {
    if (!projection->weight.present()) continue;
    const int64_t width = projection->weight.extents[0];
    TKERN_TRY(project(operations, product, buffers.normed, *projection, buffers.qkv.slice(1, first, width)));
    first += width;
  }
  return {};
}

template <class Operations, class KPages, class VPages>
TKERN_FN Status run_decoder_layer(const Operations& operations, const ConstAnyView& x,
                                  const DecoderWeights& weights, const KPages& k_pages, const VPages& v_pages,
                                  const DecoderBatch& batch, const AnyView& y, const Scratch& scratch,
                                  const DecoderOptions& options) {
  DecoderCall call;
  TKERN_TRY(make_decoder_call(operations, {x, weights, k_pages, v_pages, batch, y, scratch, options}, call));
  if (call.shape.tokens == 0) return {};
  const DecoderBuffers& buffers = call.buffers;

  TKERN_TRY(operations.rms_norm(x, weights.attention_norm, buffers.normed, options.norm));
  TKERN_TRY(project_qkv(operations, weights, options.product, buffers));
  TKERN_TRY(operations.prepare_attention(call.q, call.k, call.v, batch, k_pages, v_pages, call.prepare));
  TKERN_TRY(operations.paged_attention(call.q, k_pages, v_pages, batch.table, call.attended,
                                       call.attention_scratch, options.attention));
  if (options.output_gate) {
    TKERN_TRY(operations.gated_activation(call.gate, call.attended, call.attended, {Activation::sigmoid}));
  }
  TKERN_TRY(project(operations, options.product, buffers.attended, weights.output, buffers.update));

  TKERN_TRY(operations.add_rms_norm(x, buffers.update, weights.mlp_norm, y, buffers.normed, options.norm));
  TKERN_TRY(mlp_steps(operations, buffers.normed, weights.mlp, buffers.update, buffers.mlp,
                      {options.gate, options.product}));
  return operations.add(y, buffers.update, y);
}

}  // namespace tkern::detail
