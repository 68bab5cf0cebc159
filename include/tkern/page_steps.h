// The halves of attention, for engines that choose pages themselves. A page is a view of
// [kv head, token, dim] in any format; pages may differ in format and length. They are templates so that
// only a source file that calls them compiles them.
#pragma once

#include "tkern/cpu/page_steps.h"
#include "tkern/spec/page_steps.h"

namespace tkern {
namespace detail {

template <class>
TKERN_FN Status run_page_step(PageStep step, const PageStepArguments& arguments,
                              const PageStepOptions& options, const Executor& executor) {
  PageStepCall call;
  TKERN_TRY(make_page_step_call(step, arguments, options, Memory::host, call));
  cpu::run<kKvFormats, kKvFormats>(call, executor);
  return {};
}

}  // namespace detail

/// Scores every token of the pages, in their order, for every query.
///
///     logits[query, head, token] = scale * q[query, head] . key[token]
///
/// Shapes:   q is [query, head, dim] in a float format; logits is f32 [query, head, all tokens].
/// Aliasing: none.
template <class Q>
TKERN_FN Status score_pages(const Q& q, const PageViews& key_pages, const AnyView& logits,
                            const PageStepOptions& options = {}, const Executor& executor = {}) {
  return detail::run_page_step<Q>(detail::PageStep::score, {q, key_pages, {}, logits, {}, {}}, options,
                                  executor);
}

/// Adds the weighted values of the pages to an accumulator.
///
///     out[query, head] += sum over tokens of weights[query, head, token] * value[token]
///
/// Shapes:   weights is f32 [query, head, all tokens]; out is f32 [query, head, dim].
/// Aliasing: none.
template <class Weights>
TKERN_FN Status mix_pages(const Weights& weights, const PageViews& value_pages, const AnyView& out,
                          const PageStepOptions& options = {}, const Executor& executor = {}) {
  return detail::run_page_step<Weights>(detail::PageStep::mix, {{}, {}, value_pages, {}, weights, out},
                                        options, executor);
}

/// Attention of every query over all the pages, with its intermediate results. Scores the pages whose logits
/// are not in `options.known_logits`, takes the softmax, and mixes the values.
///
/// Shapes:   as above, with one value page of the same length for each key page. `out` is overwritten.
/// Aliasing: `weights` may be exactly `logits`.
template <class Q>
TKERN_FN Status decode_step(const Q& q, const PageViews& key_pages, const PageViews& value_pages,
                            const AnyView& logits, const AnyView& weights, const AnyView& out,
                            const PageStepOptions& options = {}, const Executor& executor = {}) {
  return detail::run_page_step<Q>(detail::PageStep::decode, {q, key_pages, value_pages, logits, weights, out},
                                  options, executor);
}

}  // namespace tkern
