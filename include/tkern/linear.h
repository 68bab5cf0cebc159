// The linear projection, on weights as a checkpoint stores them.
#pragma once

#include "tkern/cpu/linear.h"
#include "tkern/spec/linear.h"

namespace tkern {

/// Multiplies each row by a matrix that is read in place.
///
///     y = x . weight^T + bias
///
/// Shapes:   x is [..., inputs], weight [outputs, inputs] and y [..., outputs], each in any float format.
/// Aliasing: none.
/// Bits:     a row's result does not depend on the threads, nor on how many rows the call has.
template <class Weight>
TKERN_FN Status linear(const ConstAnyView& x, const Weight& weight, const AnyView& y,
                       const LinearOptions& options = {}, const Executor& executor = {}) {
  detail::LinearCall call;
  TKERN_TRY(detail::make_linear_call(x, weight, y, options, call));
  detail::cpu::run<detail::floats_of<Weight>>(call, executor);
  return {};
}

}  // namespace tkern
