// The operations that work row by row, on any back end. Their contracts are in the public headers.
#pragma once

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/activation.h"
#include "tkern/spec/hadamard.h"
#include "tkern/spec/layer_norm.h"
#include "tkern/spec/linear.h"
#include "tkern/spec/norm.h"
#include "tkern/spec/softmax.h"

namespace tkern::detail::seam {

template <class Backend, class X, class Weight, class Y>
TKERN_FN Status rms_norm(const Backend& backend, const X& x, const Weight& weight, const Y& y,
                         const NormOptions& options) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_INPUT(weight, kFloatFormats, 1);
  TKERN_OUTPUT_LIKE(y, x);
  NormCall call;
  TKERN_TRY(make_norm_call({input(x), {}, {}, input(weight), {}, output(y)}, options, call));
  return submit<RowFormats<floats_of<X, Y>, floats_of<Weight>>>(backend, call);
}

template <class Backend, class X, class Update, class Weight, class Y>
TKERN_FN Status add_rms_norm(const Backend& backend, const X& x, const Update& update, const Weight& weight,
                             const AnyView& sum, const Y& y, const NormOptions& options) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_INPUT_LIKE(update, x);
  TKERN_INPUT(weight, kFloatFormats, 1);
  TKERN_OUTPUT_LIKE(y, x);
  NormCall call;
  TKERN_TRY(make_norm_call({input(x), input(update), {}, input(weight), sum, output(y)}, options, call,
                           NormKind::add));
  return submit<RowFormats<floats_of<X, Update, Y>, floats_of<Weight>>>(backend, call);
}

template <class Backend, class X, class Gate, class Weight, class Y>
TKERN_FN Status gated_rms_norm(const Backend& backend, const X& x, const Gate& gate, const Weight& weight,
                               const Y& y, const NormOptions& options) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_INPUT_LIKE(gate, x);
  TKERN_INPUT(weight, kFloatFormats, 1);
  TKERN_OUTPUT_LIKE(y, x);
  NormCall call;
  TKERN_TRY(make_norm_call({input(x), {}, input(gate), input(weight), {}, output(y)}, options, call,
                           NormKind::gated));
  return submit<RowFormats<floats_of<X, Gate, Y>, floats_of<Weight>>>(backend, call);
}

template <class Backend, class X, class Y>
TKERN_FN Status layer_norm(const Backend& backend, const X& x, const ConstAnyView& weight,
                           const ConstAnyView& bias, const Y& y, const LayerNormOptions& options) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_OUTPUT_LIKE(y, x);
  LayerNormCall call;
  TKERN_TRY(
      make_layer_norm_call({input(x), {}, {}, weight, {}, output(y)}, bias, options, NormKind::plain, call));
  return submit<RowFormats<floats_of<X, Y>>>(backend, call);
}

template <class Backend, class X, class Update, class Y>
TKERN_FN Status add_layer_norm(const Backend& backend, const X& x, const Update& update,
                               const ConstAnyView& weight, const ConstAnyView& bias, const AnyView& sum,
                               const Y& y, const LayerNormOptions& options) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_INPUT_LIKE(update, x);
  TKERN_OUTPUT_LIKE(y, x);
  LayerNormCall call;
  TKERN_TRY(make_layer_norm_call({input(x), input(update), {}, weight, sum, output(y)}, bias, options,
                                 NormKind::add, call));
  return submit<RowFormats<floats_of<X, Update, Y>>>(backend, call);
}

template <class Backend, class X, class Update, class Sum>
TKERN_FN Status add(const Backend& backend, const X& x, const Update& update, const Sum& sum) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_INPUT_LIKE(update, x);
  TKERN_OUTPUT_LIKE(sum, x);
  AddCall call;
  TKERN_TRY(make_add_call(input(x), input(update), output(sum), call));
  return submit<RowFormats<floats_of<X, Update, Sum>>>(backend, call);
}

template <class Backend, class X, class Y>
TKERN_FN Status activate(const Backend& backend, const X& x, const Y& y, Activation activation) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_OUTPUT_LIKE(y, x);
  ActivationCall call;
  TKERN_TRY(make_activation_call(input(x), output(y), activation, call));
  return submit<RowFormats<floats_of<X, Y>>>(backend, call);
}

template <class Backend, class Gate, class Up, class Y>
TKERN_FN Status gated_activation(const Backend& backend, const Gate& gate, const Up& up, const Y& y,
                                 const GateOptions& options) {
  TKERN_INPUT_RANKS(gate, kFloatFormats, 1, 4);
  TKERN_INPUT_LIKE(up, gate);
  TKERN_OUTPUT_LIKE(y, gate);
  GateCall call;
  TKERN_TRY(make_gate_call(input(gate), input(up), output(y), options, call));
  return submit<RowFormats<floats_of<Gate, Up, Y>>>(backend, call);
}

template <class Backend, class GateUp, class Y>
TKERN_FN Status gated_activation(const Backend& backend, const GateUp& gate_up, const Y& y,
                                 const GateOptions& options) {
  TKERN_INPUT_RANKS(gate_up, kFloatFormats, 1, 4);
  TKERN_OUTPUT_LIKE(y, gate_up);
  GateCall call;
  TKERN_TRY(make_fused_gate_call(input(gate_up), output(y), options, call));
  return submit<RowFormats<floats_of<GateUp, Y>>>(backend, call);
}

template <class Backend, class Scores, class Y>
TKERN_FN Status softmax(const Backend& backend, const Scores& scores, const Y& y,
                        const SoftmaxOptions& options) {
  TKERN_INPUT_RANKS(scores, kFloatFormats, 1, 4);
  TKERN_OUTPUT_LIKE(y, scores);
  SoftmaxCall call;
  TKERN_TRY(make_softmax_call(input(scores), output(y), options, call));
  return submit<RowFormats<floats_of<Scores, Y>>>(backend, call);
}

template <class Backend, class X, class Y>
TKERN_FN Status hadamard(const Backend& backend, const X& x, const Y& y) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_OUTPUT_LIKE(y, x);
  HadamardCall call;
  TKERN_TRY(make_hadamard_call(input(x), output(y), call));
  return submit<RowFormats<floats_of<X, Y>>>(backend, call);
}

template <class Backend, class X, class Weight, class Y>
TKERN_FN Status linear(const Backend& backend, const X& x, const Weight& weight, const Y& y,
                       const LinearOptions& options) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 1, 4);
  TKERN_INPUT(weight, kFloatFormats, 2);
  TKERN_OUTPUT_RANKS(y, kFloatFormats, 1, 4);
  LinearCall call;
  TKERN_TRY(make_linear_call(input(x), input(weight), output(y), options, call));
  return submit<RowFormats<floats_of<Weight>>>(backend, call);
}

}  // namespace tkern::detail::seam
