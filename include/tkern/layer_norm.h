// LayerNorm and its residual form.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/layer_norm.h"
#include "tkern/seam/rows.h"

namespace tkern {

/// Centers and normalizes each row.
///
///     y = (x - mean(x)) / sqrt(variance(x) + eps) * (weight_offset + weight) + bias
///
/// Shapes:   x and y are [..., width] in one format; weight and bias are [width], each in any float format.
///           With `{}` for `weight` the gain is 1, and with `{}` for `bias` nothing is added.
/// Aliasing: `y` may be exactly `x`.
/// Accuracy: right however large the mean is beside the deviation, and where the squares overflow f32.
template <class X, class Y>
TKERN_FN Status layer_norm(const X& x, const ConstAnyView& weight, const ConstAnyView& bias, const Y& y,
                           const LayerNormOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::layer_norm(detail::seam::Cpu{executor}, x, weight, bias, y, options);
}

/// Adds a residual and normalizes the result, in one pass over memory.
///
///     sum = x + update
///     y   = layer_norm(sum)
///
/// Shapes:   x, update, sum and y are [..., width] in one format. With `{}` for `sum`, only the norm is
/// stored. Aliasing: `sum` and `y` may each be exactly `x` or `update`. Accuracy: the same bits as add
/// followed by layer_norm.
template <class X, class Update, class Y>
TKERN_FN Status add_layer_norm(const X& x, const Update& update, const ConstAnyView& weight,
                               const ConstAnyView& bias, const AnyView& sum, const Y& y,
                               const LayerNormOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::add_layer_norm(detail::seam::Cpu{executor}, x, update, weight, bias, sum, y, options);
}

}  // namespace tkern
