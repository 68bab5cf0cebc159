// A call whose sequences share their first pages, as several plain calls.
//
// A run of such sequences becomes two calls and a merge. In one, all its queries are a single sequence over
// the prefix, which is thus read and decoded once. The other has each sequence's own keys.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/cpu/attention/plan.h"
#include "tkern/spec/merge.h"
#include "tkern/spec/shared_prefix.h"

namespace tkern::detail::cpu {

/// The most query rows in a run, which bounds the scratch for its two results.
inline constexpr int64_t kPrefixRunRows = 4096;
/// With fewer shared keys, or fewer rows on each KV head, the further calls cost more than they save.
inline constexpr int64_t kLeastPrefixKeys = 256;
inline constexpr int64_t kLeastPrefixRows = 12;

/// The tables of one run, and its results over the prefix and over the other keys.
struct PrefixMemory {
  int64_t *query_starts, *page_starts, *kv_lens;
  float *outs[2], *log_sum_exps[2];
};

TKERN_FN PrefixMemory take_prefix_memory(Arena& arena, const AttentionLimits& limits) {
  const int64_t rows = min_of(
      min_of(limits.query_tokens, kPrefixRunRows) * min_of(limits.heads, kPrefixRunRows), kPrefixRunRows);
  const int64_t dim = limits.value_dim != 0 ? limits.value_dim : limits.head_dim;
  PrefixMemory memory{};
  for (int64_t** table : {&memory.query_starts, &memory.page_starts, &memory.kv_lens})
    *table = arena.take<int64_t>(min_of(limits.sequences, kMaxSpan) + 1);
  for (float*& out : memory.outs) out = arena.take<float>(rows, dim);
  for (float*& log_sum_exp : memory.log_sum_exps) log_sum_exp = arena.take<float>(rows);
  return memory;
}

/// What sharing needs besides the scratch of the plain calls.
TKERN_FN size_t prefix_scratch_bytes(const AttentionLimits& limits) {
  if (limits.sequences < 2) return 0;
  Arena arena;
  take_prefix_memory(arena, limits);
  return arena.bytes();
}

/// Where positions count for more than causal order, or bits are promised, the sequences stay whole.
TKERN_FN bool may_share_prefix(const AttentionCall& call) {
  return prefix_group_count(call) > 0 && call.sequences > 1 && !call.out.empty() && !has_bias(call) &&
         !call.positions.present() && !call.has_query_start && call.visibility.left == kOpenSide &&
         call.visibility.chunk == 0 && !call.page_mass.present() && !call.chunk_invariant &&
         !call.key_indices.present();
}

/// The sequences of `group` from `first` on whose queries all follow the prefix, as far as a run has room.
/// `keys` is 0 if they gain nothing; it has one sequence at least.
TKERN_FN PrefixGroup next_run(const AttentionCall& call, const PrefixGroup& group, int64_t first) {
  int64_t end = first, tokens = 0;
  for (; end < group.end; ++end) {
    const Sequence sequence = sequence_at(call, end);
    if (sequence.keys - sequence.queries < group.keys ||
        (tokens + sequence.queries) * call.heads() > kPrefixRunRows)
      break;
    tokens += sequence.queries;
  }
  const bool gains =
      end - first > 1 && group.keys >= kLeastPrefixKeys && tokens * call.group() >= kLeastPrefixRows;
  return {first, max_of(end, first + 1), gains ? group.keys : 0};
}

TKERN_FN Tensor index_row(int64_t* entries, int64_t count) {
  return {static_cast<Byte*>(static_cast<void*>(entries)), Format::i64, 1, {1, 1, 1, count}, {}};
}

/// The call for the sequences of `run`, without their first run.keys keys. Its tables lie in `memory`.
TKERN_FN AttentionCall rest_of_run(const AttentionCall& whole, const PrefixGroup& run,
                                   const PrefixMemory& memory) {
  const int64_t first_token = sequence_at(whole, run.begin).first_token, count = run.end - run.begin;
  memory.query_starts[0] = memory.page_starts[count] = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Sequence sequence = sequence_at(whole, run.begin + i);
    memory.query_starts[i + 1] = memory.query_starts[i] + sequence.queries;
    memory.page_starts[i] = (sequence.pages - whole.pages.data) / stride_unit(whole.pages.format) +
                            run.keys / whole.k.page_size();
    memory.kv_lens[i] = sequence.keys - run.keys;
  }
  AttentionCall call = whole;
  call.sequences = count;
  call.query_starts = index_row(memory.query_starts, count + 1);
  call.page_starts = index_row(memory.page_starts, count + 1);
  call.kv_lens = index_row(memory.kv_lens, count);
  call.last_page_lens = {};
  for (Tensor* rows : {&call.q, &call.out, &call.log_sum_exp, &call.tree_mask}) {
    if (!rows->present()) continue;
    rows->data = rows->row(0, 0, first_token);
    rows->extents[2] = memory.query_starts[count];
  }
  return call;
}

