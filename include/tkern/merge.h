// Merging attention that was computed over separate sets of keys.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/merge.h"
#include "tkern/seam/parts.h"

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
template <class Out, class LogSumExp = AnyView>
TKERN_FN Status merge_attention(const AttentionPart* parts, int64_t count, const Out& out,
                                const LogSumExp& log_sum_exp = {}, const Executor& executor = {}) {
  return detail::seam::merge_attention(detail::seam::Cpu{executor}, parts, count, out, log_sum_exp);
}

}  // namespace tkern
