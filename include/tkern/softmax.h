// Scaled, masked softmax.
#pragma once

#include "tkern/cpu/softmax.h"
#include "tkern/spec/softmax.h"

namespace tkern {

/// Turns each row of scores into weights.
///
///     y = softmax(scale * scores + mask)
///
/// Shapes:   scores and y are [..., keys] in one format.
/// Aliasing: `y` may be exactly `scores`.
/// Edges:    a row with no visible key gives zeros. Excluded scores may hold any bytes.
template <class Scores, class Y>
TKERN_FN Status softmax(const Scores& scores, const Y& y, const SoftmaxOptions& options = {},
                        const Executor& executor = {}) {
  detail::SoftmaxCall call;
  TKERN_TRY(detail::make_softmax_call(scores, y, options, call));
  detail::cpu::run<detail::floats_of<Scores, Y>>(call, executor);
  return {};
}

}  // namespace tkern
