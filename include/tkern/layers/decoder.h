// A pre-norm decoder layer over a paged cache. Llama, Qwen3 and Qwen3.5's attention layer are settings of it.
#pragma once

#include <cstddef>

#include "tkern/layers/detail/cpu.h"
#include "tkern/layers/detail/decoder_steps.h"

namespace tkern {

/// Scratch that serves any decoder_layer call within `limits` on up to `threads` threads. SIZE_MAX if they
/// are negative or overflow.
TKERN_FN size_t decoder_scratch_bytes(const DecoderLimits& limits, int threads = 1) {
  return detail::decoder_scratch_bound(limits, attention_scratch_bytes(limits.attention, threads));
}

/// Runs one layer on prefill chunks and decode tokens together, and writes their K and V into the cache.
///
///     q, k, v = projections of rms_norm(x)
///     q       = prepare_attention(q, k, v)                 head norms, RoPE and the cache write
///     h       = x + output(paged_attention(q))             times sigmoid(gate) with output_gate
///     y       = h + gated_mlp(rms_norm(h))
///
/// Shapes:   x and y are [token, hidden], sequences end to end, in one float format, which the values in
///           between have too. Weights are each in any float format. The pages are views of
///           [page, kv head, slot, dim], or PageLists, in any format.
/// Aliasing: `y` may be exactly `x`.
/// Bits:     a sequence's result does not depend on the threads or the rest of the batch; under
///           attention.chunk_invariant, nor on how it is cut into chunks.
template <class KPages, class VPages>
TKERN_FN Status decoder_layer(const ConstAnyView& x, const DecoderWeights& weights, const KPages& k_pages,
                              const VPages& v_pages, const DecoderBatch& batch, const AnyView& y,
                              Scratch scratch, const DecoderOptions& options = {},
                              const Executor& executor = {}) {
  return detail::run_decoder_layer(detail::seam::Cpu{executor}, x, weights, k_pages, v_pages, batch, y,
                                   scratch, options);
}

}  // namespace tkern
