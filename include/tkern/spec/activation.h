// Options and argument checks of the activations.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/spec/finite.h"
#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern {

/// What is made of a gate g and its partner u, which is 1 in `activate`. The numbers are permanent.
enum class Activation : int32_t {
  silu = 0,       ///< g * sigmoid(g) * u
  gelu_erf = 1,   ///< g * (1 + erf(g / sqrt 2)) / 2 * u
  gelu_tanh = 2,  ///< g * (1 + tanh(sqrt(2 / pi) * (g + 0.044715 g^3))) / 2 * u
  relu = 3,       ///< max(g, 0) * u
  sigmoid = 4,    ///< sigmoid(g) * u
  /// gpt-oss: with x = min(g, limit), x * sigmoid(alpha * x) * (clamp(u, -limit, limit) + 1)
  clamped_silu = 5,
  quick_gelu = 6,    ///< g * sigmoid(1.702 g) * u
  relu_squared = 7,  ///< max(g, 0)^2 * u
};

struct GateOptions {
  Activation activation = Activation::silu;
  float alpha = 1.702F;  ///< For clamped_silu; positive.
  float limit = 7.0F;    ///< For clamped_silu; positive.
  /// In one fused tensor, gate and up alternate (gpt-oss) instead of being its two halves.
  bool interleaved = false;
};

namespace detail {

inline constexpr float kQuickGeluSlope = 1.702F;

struct ActivationCall {
  Tensor x, y;
  Activation activation;
};

/// With options.interleaved, `gate` is twice as wide as `y` and holds both, and `up` is absent.
struct GateCall {
  Tensor gate, up, y;
  GateOptions options;
};

/// Tells a third view from the options or the executor of the fused form.
template <class Y>
using IfOutput = std::enable_if_t<std::is_convertible_v<const Y&, AnyView>, int>;

TKERN_FN Status check_activation(Activation activation) {
  TKERN_REQUIRE(activation >= Activation::silu && activation <= Activation::relu_squared,
                "activation: %d is none of the Activation values", static_cast<int>(activation));
  return {};
}

TKERN_FN Status make_activation_call(const ConstAnyView& x, const AnyView& y, Activation activation,
                                     ActivationCall& call) {
  TKERN_TRY(check_activation(activation));
  TKERN_REQUIRE(activation != Activation::clamped_silu,
                "activation: clamped_silu needs a gate and its partner");
  call.activation = activation;
  TKERN_TRY(make_tensor("x", x, 1, 4, kFloatFormats, call.x));
  TKERN_TRY(make_tensor_like("y", y, call.x, call.y));
  return check_output("y", call.y, {{"x", call.x, Alias::in_place}});
}

TKERN_FN Status check_gate_options(const GateOptions& options) {
  TKERN_TRY(check_activation(options.activation));
  if (options.activation != Activation::clamped_silu) return {};
  TKERN_TRY(check_positive("alpha", static_cast<double>(options.alpha)));
  return check_positive("limit", static_cast<double>(options.limit));
}

TKERN_FN Status make_gate_call(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y,
                               const GateOptions& options, GateCall& call) {
  TKERN_TRY(check_gate_options(options));
  TKERN_REQUIRE(!options.interleaved, "interleaved: needs gate and up in one tensor");
  call.options = options;
  TKERN_TRY(make_tensor("gate", gate, 1, 4, kFloatFormats, call.gate));
  TKERN_TRY(make_tensor_like("up", up, call.gate, call.up));
  TKERN_TRY(make_tensor_like("y", y, call.gate, call.y));
  return check_output("y", call.y, {{"gate", call.gate, Alias::in_place}, {"up", call.up, Alias::in_place}});
}

TKERN_FN Status make_fused_gate_call(const ConstAnyView& gate_up, const AnyView& y,
                                     const GateOptions& options, GateCall& call) {
  TKERN_TRY(check_gate_options(options));
  call.options = options;
  TKERN_TRY(make_tensor("gate_up", gate_up, 1, 4, kFloatFormats, call.gate));
  TKERN_REQUIRE(call.gate.width() % 2 == 0, "gate_up: the width must be even, not %lld",
                lld(call.gate.width()));
  Tensor half = call.gate;
  half.extents[3] /= 2;
  TKERN_TRY(make_tensor_like("y", y, half, call.y));
  if (options.interleaved) return check_output("y", call.y, {{"gate_up", call.gate}});
  call.gate = call.up = half;
  if (!half.empty()) call.up.data += row_bytes(half.format, half.width());
  return check_output("y", call.y,
                      {{"gate_up", call.gate, Alias::in_place}, {"gate_up", call.up, Alias::in_place}});
}

}  // namespace detail
}  // namespace tkern
