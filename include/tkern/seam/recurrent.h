// The operations that carry a state, on any back end. The contracts are in tkern/linear_attention.h and
// tkern/causal_conv.h.
#pragma once

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/causal_conv.h"
#include "tkern/spec/linear_attention.h"

namespace tkern::detail::seam {

/// The back end has a `linear_attention_scratch(backend, limits)`.
template <class Backend, class Q, class K, class V, class State, class Out>
TKERN_FN Status linear_attention(const Backend& backend, const Q& q, const K& k, const V& v,
                                 const State& state, const StateBatch& batch, const Out& out, Scratch scratch,
                                 const LinearAttentionOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 3);
  TKERN_INPUT_LIKE(k, q);
  TKERN_INPUT_LIKE(v, q);
  TKERN_OUTPUT(state, kF32Formats, 4);
  TKERN_OUTPUT_LIKE(out, q);
  LinearAttentionCall call;
  TKERN_TRY(make_linear_attention_call({input(q), input(k), input(v), output(state), output(out)}, batch,
                                       scratch, options, Backend::kMemory, call));
  if (call.out.empty()) return {};
  TKERN_TRY(check_scratch_size(scratch, linear_attention_scratch(backend, limits_of(call))));
  return submit<RowFormats<floats_of<Q, K, V, Out>>>(backend, call);
}

template <class Backend, class X, class Weight, class State, class Out>
TKERN_FN Status causal_conv(const Backend& backend, const X& x, const Weight& weight, const State& state,
                            const StateBatch& batch, const Out& out, const ConvOptions& options) {
  TKERN_INPUT(x, kFloatFormats, 2);
  TKERN_INPUT(weight, kFloatFormats, 2);
  TKERN_OUTPUT(state, kFloatFormats, 3);
  TKERN_OUTPUT_LIKE(out, x);
  ConvCall call;
  TKERN_TRY(make_conv_call({input(x), input(weight), output(state), output(out)}, batch, options,
                           Backend::kMemory, call));
  if (call.out.empty()) return {};
  return submit<RowFormats<floats_of<X, Out>>>(backend, call);
}

}  // namespace tkern::detail::seam
