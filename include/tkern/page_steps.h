// The halves of attention, for engines that choose pages themselves. A page is a view of
// [kv head, token, dim] in any format; pages may differ in format and length. They are templates so that
// only a source file that calls them compiles them.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/page_steps.h"
#include "tkern/seam/parts.h"

namespace tkern {

/// Scores every token of the pages, in their order, for every query.
///
///     logits[query, head, token] = scale * q[query, head] . key[token]
///
/// Shapes:   q is [query, head, dim] in a float format; logits is f32 [query, head, all tokens].
/// Aliasing: none.
template <class Q, class Logits = AnyView>
TKERN_FN Status score_pages(const Q& q, const PageViews& key_pages, const Logits& logits,
                            const PageStepOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::score_pages(detail::seam::Cpu{executor}, q, key_pages, logits, options);
}

/// Adds the weighted values of the pages to an accumulator.
///
///     out[query, head] += sum over tokens of weights[query, head, token] * value[token]
///
/// Shapes:   weights is f32 [query, head, all tokens]; out is f32 [query, head, dim].
/// Aliasing: none.
template <class Weights, class Out = AnyView>
TKERN_FN Status mix_pages(const Weights& weights, const PageViews& value_pages, const Out& out,
                          const PageStepOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::mix_pages(detail::seam::Cpu{executor}, weights, value_pages, out, options);
}

/// Attention of every query over all the pages, with its intermediate results. Scores the pages whose logits
/// are not in `options.known_logits`, takes the softmax, and mixes the values.
///
/// Shapes:   as above, with one value page of the same length for each key page. `out` is overwritten.
/// Aliasing: `weights` may be exactly `logits`.
template <class Q, class Logits = AnyView, class Weights = AnyView, class Out = AnyView>
TKERN_FN Status decode_step(const Q& q, const PageViews& key_pages, const PageViews& value_pages,
                            const Logits& logits, const Weights& weights, const Out& out,
                            const PageStepOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::decode_step(detail::seam::Cpu{executor}, q, key_pages, value_pages, logits, weights,
                                   out, options);
}

}  // namespace tkern
