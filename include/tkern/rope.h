// Rotary position embedding: building cos and sin tables, and rotating with them.
#pragma once

#include "tkern/cpu/rope.h"
#include "tkern/cpu/rope_table.h"
#include "tkern/spec/rope.h"

namespace tkern {

/// Builds the tables from the caller's frequencies.
///
///     cos[row, i] = magnitude * cos(positions[row] * values[i])    likewise sin
///
/// Shapes:   cos and sin are f32 [rows, pairs]; positions is [rows], or `{}` for 0, 1, 2 and so on.
/// Accuracy: angles are formed and reduced in double, so far positions are as exact as near ones.
template <class Cos, class Sin>
TKERN_FN Status rope_table(const RopeFrequencies& frequencies, const ConstAnyView& positions, const Cos& cos,
                           const Sin& sin, const Executor& executor = {}) {
  detail::RopeTableCall call;
  TKERN_TRY(detail::make_rope_table_call(frequencies, positions, cos, sin, detail::Memory::host, call));
  detail::cpu::run<detail::floats_of<Cos, Sin>>(call, executor);
  return {};
}

/// Builds the tables from a model's settings. The rotary size is twice the width of `cos`.
template <class Cos, class Sin>
TKERN_FN Status rope_table(const RopeConfig& config, const ConstAnyView& positions, const Cos& cos,
                           const Sin& sin, const Executor& executor = {}) {
  RopeFrequencies frequencies;
  TKERN_TRY(detail::make_table_frequencies(config, cos, frequencies));
  return rope_table(frequencies, positions, cos, sin, executor);
}

/// Rotates the first 2 * pairs channels of each head by its token's table row, and copies the rest.
///
///     (a, b) becomes (a * cos - b * sin, b * cos + a * sin)
///
/// Shapes:   x and y are [batch, head, token, dim] in one format; leading axes may be left out. For
///           [token, head, dim], pass `.transposed(0, 1)`. cos and sin are [rows, pairs] or
///           [batch, rows, pairs] in any float format. positions names each token's row: [token] or
///           [batch, token], with one more axis in front for M-RoPE; with `{}`, token t takes row t.
/// Aliasing: `y` may be exactly `x`.
template <class X, class Y>
TKERN_FN Status rope(const X& x, const ConstAnyView& cos, const ConstAnyView& sin,
                     const ConstAnyView& positions, const Y& y, const RopeOptions& options = {},
                     const Executor& executor = {}) {
  detail::RopeCall call;
  TKERN_TRY(detail::make_rope_call(x, cos, sin, positions, y, options, detail::Memory::host, call));
  detail::cpu::run<detail::floats_of<X, Y>>(call, executor);
  return {};
}

/// Rotates q and k, which may differ in their number of heads, with one look at the tables.
///
/// Aliasing: `q_out` may be exactly `q`, and `k_out` exactly `k`.
template <class Q, class K, class QOut, class KOut>
TKERN_FN Status rope_qk(const Q& q, const K& k, const ConstAnyView& cos, const ConstAnyView& sin,
                        const ConstAnyView& positions, const QOut& q_out, const KOut& k_out,
                        const RopeOptions& options = {}, const Executor& executor = {}) {
  detail::RopeCall call;
  TKERN_TRY(detail::make_rope_qk_call(q, k, cos, sin, positions, q_out, k_out, options, detail::Memory::host,
                                      call));
  detail::cpu::run<detail::floats_of<Q, K, QOut, KOut>>(call, executor);
  return {};
}

}  // namespace tkern
