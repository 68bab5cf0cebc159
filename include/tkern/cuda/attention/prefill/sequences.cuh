// The sequences of a call as the prefill kernels see them: with block lists, the runs of tokens that name one
// list.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/block_lists.cuh"
#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

TKERN_DEVICE_FN bool has_lists(const Problem& problem) { return rarely(problem.index.lists != nullptr); }

TKERN_DEVICE_FN const SortedList& list_of(const Problem& problem, const Sequence& sequence) {
  return problem.index.lists[sequence.first_token];
}

TKERN_DEVICE_FN int count_sequences(const Problem& problem) {
  const auto bound = static_cast<int>(problem.call.sequences);
  return has_lists(problem) ? problem.index.runs_before[bound] : bound;
}

TKERN_DEVICE_FN Sequence find_sequence(const Problem& problem, int s) {
  if (!has_lists(problem)) return sequence_at(problem.call, s);
  const int first_token = problem.index.run_starts[s];
  const SortedList& list = problem.index.lists[first_token];
  return {0, first_token, list.run_tokens, list.keys, 0, nullptr};
}

TKERN_DEVICE_FN KeySpan seen_by(const Problem& problem, const Sequence& sequence, int query) {
  const AttentionCall& call = problem.call;
  const KeyRange range = visible_keys(call.visibility, query_position(call, sequence, query),
                                      has_lists(problem) ? kMaxSpan : sequence.keys);
  if (!has_lists(problem)) return {static_cast<int>(range.begin), static_cast<int>(range.end)};
  return {keys_before(list_of(problem, sequence), range.begin),
          keys_before(list_of(problem, sequence), range.end)};
}

/// Whether the queries may lie anywhere, and not one after another.
TKERN_DEVICE_FN bool has_own_positions(const Problem& problem) {
  return problem.call.positions.present() || has_lists(problem);
}

/// The keys that a sequence with queries is staged over. Where the queries have their own positions, that
/// is all of them, and each task narrows Task::live to what it sees itself.
TKERN_DEVICE_FN KeySpan live_keys(const Problem& problem, const Sequence& sequence) {
  const AttentionCall& call = problem.call;
  if (has_own_positions(problem)) return {0, static_cast<int>(sequence.keys)};
  const int64_t first = (call.has_query_start ? call.query_start : sequence.keys - sequence.queries);
  return {static_cast<int>(visible_keys(call.visibility, first, sequence.keys).begin),
          static_cast<int>(visible_keys(call.visibility, first + sequence.queries - 1, sequence.keys).end)};
}

TKERN_DEVICE_FN int splits_of(const Problem& problem, int queries, int keys) {
  return count_splits(problem.split_rule, problem.parts, queries, keys, problem.group.value,
                      static_cast<int>(problem.call.kv_heads()));
}

/// For a whole block: whether a batch that looks like a decode step turns out to be one. The stream waits for
/// this answer, and a scheduler would take much longer over it.
TKERN_DEVICE_FN bool is_all_decode(const Problem& problem) {
  const Tensor& starts = problem.call.query_starts;
  if (!problem.beside_decode || !starts.present()) return false;
  admit_next_kernel();
  bool has_prompt = false;
#pragma unroll 1
  for (uint32_t s = threadIdx.x; s < problem.call.sequences; s += blockDim.x)
    has_prompt |= index_at(starts, s + 1) - index_at(starts, s) > problem.decode_queries;
  return __syncthreads_or(has_prompt ? 1 : 0) == 0;
}

/// For merge_splits.
struct Splitter {
  TKERN_DEVICE_FN SplitSequence find(const Problem& problem, int s) {
    const Sequence sequence = find_sequence(problem, s);
    const auto queries = static_cast<int>(sequence.queries);
    const bool ours = queries > problem.decode_queries;
    return split_sequence(sequence, s,
                          ours ? splits_of(problem, queries, static_cast<int>(sequence.keys)) : 1);
  }

  TKERN_DEVICE_FN int count(const Problem& problem) { return count_sequences(problem); }
};

}  // namespace tkern::detail::gpu::prefill
