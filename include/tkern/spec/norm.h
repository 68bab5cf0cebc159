// Options and argument checks of the RMSNorm family and the residual add.
#pragma once

#include "tkern/spec/finite.h"
#include "tkern/spec/overlap.h"
#include "tkern/spec/tensor.h"

namespace tkern {

struct NormOptions {
  float eps = 1e-6F;
  /// The gain is weight_offset + weight: 0 for Llama, 1 for Qwen3.5 and Gemma. Without a weight it is 1.
  float weight_offset = 0.0F;
};

namespace detail {

enum class NormKind { plain, add, gated };

struct NormArguments {
  ConstAnyView x, update, gate, weight;
  AnyView sum, y;
};

/// `update` is present in add_rms_norm, with `sum` if that is stored; `gate` in gated_rms_norm.
/// An absent `weight` counts as zeros, and the offset is then 1.
struct NormCall {
  Tensor x, update, gate, weight, sum, y;
  NormOptions options;
};

struct AddCall {
  Tensor x, update, sum;
};

TKERN_FN Status check_norm_options(const NormOptions& options) {
  TKERN_REQUIRE(is_finite(options.eps) && options.eps >= 0, "eps: must be finite and not negative, not %g",
                static_cast<double>(options.eps));
  TKERN_REQUIRE(is_finite(options.weight_offset), "weight_offset: must be finite");
  return {};
}

/// True for a default-constructed View as well as for an absent AnyView.
TKERN_FN bool is_left_out(const AnyView& view) {
  bool blank = view.data == nullptr;
  for (const int64_t extent : view.extents) blank = blank && extent == 0;
  return blank || !view.present();
}

/// One value for each channel of `x`, or none.
TKERN_FN Status make_channel_values(const char* name, const ConstAnyView& view, const Tensor& x,
                                    Tensor& values) {
  TKERN_TRY(make_optional_tensor(name, view, 1, 1, kFloatFormats, values));
  return values.present() ? check_shape(name, values, {x.width()}) : Status{};
}

TKERN_FN Status make_norm_call(const NormArguments& arguments, const NormOptions& options, NormCall& call,
                               NormKind kind = NormKind::plain) {
  TKERN_TRY(check_norm_options(options));
  call.options = options;
  TKERN_TRY(make_tensor("x", arguments.x, 1, 4, kFloatFormats, call.x));
  TKERN_TRY(make_channel_values("weight", arguments.weight, call.x, call.weight));
  if (!call.weight.present()) call.options.weight_offset = 1.0F;
  TKERN_TRY(make_tensor_like("y", arguments.y, call.x, call.y));
  if (kind == NormKind::add || arguments.update.present()) {
    TKERN_TRY(make_tensor_like("update", arguments.update, call.x, call.update));
  }
  if (kind == NormKind::gated || arguments.gate.present()) {
    TKERN_TRY(make_tensor_like("gate", arguments.gate, call.x, call.gate));
  }
  if (!is_left_out(arguments.sum)) TKERN_TRY(make_tensor_like("sum", arguments.sum, call.x, call.sum));
  const Neighbor x{"x", call.x, Alias::in_place};
  const Neighbor update{"update", call.update, Alias::in_place};
  const Neighbor weight{"weight", call.weight};
  TKERN_TRY(check_output("sum", call.sum, {x, update, weight, {"y", call.y}}));
  return check_output("y", call.y, {x, update, weight, {"gate", call.gate, Alias::in_place}});
}

TKERN_FN Status make_add_call(const ConstAnyView& x, const ConstAnyView& update, const AnyView& sum,
                              AddCall& call) {
  TKERN_TRY(make_tensor("x", x, 1, 4, kFloatFormats, call.x));
  TKERN_TRY(make_tensor_like("update", update, call.x, call.update));
  TKERN_TRY(make_tensor_like("sum", sum, call.x, call.sum));
  return check_output("sum", call.sum,
                      {{"x", call.x, Alias::in_place}, {"update", call.update, Alias::in_place}});
}

}  // namespace detail
}  // namespace tkern
