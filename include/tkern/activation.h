// Activations, alone or as gates: GELU, SwiGLU and their relatives.
#pragma once

#include "tkern/cpu/activation.h"
#include "tkern/cpu/backend.h"
#include "tkern/seam/rows.h"

namespace tkern {

/// Applies a function to each element; Activation has the formulas. clamped_silu is for gates only.
///
/// Shapes:   x and y are [..., width] in one format.
/// Aliasing: `y` may be exactly `x`.
/// Accuracy: the same bits as gated_activation with ones for `up`.
template <class X, class Y>
TKERN_FN Status activate(const X& x, const Y& y, Activation activation, const Executor& executor = {}) {
  return detail::seam::activate(detail::seam::Cpu{executor}, x, y, activation);
}

/// Multiplies `up` by a function of `gate`; Activation has the formulas.
///
/// Shapes:   gate, up and y are [..., width] in one format.
/// Aliasing: `y` may be exactly `gate` or `up`.
/// Accuracy: a very negative gate, or -inf, gives 0.
template <class Gate, class Up, class Y, detail::IfOutput<Y> = 0>
TKERN_FN Status gated_activation(const Gate& gate, const Up& up, const Y& y, const GateOptions& options = {},
                                 const Executor& executor = {}) {
  return detail::seam::gated_activation(detail::seam::Cpu{executor}, gate, up, y, options);
}

/// The same on a fused projection, whose first half is the gate.
///
/// Shapes:   gate_up is [..., 2 * width] and y is [..., width], in one format.
/// Aliasing: `y` may be exactly either half, unless they are interleaved.
template <class GateUp, class Y>
TKERN_FN Status gated_activation(const GateUp& gate_up, const Y& y, const GateOptions& options = {},
                                 const Executor& executor = {}) {
  return detail::seam::gated_activation(detail::seam::Cpu{executor}, gate_up, y, options);
}

/// y = silu(gate) * up.
template <class Gate, class Up, class Y, detail::IfOutput<Y> = 0>
TKERN_FN Status swiglu(const Gate& gate, const Up& up, const Y& y, const Executor& executor = {}) {
  return gated_activation(gate, up, y, GateOptions{}, executor);
}

/// y = silu(first half) * second half.
template <class GateUp, class Y>
TKERN_FN Status swiglu(const GateUp& gate_up, const Y& y, const Executor& executor = {}) {
  return gated_activation(gate_up, y, GateOptions{}, executor);
}

}  // namespace tkern
