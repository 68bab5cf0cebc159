// How a linear attention call is cut into tasks, and the memory of a thread.
#pragma once

#include <cstdint>

#include "tkern/core/executor.h"
#include "tkern/spec/linear_attention.h"

namespace tkern::detail::cpu {

/// Work within a chunk grows with its length. At 16 tokens it is a sixth of that on a 128 by 128 state.
inline constexpr int64_t kChunkTokens = 16;
/// Fewer tokens than this do not pay for copying the state into panels and back.
inline constexpr int64_t kFewestChunkedTokens = 6;
/// Value channels in the widest panel of any target.
inline constexpr int64_t kColumnStep = 32;
/// Bringing a state from memory takes as long as this many of its tokens.
inline constexpr int64_t kTokensPerVisit = 4;

/// A sequence's first tokens go in chunks, and the others one at a time.
TKERN_FN int64_t chunked_tokens(const StateTables& tables, const StateSequence& sequence) {
  const int64_t tokens = first_snapshot(tables, sequence);
  return tokens >= kFewestChunkedTokens ? tokens : 0;
}

/// Floats from one row of key channels to the next. The extra line spreads the rows over the cache's sets.
TKERN_FN int64_t key_row_floats(int64_t key_dim) { return round_up(key_dim, 16) + 16; }

struct ChunkMemory {
  float* state;    ///< [panel, key channel, column]
  float* readers;  ///< [token, k or q, key channel], times the decay since the chunk began
  float* writers;  ///< [token, key channel]: k times the decay until the chunk ends
  float* values;   ///< [token, value channel], and then the outputs
};

TKERN_FN ChunkMemory take_chunk_memory(Arena& arena, int64_t key_dim, int64_t value_dim) {
  const int64_t columns = round_up(value_dim, kColumnStep), row = key_row_floats(key_dim);
  return {arena.take<float>(columns, round_up(key_dim, 4)), arena.take<float>(2 * kChunkTokens, row),
          arena.take<float>(kChunkTokens, row), arena.take<float>(kChunkTokens, columns)};
}

TKERN_FN size_t chunk_memory_bytes(int64_t key_dim, int64_t value_dim) {
  Arena arena;
  take_chunk_memory(arena, key_dim, value_dim);
  return arena.bytes();
}

TKERN_FN size_t linear_scratch_bound(const LinearAttentionLimits& limits, int threads) {
  if (!are_valid(limits)) return SIZE_MAX;
  if (limits.tokens < kFewestChunkedTokens) return 0;
  return chunk_memory_bytes(limits.key_dim, limits.value_dim) * static_cast<size_t>(threads);
}

/// Some value channels of one head of one sequence. Channels do not touch each other, so where they are cut
/// changes no bit.
struct StateTask {
  StateSequence sequence;
  int64_t head, first_column, columns;
};

/// Numbers the tasks by sequence, head and column, and gives each worker a run of them of equal cost.
class StatePlan {
 public:
  TKERN_HOST_MEMBER StatePlan(const LinearAttentionCall& call, const Executor& executor) : call_(call) {
    const StateTables& tables = call.tables;
    int64_t longest = 0;
    for (int64_t s = 0; s < tables.sequences; ++s) {
      const int64_t cost = cost_of(state_sequence(tables, s));
      total_ += cost, longest = max_of(longest, cost);
    }
    // Every part of a head repeats the work on q and k, so heads are cut only if threads would idle.
    const int64_t heads = call.value_heads(), steps = ceil_div(call.value_dim(), kColumnStep);
    const int64_t parts = clamp_to(thread_count(executor) / (heads * (total_ / longest)), 1, steps);
    width_ = ceil_div(steps, parts) * kColumnStep;
    parts_ = ceil_div(call.value_dim(), width_);
    const Work work{total_ * heads * max_of(call.key_dim() * call.value_dim() / 1024, 1) / 64};
    workers_ = worker_count(executor, work, tables.sequences * heads * parts_);
    total_ *= heads * parts_;
  }

  [[nodiscard]] TKERN_HOST_MEMBER int workers() const { return workers_; }

  /// Calls `body(task, next)`, where `next` is the worker's following task or null.
  template <class Body>
  TKERN_HOST_MEMBER void for_each_task(int64_t worker, const Body& body) const {
    const int64_t share = ceil_div(total_, workers_), begin = worker * share, end = begin + share;
    const int64_t tasks = call_.value_heads() * parts_;
    StateTask waiting{};
    for (int64_t s = 0, before = 0; s < call_.tables.sequences && before < end; ++s) {
      const StateSequence sequence = state_sequence(call_.tables, s);
      const int64_t cost = cost_of(sequence);
      if (cost == 0) continue;
      const auto first_from = [&](int64_t mark) {  // a task goes by its middle
        return min_of(ceil_div(max_of(mark - before - cost / 2, 0), cost), tasks);
      };
      for (int64_t i = first_from(begin), last = first_from(end); i < last; ++i) {
        const int64_t column = i % parts_ * width_;
        const StateTask task{sequence, i / parts_, column, min_of(width_, call_.value_dim() - column)};
        if (waiting.columns > 0) body(waiting, &task);
        waiting = task;
      }
      before += cost * tasks;
    }
    if (waiting.columns > 0) body(waiting, nullptr);
  }

 private:
  TKERN_HOST_MEMBER static int64_t cost_of(const StateSequence& sequence) {
    return sequence.length > 0 ? sequence.length + kTokensPerVisit : 0;
  }

  const LinearAttentionCall& call_;
  int64_t total_ = 0, width_ = 0, parts_ = 0;
  int workers_ = 1;
};

}  // namespace tkern::detail::cpu
