// The linear projection, on weights as a checkpoint stores them.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/linear.h"
#include "tkern/seam/rows.h"

namespace tkern {

/// Multiplies each row by a matrix that is read in place.
///
///     y = x . weight^T + bias
///
/// Shapes:   x is [..., inputs], weight [outputs, inputs] and y [..., outputs], each in any float format.
/// Aliasing: none.
/// Bits:     a row's result does not depend on the threads, nor on how many rows the call has.
template <class Weight, class X = ConstAnyView, class Y = AnyView>
TKERN_FN Status linear(const X& x, const Weight& weight, const Y& y, const LinearOptions& options = {},
                       const Executor& executor = {}) {
  return detail::seam::linear(detail::seam::Cpu{executor}, x, weight, y, options);
}

}  // namespace tkern
