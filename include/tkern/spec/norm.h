// Options and argument checks of the RMSNorm family.
#pragma once

#include <cmath>

#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern {

struct NormOptions {
  float eps = 1e-6F;
  /// The gain is weight_offset + weight: 0 for Llama, 1 for Qwen3.5 and Gemma.
  float weight_offset = 0.0F;
};

namespace detail {

/// update, gate and sum are each optional; the activations share one shape and format.
struct NormCall {
  Tensor x, update, gate, weight, sum, y;
  NormOptions options;
};

struct NormArguments {
  ConstAnyView x, update, gate, weight;
  AnyView sum, y;
};

TKERN_FN Status check_norm_options(const NormOptions& options) {
  TKERN_REQUIRE(options.eps >= 0.0F && options.eps <= kLargestFloat, "eps: must be finite and not negative");
  TKERN_REQUIRE(fabsf(options.weight_offset) <= kLargestFloat, "weight_offset: must be finite");
  return {};
}

TKERN_FN Status make_norm_call(const NormArguments& arguments, const NormOptions& options, NormCall& call) {
  TKERN_TRY(check_norm_options(options));
  call.options = options;
  TKERN_TRY(make_tensor("x", arguments.x, 1, 4, kFloatFormats, call.x));
  TKERN_TRY(make_tensor("weight", arguments.weight, 1, 1, kFloatFormats, call.weight));
  TKERN_TRY(check_shape("weight", call.weight, {call.x.width()}));
  TKERN_TRY(make_tensor_like("y", arguments.y, call.x, call.y));
  if (arguments.update.present())
    TKERN_TRY(make_tensor_like("update", arguments.update, call.x, call.update));
  if (arguments.gate.present()) TKERN_TRY(make_tensor_like("gate", arguments.gate, call.x, call.gate));
  if (arguments.sum.present()) TKERN_TRY(make_tensor_like("sum", arguments.sum, call.x, call.sum));
  const Neighbor x{"x", call.x, Alias::in_place};
  const Neighbor update{"update", call.update, Alias::in_place};
  TKERN_TRY(check_output("sum", call.sum, {x, update, {"weight", call.weight}, {"y", call.y}}));
  return check_output("y", call.y,
                      {x, update, {"gate", call.gate, Alias::in_place}, {"weight", call.weight}});
}

}  // namespace detail
}  // namespace tkern
