// Fused attention over dense, ragged, paged or block-list KV. The score matrix is never stored.
//
//     out = softmax(softcap(scale * q . k) + alibi + mask) . v
//
// For all four functions:
// Formats:  q and out are each in any float format. K and V are each in any float or compressed format.
// Heads:    query head h reads KV head h / (heads / kv heads). Head sizes are 1 to 1024, and V's may differ
//           from K's or be a slice of K's memory.
// Scratch:  attention_scratch_bytes says how much.
// Aliasing: `out` may be exactly `q`.
// Edges:    a row that sees no key gives zeros. Keys that a row does not see may hold any bytes.
// Bits:     a sequence's result does not depend on the threads, the rest of the batch, or where its keys lie.
#pragma once

#include <cstdint>

#include "tkern/attention_plan.h"

namespace tkern {
namespace detail {

TKERN_FN Status execute(const Status& planned, const AttentionPlan& plan, const Executor& executor) {
  TKERN_TRY(planned);
  const cpu::Plan& steps = PlanAccess::state(plan).plan;
  const int workers = steps.workers;
  for_each_worker(executor, workers, [&](int worker) { run_attention(plan, worker, workers); });
  if (plan.needs_finish()) {
    const int mergers = steps.merge_workers;
    for_each_worker(executor, mergers, [&](int worker) { finish_attention(plan, worker, mergers); });
  }
  return {};
}

}  // namespace detail

/// Shapes: q and out are [batch, head, token, dim]; k and v are [batch, kv head, key, dim].
template <class K, class V>
TKERN_FN Status attention(const ConstAnyView& q, const K& k, const V& v, const AnyView& out, Scratch scratch,
                          const AttentionOptions& options = {}, const Executor& executor = {}) {
  AttentionPlan plan;
  const int threads = detail::thread_count(executor);
  return detail::execute(plan_attention(q, k, v, out, scratch, options, threads, plan), plan, executor);
}

/// Sequences of different lengths that lie end to end.
///
/// Shapes: q and out are [token, head, dim]; k and v are [key, kv head, dim].
template <class K, class V>
TKERN_FN Status ragged_attention(const ConstAnyView& q, const K& k, const V& v, const RaggedBatch& batch,
                                 const AnyView& out, Scratch scratch, const AttentionOptions& options = {},
                                 const Executor& executor = {}) {
  AttentionPlan plan;
  const int threads = detail::thread_count(executor);
  return detail::execute(plan_ragged_attention(q, k, v, batch, out, scratch, options, threads, plan), plan,
                         executor);
}

/// Prefill chunks and decode tokens together, over a paged cache. Causal unless the options say otherwise.
///
/// Shapes: q and out are [token, head, dim], sequences end to end. The pages are views of
///         [page, kv head, slot, dim], or PageLists. Pass a pool of [page, slot, kv head, dim] as
///         `.transposed(1, 2)`.
template <class KPages, class VPages>
TKERN_FN Status paged_attention(const ConstAnyView& q, const KPages& k_pages, const VPages& v_pages,
                                const PageTable& table, const AnyView& out, Scratch scratch,
                                const AttentionOptions& options = {}, const Executor& executor = {}) {
  AttentionPlan plan;
  const int threads = detail::thread_count(executor);
  return detail::execute(
      plan_paged_attention(q, k_pages, v_pages, table, out, scratch, options, threads, plan), plan, executor);
}

/// Each query token attends to its own list of blocks. Causal unless the options say otherwise.
///
/// Shapes: q and out are [token, head, dim], with one list for each token. A list's blocks may be unordered,
///         empty or leave gaps, but must not overlap. The keys of a mask or of page_mass are counted in
///         position order, without the gaps. Neighboring tokens that name the very same array of blocks are
///         one sequence, and read each block once.
template <class K, class V>
TKERN_FN Status block_attention(const ConstAnyView& q, const BlockList<K, V>* lists, int64_t list_count,
                                int64_t kv_heads, const AnyView& out, Scratch scratch,
                                const AttentionOptions& options = {}, const Executor& executor = {}) {
  AttentionPlan plan;
  const int threads = detail::thread_count(executor);
  return detail::execute(
      plan_block_attention(q, lists, list_count, kv_heads, out, scratch, options, threads, plan), plan,
      executor);
}

}  // namespace tkern