/// Sends a call's results to f32 memory, and describes them there.
TKERN_FN AttentionPart redirect(AttentionCall& call, float* out, float* log_sum_exp) {
  const int64_t heads = call.heads(), tokens = call.q.extents[2], dim = call.value_dim();
  const auto rows = [&](void* data, int64_t width) {
    return Tensor{static_cast<Byte*>(data),
                  Format::f32,
                  3,
                  {1, heads, tokens, width},
                  {0, 4 * tokens * width, 4 * width}};
  };
  call.out = rows(out, dim);
  call.log_sum_exp = rows(log_sum_exp, 1);
  return {view(out, heads, tokens, dim), view(log_sum_exp, heads, tokens)};
}

template <class Attend, class Merge>
TKERN_FN Status attend_run(const AttentionCall& whole, const PrefixGroup& run, const PrefixMemory& memory,
                           const Attend& attend, const Merge& merge) {
  AttentionCall call = rest_of_run(whole, run, memory);
  if (run.keys == 0) return attend(call);
  const Tensor out = call.out, log_sum_exp = call.log_sum_exp;
  const AttentionPart rest = redirect(call, memory.outs[1], memory.log_sum_exps[1]);
  TKERN_TRY(attend(call));

  call.sequences = 1;
  memory.query_starts[1] = call.q.extents[2];
  memory.page_starts[0] -= run.keys / whole.k.page_size();
  memory.kv_lens[0] = run.keys;
  call.visibility = {};
  call.sinks = call.tree_mask = {};
  const AttentionPart parts[] = {redirect(call, memory.outs[0], memory.log_sum_exps[0]), rest};
  TKERN_TRY(attend(call));
  return merge(MergeCall{parts, 2, out, log_sum_exp});
}

/// Runs a checked call through `attend(call, scratch)` and `merge(call)`. With too little scratch to share
/// its prefixes, the call stays whole.
template <class Attend, class Merge>
TKERN_FN Status attend_sharing_prefixes(const AttentionCall& call, const Scratch& scratch, int threads,
                                        const Attend& attend, const Merge& merge) {
  if (!may_share_prefix(call)) return attend(call, scratch);
  AttentionLimits limits = limits_of(call);
  const size_t plain_bytes = scratch_bound(limits, threads);
  limits.sequences = call.sequences;
  const size_t bytes = prefix_scratch_bytes(limits);
  if (scratch.bytes < bytes || scratch.bytes - bytes < plain_bytes) return attend(call, scratch);
  Arena arena(scratch.data);
  const PrefixMemory memory = take_prefix_memory(arena, limits);
  const Scratch rest{static_cast<Byte*>(scratch.data) + bytes, scratch.bytes - bytes};
  const auto attend_part = [&](const AttentionCall& part) { return attend(part, rest); };

  int64_t done = 0;  // Sequences that gain nothing wait, to go in one call.
  const auto catch_up = [&](int64_t end) {
    return done == end ? Status{} : attend_run(call, {done, end, 0}, memory, attend_part, merge);
  };
  for (int64_t g = 0; g < prefix_group_count(call); ++g) {
    const PrefixGroup group = prefix_group_at(call, g);
    for (int64_t first = group.begin; first < group.end;) {
      const PrefixGroup run = next_run(call, group, first);
      first = run.end;
      if (run.keys == 0) continue;
      TKERN_TRY(catch_up(run.begin));
      TKERN_TRY(attend_run(call, run, memory, attend_part, merge));
      done = run.end;
    }
  }
  return catch_up(call.sequences);
}

}  // namespace tkern::detail::cpu
