// RoPE on any back end. The contracts are in tkern/rope.h.
#pragma once

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/rope.h"

namespace tkern::detail::seam {

template <class Backend, class Positions, class Cos, class Sin>
TKERN_FN Status rope_table(const Backend& backend, const RopeFrequencies& frequencies,
                           const Positions& positions, const Cos& cos, const Sin& sin) {
  TKERN_INPUT(positions, kIndexFormats, 1);
  TKERN_OUTPUT(cos, kF32Formats, 2);
  TKERN_OUTPUT_LIKE(sin, cos);
  RopeTableCall call;
  TKERN_TRY(
      make_rope_table_call(frequencies, input(positions), output(cos), output(sin), Backend::kMemory, call));
  return submit<RowFormats<floats_of<Cos, Sin>>>(backend, call);
}

template <class Backend, class Positions, class Cos, class Sin>
TKERN_FN Status rope_table(const Backend& backend, const RopeConfig& config, const Positions& positions,
                           const Cos& cos, const Sin& sin) {
  RopeFrequencies frequencies;
  TKERN_TRY(make_table_frequencies(config, output(cos), frequencies));
  return seam::rope_table(backend, frequencies, positions, cos, sin);
}

template <class Backend, class X, class Cos, class Sin, class Positions, class Y>
TKERN_FN Status rope(const Backend& backend, const X& x, const Cos& cos, const Sin& sin,
                     const Positions& positions, const Y& y, const RopeOptions& options) {
  TKERN_INPUT_RANKS(x, kFloatFormats, 2, 4);
  TKERN_INPUT_RANKS(cos, kFloatFormats, 2, 3);
  TKERN_INPUT_LIKE(sin, cos);
  TKERN_INPUT_RANKS(positions, kIndexFormats, 1, 3);
  TKERN_OUTPUT_LIKE(y, x);
  RopeCall call;
  TKERN_TRY(make_rope_call(input(x), input(cos), input(sin), input(positions), output(y), options,
                           Backend::kMemory, call));
  return submit<RowFormats<floats_of<X, Y>>>(backend, call);
}

template <class Backend, class Q, class K, class Cos, class Sin, class Positions, class QOut, class KOut>
TKERN_FN Status rope_qk(const Backend& backend, const Q& q, const K& k, const Cos& cos, const Sin& sin,
                        const Positions& positions, const QOut& q_out, const KOut& k_out,
                        const RopeOptions& options) {
  TKERN_INPUT_RANKS(q, kFloatFormats, 2, 4);
  TKERN_INPUT_LIKE(k, q);
  TKERN_INPUT_RANKS(cos, kFloatFormats, 2, 3);
  TKERN_INPUT_LIKE(sin, cos);
  TKERN_INPUT_RANKS(positions, kIndexFormats, 1, 3);
  TKERN_OUTPUT_LIKE(q_out, q);
  TKERN_OUTPUT_LIKE(k_out, k);
  RopeCall call;
  TKERN_TRY(make_rope_qk_call(input(q), input(k), input(cos), input(sin), input(positions), output(q_out),
                              output(k_out), options, Backend::kMemory, call));
  return submit<RowFormats<floats_of<Q, K, QOut, KOut>>>(backend, call);
}

}  // namespace tkern::detail::seam
