// Scaled, masked softmax.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/softmax.h"
#include "tkern/seam/rows.h"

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
  return detail::seam::softmax(detail::seam::Cpu{executor}, scores, y, options);
}

}  // namespace tkern
