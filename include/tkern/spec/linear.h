// Options and argument checks of the linear projection.
#pragma once

#include <cstdint>

#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern {

struct LinearOptions {
  /// [outputs] in any float format, added before the result is rounded.
  ConstAnyView bias = {};
};

namespace detail {

/// weight is [1, 1, outputs, inputs].
struct LinearCall {
  Tensor x, weight, bias, y;
};

TKERN_FN Status make_linear_call(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
                                 const LinearOptions& options, LinearCall& call) {
  TKERN_TRY(make_tensor("x", x, 1, 4, kFloatFormats, call.x));
  TKERN_TRY(make_tensor("weight", weight, 2, 2, kFloatFormats, call.weight));
  const int64_t outputs = call.weight.extents[2];
  TKERN_TRY(check_shape("weight", call.weight, {outputs, call.x.width()}));
  TKERN_TRY(make_tensor("y", y, x.rank, x.rank, kFloatFormats, call.y));
  Tensor wanted = call.x;
  wanted.extents[3] = outputs;
  TKERN_TRY(check_shape("y", call.y, wanted));
  TKERN_TRY(make_optional_tensor("bias", options.bias, 1, 1, kFloatFormats, call.bias));
  if (call.bias.present()) TKERN_TRY(check_shape("bias", call.bias, {outputs}));
  return check_output("y", call.y, {{"x", call.x}, {"weight", call.weight}, {"bias", call.bias}});
}

}  // namespace detail
}  // namespace tkern
