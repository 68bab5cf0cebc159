// RMSNorm and its fused forms.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/norm.h"
#include "tkern/seam/rows.h"

namespace tkern {

/// Normalizes each row.
///
///     y = x / sqrt(mean(x^2) + eps) * (weight_offset + weight)
///
/// Shapes:   x and y are [..., width] in one format; weight is [width] in any float format.
///           With `{}` for `weight`, here and below, the gain is 1.
/// Aliasing: `y` may be exactly `x`.
/// Accuracy: right even where the squares overflow f32.
template <class X, class Weight = ConstAnyView, class Y>
TKERN_FN Status rms_norm(const X& x, const Weight& weight, const Y& y, const NormOptions& options = {},
                         const Executor& executor = {}) {
  return detail::seam::rms_norm(detail::seam::Cpu{executor}, x, weight, y, options);
}

/// Adds a residual and normalizes the result, in one pass over memory.
///
///     sum = x + update
///     y   = sum / sqrt(mean(sum^2) + eps) * (weight_offset + weight)
///
/// Shapes:   x, update, sum and y are [..., width] in one format; weight is [width].
///           With `{}` for `sum`, only the norm is stored.
/// Aliasing: `sum` and `y` may each be exactly `x` or `update`.
/// Accuracy: the same bits as add followed by rms_norm.
template <class X, class Update, class Weight = ConstAnyView, class Y>
TKERN_FN Status add_rms_norm(const X& x, const Update& update, const Weight& weight, const AnyView& sum,
                             const Y& y, const NormOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::add_rms_norm(detail::seam::Cpu{executor}, x, update, weight, sum, y, options);
}

/// Normalizes each row and gates it, as Gated DeltaNet layers do.
///
///     y = x / sqrt(mean(x^2) + eps) * (weight_offset + weight) * silu(gate)
///
/// Shapes:   x, gate and y are [..., width] in one format; weight is [width].
/// Aliasing: `y` may be exactly `x` or `gate`.
template <class X, class Gate, class Weight = ConstAnyView, class Y>
TKERN_FN Status gated_rms_norm(const X& x, const Gate& gate, const Weight& weight, const Y& y,
                               const NormOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::gated_rms_norm(detail::seam::Cpu{executor}, x, gate, weight, y, options);
}

/// The residual connection.
///
///     sum = x + update
///
/// Shapes:   all are [..., width] in one format.
/// Aliasing: `sum` may be exactly `x` or `update`.
template <class X, class Update, class Sum>
TKERN_FN Status add(const X& x, const Update& update, const Sum& sum, const Executor& executor = {}) {
  return detail::seam::add(detail::seam::Cpu{executor}, x, update, sum);
}

}  // namespace tkern
