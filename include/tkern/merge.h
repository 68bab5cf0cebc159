// Merging attention that was computed over separate sets of keys.
#pragma once

#include "tkern/cpu/merge.h"
#include "tkern/spec/merge.h"

namespace tkern {

/// Gives the attention over all the parts' keys.
///
///     log_sum_exp = log(sum of exp(part.log_sum_exp))
///     out         = sum of exp(part.log_sum_exp - log_sum_exp) * part.out
///
/// Shapes:   each out is [..., dim], of rank 2 to 4, in any float format; each log-sum-exp is f32 [...]. An
///           absent `log_sum_exp` is not stored. A part whose log-sum-exp is -inf is empty and is not read;
///           if all are, the result is 0 and -inf. Give sinks to exactly one part.
/// Aliasing: `out` and `log_sum_exp` may be exactly a part's.
template <class Out>
TKERN_FN Status merge_attention(const AttentionPart* parts, int64_t count, const Out& out,
                                const AnyView& log_sum_exp = {}, const Executor& executor = {}) {
  detail::MergeCall call;
  TKERN_TRY(detail::make_merge_call(parts, count, out, log_sum_exp, call));
  detail::cpu::run<detail::floats_of<Out>>(call, executor);
  return {};
}

}  // namespace tkern
