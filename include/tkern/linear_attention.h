// Linear attention: the gated delta rule and its relatives.
#pragma once

#include <cstddef>

#include "tkern/cpu/backend.h"
#include "tkern/cpu/linear_attention.h"
#include "tkern/seam/recurrent.h"

namespace tkern {

/// Scratch that serves any linear_attention call within `limits`, on an executor of `threads`. SIZE_MAX if
/// the limits are out of range.
TKERN_FN size_t linear_attention_scratch_bytes(const LinearAttentionLimits& limits, int threads = 1) {
  return detail::cpu::linear_scratch_bound(limits, detail::max_of(threads, 1));
}

namespace detail::seam {

TKERN_FN size_t linear_attention_scratch(const Cpu& backend, const LinearAttentionLimits& limits) {
  return linear_attention_scratch_bytes(limits, thread_count(backend.executor));
}

}  // namespace detail::seam

/// Advances each sequence's state S by its tokens, and reads it after each.
///
///     S  *= exp(decay)
///     S  += outer(k, beta * (v - k @ S)), or outer(k, v) without beta
///     out = scale * q @ S
///
/// Shapes:   q and k are [token, key head, key dim]; v and out are [token, value head, value dim].
///           state is f32 [slot, value head, key dim, value dim], and either of its last two axes may be the
///           contiguous one.
/// Aliasing: `out` may be exactly `v`.
/// Edges:    subnormal numbers may count as 0.
/// Bits:     a sequence's result does not depend on the threads, the rest of the batch, or its slot.
template <class Q, class K, class V, class State, class Out>
TKERN_FN Status linear_attention(const Q& q, const K& k, const V& v, const State& state,
                                 const StateBatch& batch, const Out& out, Scratch scratch,
                                 const LinearAttentionOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::linear_attention(detail::seam::Cpu{executor}, q, k, v, state, batch, out, scratch,
                                        options);
}

}  // namespace tkern
