// The gated MLP of Llama and its relatives.
#pragma once

#include <cstddef>

#include "tkern/layers/detail/cpu.h"
#include "tkern/layers/detail/mlp_steps.h"

namespace tkern {

/// Scratch that serves any gated_mlp call within `limits`. SIZE_MAX if they are negative or overflow.
TKERN_FN size_t mlp_scratch_bytes(const MlpLimits& limits) { return detail::mlp_scratch_bound(limits); }

/// Projects each token up, gates it and projects it down.
///
///     y = down(gated_activation(gate(x), up(x)))
///
/// Shapes:   x and y are [token, hidden] in one float format, which the values in between have too. Weights
///           and biases are each in any float format.
/// Aliasing: `y` may be exactly `x`.
/// Bits:     those of the separate calls.
TKERN_FN Status gated_mlp(const ConstAnyView& x, const MlpWeights& weights, const AnyView& y, Scratch scratch,
                          const MlpOptions& options = {}, const Executor& executor = {}) {
  return detail::run_gated_mlp(detail::seam::Cpu{executor}, x, weights, y, scratch, options);
}

}  // namespace tkern
