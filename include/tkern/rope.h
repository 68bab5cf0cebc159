// Rotary position embedding: building cos and sin tables, and rotating with them.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/rope.h"
#include "tkern/cpu/rope_table.h"
#include "tkern/seam/rope.h"

namespace tkern {

/// Builds the tables from the caller's frequencies.
///
///     cos[row, i] = magnitude * cos(positions[row] * values[i])    likewise sin
///
/// Shapes:   cos and sin are f32 [rows, pairs]; positions is [rows], or `{}` for 0, 1, 2 and so on.
/// Accuracy: angles are formed and reduced in double, so far positions are as exact as near ones.
template <class Cos, class Sin, class Positions = ConstAnyView>
TKERN_FN Status rope_table(const RopeFrequencies& frequencies, const Positions& positions, const Cos& cos,
                           const Sin& sin, const Executor& executor = {}) {
  return detail::seam::rope_table(detail::seam::Cpu{executor}, frequencies, positions, cos, sin);
}

/// Builds the tables from a model's settings. The rotary size is twice the width of `cos`.
template <class Cos, class Sin, class Positions = ConstAnyView>
TKERN_FN Status rope_table(const RopeConfig& config, const Positions& positions, const Cos& cos,
                           const Sin& sin, const Executor& executor = {}) {
  return detail::seam::rope_table(detail::seam::Cpu{executor}, config, positions, cos, sin);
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
template <class X, class Y, class Cos = ConstAnyView, class Sin = ConstAnyView,
          class Positions = ConstAnyView>
TKERN_FN Status rope(const X& x, const Cos& cos, const Sin& sin, const Positions& positions, const Y& y,
                     const RopeOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::rope(detail::seam::Cpu{executor}, x, cos, sin, positions, y, options);
}

/// Rotates q and k, which may differ in their number of heads, with one look at the tables.
///
/// Aliasing: `q_out` may be exactly `q`, and `k_out` exactly `k`.
template <class Q, class K, class QOut, class KOut, class Cos = ConstAnyView, class Sin = ConstAnyView,
          class Positions = ConstAnyView>
TKERN_FN Status rope_qk(const Q& q, const K& k, const Cos& cos, const Sin& sin, const Positions& positions,
                        const QOut& q_out, const KOut& k_out, const RopeOptions& options = {},
                        const Executor& executor = {}) {
  return detail::seam::rope_qk(detail::seam::Cpu{executor}, q, k, cos, sin, positions, q_out, k_out, options);
}

}  // namespace tkern
