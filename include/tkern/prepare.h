// Everything between the QKV projection and attention, in one pass.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/prepare.h"
#include "tkern/seam/cache.h"

namespace tkern {

/// Normalizes and rotates the heads of q and k, and writes k and v into the cache.
///
///     q_out = hadamard(rope(rms_norm(q)))                          each step only if asked for
///     write_kv(hadamard(rope(rms_norm(k))), v, k_pages, v_pages, slots)
///
/// Shapes:   q and q_out are [token, head, dim], k and v [token, kv head, dim], all in one format; they may
///           be slices of one fused projection. cos, sin and positions are as in `rope`, with no batch axis;
///           pass `{}` for a layer without RoPE. The pages and slots are as in `write_kv`.
/// Aliasing: `q_out` may be exactly `q`. k and v are only read.
/// Accuracy: the same bits as the separate calls.
template <class Q, class K, class V = ConstAnyView, class QOut, class KPages, class VPages = AnyView,
          class Cos = ConstAnyView, class Sin = ConstAnyView, class Positions = ConstAnyView,
          class Slots = ConstAnyView>
TKERN_FN Status prepare_attention(const Q& q, const K& k, const V& v, const Cos& cos, const Sin& sin,
                                  const Positions& positions, const QOut& q_out, const KPages& k_pages,
                                  const VPages& v_pages, const Slots& slots,
                                  const PrepareOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::prepare_attention(detail::seam::Cpu{executor}, q, k, v, cos, sin, positions, q_out,
                                         k_pages, v_pages, slots, options);
}

}  // namespace tkern
