// Attention in two steps, for engines that enter a kernel from every thread and offer no barrier inside it.
// Plan once on one thread; call run_attention from every thread; then, after the engine's own barrier,
// finish_attention from every thread. The result has the bits of the one-step functions in attention.h, whose
// arguments these share. A plan checks a shared prefix, but reads it for each sequence.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/cpu/attention.h"
#include "tkern/cpu/attention/prefix.h"
#include "tkern/seam/attention.h"

namespace tkern {

namespace detail {

struct PlanState {
  cpu::Plan plan;
  void (*launch)(const cpu::AttentionStep& step, const Executor& executor) = nullptr;  ///< Null if it failed.
};

struct PlanAccess {
  template <class Plan>
  TKERN_HOST_MEMBER static auto& state(Plan& plan) {
    return plan.state_;
  }
};

}  // namespace detail

/// Refers to the call's arrays and scratch. It can run again on new q, K, V and mask values, as long as the
/// tables and lengths stay as they were planned and nothing else has used the scratch.
class AttentionPlan {
 public:
  /// If not, finish_attention has nothing to do.
  [[nodiscard]] TKERN_HOST_MEMBER bool needs_finish() const {
    return state_.launch != nullptr && state_.plan.merges > 0;
  }

 private:
  friend struct detail::PlanAccess;
  detail::PlanState state_;
};

/// Scratch that serves any attention call within `limits` on up to `threads` threads. It grows with the
/// logarithm of the keys, never with queries times keys. SIZE_MAX if the limits are negative or overflow.
TKERN_FN size_t attention_scratch_bytes(const AttentionLimits& limits, int threads = 1) {
  const size_t plain = detail::cpu::scratch_bound(limits, threads);
  if (plain == SIZE_MAX) return SIZE_MAX;
  return plain + detail::min_of(detail::cpu::prefix_scratch_bytes(limits), SIZE_MAX - plain);
}

namespace detail {

namespace seam {

/// A free function, since a lambda in a member would have external linkage.
TKERN_FN Status plan_on_this_cpu(const Scratch& scratch, int threads, cpu::Plan& plan) {
  return in_standard_environment([&] { return cpu::make_plan(scratch, threads, cpu::target_info(), plan); });
}

/// A back end that stops at the plan. It drops the old plan first, so that no failure leaves that runnable.
class Planner {
 public:
  static constexpr Memory kMemory = Memory::host;

  TKERN_HOST_MEMBER Planner(int threads, AttentionPlan& plan, bool fixed_mask = false)
      : threads_(threads), state_(PlanAccess::state(plan)) {
    state_.launch = nullptr;
    state_.plan.fixed_mask = fixed_mask;
  }

  template <FormatSet Queries, FormatSet Keys, FormatSet Values>
  TKERN_HOST_MEMBER Status run(AttentionFormats<Queries, Keys, Values> /*formats*/,
                               const AttentionWork& work) const {
    TKERN_REQUIRE(threads_ >= 1, "threads: must be positive, not %d", threads_);
    state_.plan.call = work.call;
    TKERN_TRY(plan_on_this_cpu(work.scratch, threads_, state_.plan));
    state_.launch = cpu::run<Keys, Values, cpu::AttentionStep>;
    return {};
  }

 private:
  int threads_;
  PlanState& state_;
};

}  // namespace seam

TKERN_FN void launch(const AttentionPlan& plan, cpu::Phase phase, int thread, int threads) {
  const PlanState& state = PlanAccess::state(plan);
  if (state.launch != nullptr) state.launch({&state.plan, phase, thread, threads}, {});
}

}  // namespace detail

template <class K, class V, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status plan_attention(const Q& q, const K& k, const V& v, const Out& out, Scratch scratch,
                               const AttentionOptions& options, int threads, AttentionPlan& plan) {
  return detail::seam::attention(detail::seam::Planner(threads, plan), q, k, v, out, scratch, options);
}

template <class K, class V, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status plan_ragged_attention(const Q& q, const K& k, const V& v, const RaggedBatch& batch,
                                      const Out& out, Scratch scratch, const AttentionOptions& options,
                                      int threads, AttentionPlan& plan) {
  return detail::seam::ragged_attention(detail::seam::Planner(threads, plan), q, k, v, batch, out, scratch,
                                        options);
}

template <class KPages, class VPages, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status plan_paged_attention(const Q& q, const KPages& k_pages, const VPages& v_pages,
                                     const PageTable& table, const Out& out, Scratch scratch,
                                     const AttentionOptions& options, int threads, AttentionPlan& plan) {
  return detail::seam::paged_attention(detail::seam::Planner(threads, plan), q, k_pages, v_pages, table, out,
                                       scratch, options);
}

template <class K, class V, class Q = ConstAnyView, class Out = AnyView>
TKERN_FN Status plan_block_attention(const Q& q, const BlockList<K, V>* lists, int64_t list_count,
                                     int64_t kv_heads, const Out& out, Scratch scratch,
                                     const AttentionOptions& options, int threads, AttentionPlan& plan) {
  return detail::seam::block_attention(detail::seam::Planner(threads, plan), q, lists, list_count, kv_heads,
                                       out, scratch, options);
}

/// Computes this thread's share. Call it once for each `thread` in [0, threads), at the same time or not.
/// `threads` may differ from the number planned; those beyond it return at once. A failed plan does nothing.
TKERN_FN void run_attention(const AttentionPlan& plan, int thread, int threads) {
  detail::launch(plan, detail::cpu::Phase::tasks, thread, threads);
}

/// Merges the partial results of long sequences, once every run_attention has returned.
TKERN_FN void finish_attention(const AttentionPlan& plan, int thread, int threads) {
  if (plan.needs_finish()) detail::launch(plan, detail::cpu::Phase::merges, thread, threads);
}

}  // namespace tkern
