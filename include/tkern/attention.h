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
// Bits:     a sequence's result does not depend on the threads, the rest of the batch, or where its keys lie,
//           unless the options name a shared prefix.
#pragma once

#include <cstdint>

#include "tkern/attention_plan.h"
#include "tkern/cpu/backend.h"
#include "tkern/cpu/merge.h"

namespace tkern {
namespace detail {

TKERN_FN void execute(const AttentionPlan& plan, const Executor& executor) {
  const cpu::Plan& steps = PlanAccess::state(plan).plan;
  const int workers = min_of(steps.workers, worker_count(executor, steps.work, steps.tasks));
  for_each_worker(executor, workers, [&](int worker) { run_attention(plan, worker, workers); });
  if (plan.needs_finish()) {
    const int mergers = min_of(steps.merge_workers, workers);
    for_each_worker(executor, mergers, [&](int worker) { finish_attention(plan, worker, mergers); });
  }
}

namespace seam {

template <FormatSet Queries, FormatSet Keys, FormatSet Values>
TKERN_FN Status attend(const Cpu& backend, AttentionFormats<Queries, Keys, Values> formats,
                       const AttentionWork& work) {
  const int threads = thread_count(backend.executor);
  const auto plan_and_run = [&](const AttentionCall& call, const Scratch& scratch) -> Status {
    AttentionPlan plan;
    TKERN_TRY(Planner(threads, plan, /*fixed_mask=*/true).run(formats, AttentionWork{call, scratch}));
    in_standard_environment([&] { execute(plan, backend.executor); });
    return {};
  };
  const auto merge = [&](const MergeCall& call) { return backend.run(RowFormats<kFloatFormats>{}, call); };
  return cpu::attend_sharing_prefixes(work.call, work.scratch, threads, plan_and_run, merge);
}

TKERN_FN size_t attention_scratch(const Cpu& backend, const AttentionLimits& limits) {
  return attention_scratch_bytes(limits, thread_count(backend.executor));
}

}  // namespace seam
}  // namespace detail

/// Shapes: q and out are [batch, head, token, dim]; k and v are [batch, kv head, key, dim].
template <class K, class V, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status attention(const Q& q, const K& k, const V& v, const Out& out, Scratch scratch,
                          const AttentionOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::attention(detail::seam::Cpu{executor}, q, k, v, out, scratch, options);
}

/// Sequences of different lengths that lie end to end.
///
/// Shapes: q and out are [token, head, dim]; k and v are [key, kv head, dim].
template <class K, class V, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status ragged_attention(const Q& q, const K& k, const V& v, const RaggedBatch& batch, const Out& out,
                                 Scratch scratch, const AttentionOptions& options = {},
                                 const Executor& executor = {}) {
  return detail::seam::ragged_attention(detail::seam::Cpu{executor}, q, k, v, batch, out, scratch, options);
}

/// Prefill chunks and decode tokens together, over a paged cache. Causal unless the options say otherwise.
///
/// Shapes: q and out are [token, head, dim], sequences end to end. The pages are views of
///         [page, kv head, slot, dim], or PageLists. Pass a pool of [page, slot, kv head, dim] as
///         `.transposed(1, 2)`.
template <class KPages, class VPages, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status paged_attention(const Q& q, const KPages& k_pages, const VPages& v_pages,
                                const PageTable& table, const Out& out, Scratch scratch,
                                const AttentionOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::paged_attention(detail::seam::Cpu{executor}, q, k_pages, v_pages, table, out, scratch,
                                       options);
}

/// Each query token attends to its own list of blocks. Causal unless the options say otherwise.
///
/// Shapes: q and out are [token, head, dim], with one list for each token. A list's blocks may be unordered,
///         empty or leave gaps, but must not overlap. The keys of a mask or of page_mass are counted in
///         position order, without the gaps. Neighboring tokens that name the very same array of blocks are
///         one sequence, and read each block once.
template <class K, class V, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status block_attention(const Q& q, const BlockList<K, V>* lists, int64_t list_count,
                                int64_t kv_heads, const Out& out, Scratch scratch,
                                const AttentionOptions& options = {}, const Executor& executor = {}) {
  return detail::seam::block_attention(detail::seam::Cpu{executor}, q, lists, list_count, kv_heads, out,
                                       scratch, options);
}

}  // namespace tkern
