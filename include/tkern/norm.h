// RMSNorm and its fused forms.
#pragma once

#include "tkern/cpu/norm.h"
#include "tkern/spec/norm.h"

namespace tkern {

/// Normalizes each row.
///
///     y = x / sqrt(mean(x^2) + eps) * (weight_offset + weight)
///
/// Shapes:   x and y are [..., width] in one format; weight is [width] in any float format.
/// Aliasing: `y` may be exactly `x`.
/// Accuracy: right even where the squares overflow f32.
template <class X, class Weight, class Y>
TKERN_FN Status rms_norm(const X& x, const Weight& weight, const Y& y, const NormOptions& options = {},
                         const Executor& executor = {}) {
  detail::NormCall call;
  TKERN_TRY(detail::make_norm_call({x, {}, {}, weight, {}, y}, options, call));
  detail::cpu::run<detail::floats_of<X, Y>, detail::floats_of<Weight>>(call, executor);
  return {};
}

}  // namespace tkern
