// A pre-norm Gated DeltaNet layer, which is three of Qwen3.5's four layers.
#pragma once

#include <cstddef>

#include "tkern/causal_conv.h"
#include "tkern/layers/detail/cpu.h"
#include "tkern/layers/detail/delta_net_steps.h"
#include "tkern/linear_attention.h"

namespace tkern {

/// Scratch that serves any delta_net_layer call within `limits` on up to `threads` threads. SIZE_MAX if they
/// are out of range.
TKERN_FN size_t delta_net_scratch_bytes(const DeltaNetLimits& limits, int threads = 1) {
  return detail::delta_net_scratch_bound(limits,
                                         linear_attention_scratch_bytes(detail::limits_of(limits), threads));
}

/// Runs one layer on prefill chunks and decode tokens together, and updates their states.
///
///     n       = rms_norm(x)
///     q, k, v = silu(causal_conv(qkv(n)))
///     o       = linear_attention(q, k, v, beta(n), decay(n))     q and k normalized, the gates as logits
///     h       = x + output(gated_rms_norm(o, gate(n)))
///     y       = h + gated_mlp(rms_norm(h))
///
/// Shapes:   x and y are [token, hidden], sequences end to end, in one float format, which the values in
///           between have too. Weights are each in any float format.
/// Aliasing: `y` may be exactly `x`.
/// Bits:     a sequence's result does not depend on the threads, the rest of the batch, or its slot.
TKERN_FN Status delta_net_layer(const ConstAnyView& x, const DeltaNetWeights& weights,
                                const DeltaNetStates& states, const StateBatch& batch, const AnyView& y,
                                Scratch scratch, const DeltaNetOptions& options = {},
                                const Executor& executor = {}) {
  return detail::run_delta_net_layer(detail::seam::Cpu{executor},
                                     {x, weights, states, batch, y, scratch, options});
}

}  // namespace tkern
