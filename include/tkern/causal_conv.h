// The short depthwise convolution that comes before linear attention.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/causal_conv.h"
#include "tkern/seam/recurrent.h"

namespace tkern {

/// Convolves each channel with its own past, which the state supplies before a sequence's first token.
///
///     out[t] = silu(bias + sum over taps i of weight[i] * x[t - (width - 1 - i) * dilation])
///
/// Shapes: x and out are [token, channel], and weight is [channel, width].
///         state is [slot, channel, past] in the format of x, the newest input last, and either of its last
///         two axes may be the contiguous one. past is at least (width - 1) * dilation.
/// Bits:   a token's result does not depend on the threads, the batch, or the cuts between calls.
template <class X, class Weight, class State, class Out>
TKERN_FN Status causal_conv(const X& x, const Weight& weight, const State& state, const StateBatch& batch,
                            const Out& out, const ConvOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::causal_conv(detail::seam::Cpu{executor}, x, weight, state, batch, out, options);
}

}  // namespace tkern
