// Attention in two steps, for engines that enter a kernel from every thread and offer no barrier inside it.
// Plan once on one thread; call run_attention from every thread; then, after the engine's own barrier,
// finish_attention from every thread. The result has the bits of the one-step functions in attention.h, whose
// arguments these share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/cpu/attention.h"
#include "tkern/spec/attention_checks.h"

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
  return detail::cpu::scratch_bound(limits, threads);
}

namespace detail {

template <FormatSet Keys, FormatSet Values>
TKERN_FN Status complete_plan(const Status& checked, const Scratch& scratch, int threads,
                              AttentionPlan& plan) {
  PlanState& state = PlanAccess::state(plan);
  state.launch = nullptr;
  TKERN_TRY(checked);
  TKERN_REQUIRE(threads >= 1, "threads: must be positive, not %d", threads);
  TKERN_TRY(cpu::make_plan(scratch, threads, cpu::target_info().lanes, state.plan));
  state.launch = cpu::run<Keys, Values, cpu::AttentionStep>;
  return {};
}

TKERN_FN AttentionCall& fresh_call(AttentionPlan& plan) { return PlanAccess::state(plan).plan.call = {}; }

TKERN_FN void launch(const AttentionPlan& plan, cpu::Phase phase, int thread, int threads) {
  const PlanState& state = PlanAccess::state(plan);
  if (state.launch != nullptr) state.launch({&state.plan, phase, thread, threads}, {});
}

}  // namespace detail

template <class K, class V>
TKERN_FN Status plan_attention(const ConstAnyView& q, const K& k, const V& v, const AnyView& out,
                               Scratch scratch, const AttentionOptions& options, int threads,
                               AttentionPlan& plan) {
  return detail::complete_plan<detail::kv_formats_of<K>, detail::kv_formats_of<V>>(
      detail::make_dense_call({q, out, scratch, options, detail::Memory::host}, k, v,
                              detail::fresh_call(plan)),
      scratch, threads, plan);
}

template <class K, class V>
TKERN_FN Status plan_ragged_attention(const ConstAnyView& q, const K& k, const V& v, const RaggedBatch& batch,
                                      const AnyView& out, Scratch scratch, const AttentionOptions& options,
                                      int threads, AttentionPlan& plan) {
  return detail::complete_plan<detail::kv_formats_of<K>, detail::kv_formats_of<V>>(
      detail::make_ragged_call({q, out, scratch, options, detail::Memory::host}, k, v, batch,
                               detail::fresh_call(plan)),
      scratch, threads, plan);
}

template <class KPages, class VPages>
TKERN_FN Status plan_paged_attention(const ConstAnyView& q, const KPages& k_pages, const VPages& v_pages,
                                     const PageTable& table, const AnyView& out, Scratch scratch,
                                     const AttentionOptions& options, int threads, AttentionPlan& plan) {
  return detail::complete_plan<detail::kv_formats_of<KPages>, detail::kv_formats_of<VPages>>(
      detail::make_paged_call({q, out, scratch, options, detail::Memory::host}, k_pages, v_pages, table,
                              detail::fresh_call(plan)),
      scratch, threads, plan);
}

template <class K, class V>
TKERN_FN Status plan_block_attention(const ConstAnyView& q, const BlockList<K, V>* lists, int64_t list_count,
                                     int64_t kv_heads, const AnyView& out, Scratch scratch,
                                     const AttentionOptions& options, int threads, AttentionPlan& plan) {
  return detail::complete_plan<detail::block_formats<K>, detail::block_formats<V>>(
      detail::make_block_call({q, out, scratch, options, detail::Memory::host}, lists, list_count, kv_heads,
                              detail::fresh_call(plan)),
      scratch, threads, plan);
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
