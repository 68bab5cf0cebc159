// Attention in parts, on any back end. The contracts are in tkern/merge.h and page_steps.h.
#pragma once

#include <cstdint>

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/merge.h"
#include "tkern/spec/page_steps.h"

namespace tkern::detail::seam {

template <class Backend, class Out, class LogSumExp>
TKERN_FN Status merge_attention(const Backend& backend, const AttentionPart* parts, int64_t count,
                                const Out& out, const LogSumExp& log_sum_exp) {
  TKERN_OUTPUT_RANKS(out, kFloatFormats, 2, 4);
  TKERN_OUTPUT_RANKS(log_sum_exp, kF32Formats, 1, 3);
  MergeCall call;
  TKERN_TRY(make_merge_call(parts, count, output(out), output(log_sum_exp), call));
  return submit<RowFormats<floats_of<Out>>>(backend, call);
}

template <class Input, class Backend>
TKERN_FN Status page_step(const Backend& backend, PageStep step, const PageStepArguments& arguments,
                          const PageStepOptions& options) {
  PageStepCall call;
  TKERN_TRY(make_page_step_call(step, arguments, options, Backend::kMemory, call));
  return submit<AttentionFormats<floats_of<Input>, kKvFormats, kKvFormats>>(backend, call);
}

template <class Backend, class Q, class Logits>
TKERN_FN Status score_pages(const Backend& backend, const Q& q, const PageViews& key_pages,
                            const Logits& logits, const PageStepOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 3);
  TKERN_OUTPUT(logits, kF32Formats, 3);
  return page_step<Q>(backend, PageStep::score, {input(q), key_pages, {}, output(logits), {}, {}}, options);
}

template <class Backend, class Weights, class Out>
TKERN_FN Status mix_pages(const Backend& backend, const Weights& weights, const PageViews& value_pages,
                          const Out& out, const PageStepOptions& options) {
  TKERN_INPUT(weights, kF32Formats, 3);
  TKERN_OUTPUT(out, kF32Formats, 3);
  return page_step<Weights>(backend, PageStep::mix, {{}, {}, value_pages, {}, input(weights), output(out)},
                            options);
}

template <class Backend, class Q, class Logits, class Weights, class Out>
TKERN_FN Status decode_step(const Backend& backend, const Q& q, const PageViews& key_pages,
                            const PageViews& value_pages, const Logits& logits, const Weights& weights,
                            const Out& out, const PageStepOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 3);
  TKERN_OUTPUT(logits, kF32Formats, 3);
  TKERN_OUTPUT(weights, kF32Formats, 3);
  TKERN_OUTPUT(out, kF32Formats, 3);
  return page_step<Q>(backend, PageStep::decode,
                      {input(q), key_pages, value_pages, output(logits), output(weights), output(out)},
                      options);
}

}  // namespace tkern::detail::seam
