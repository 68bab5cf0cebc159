// A prefill call as its kernels see it, and the tasks that it is cut into.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/tiles.cuh"
#include "tkern/cuda/device/divisor.h"
#include "tkern/spec/score.h"

namespace tkern::detail::gpu::prefill {

/// A size that the kernels multiply and divide by, in the signed arithmetic of their indices.
struct Extent {
  int value;
  Divisor divisor;

  [[nodiscard]] __device__ __forceinline__ int quotient(int number) const {
    return static_cast<int>(divisor.divide(static_cast<uint32_t>(number)));
  }
};

TKERN_FN Extent extent_of(int64_t value) { return {static_cast<int>(value), divisor_of(value)}; }

/// How a dot product becomes a score. With only a plain positive scale it is left as it is, and the scale
/// goes into the exponential for free.
struct ScoreRule {
  bool rewrites;
  float scale, softcap, inverse_softcap;
  float unit;       ///< What a value of 1 in a tile of scores stands for.
  float log2_unit;  ///< The same in base 2.
};

struct Problem {
  AttentionCall call;
  ScoreRule rule;
  Extent group, page_size;
  Extent task_rows;    ///< At most the rows of a tile.
  int decode_queries;  ///< Sequences with no more queries than this are not ours.
  int section_keys;    ///< kSectionBytes in keys of one head.
  bool stores_chunks;  ///< Whether rows of out take aligned 16-byte stores in q's format.
  bool copies_slabs;   ///< Whether each slab of K and of V is evenly spaced rows that fill the tile as they
                       ///< are.
  uint32_t* counter;   ///< Hands out tasks; null where they are dealt in a fixed order.
};

/// Keys [begin, end).
struct alignas(8) KeySpan {
  int begin, end;
};

/// A tile of one sequence's rows for one KV head. Rows are (query, head in group), so a group shares each
/// tile of K and V.
struct Task {
  Sequence sequence;
  int kv_head;
  int first_row, first_query;
  int rows;       ///< 0 when no task is left.
  KeySpan tiles;  ///< Starts at a multiple of the tile size, and is never empty.
  KeySpan live;   ///< Keys outside it are seen by no query of the sequence, and are never read.
};

struct QueryRow {
  int query, head, token;
};

/// Rows past the task's last stand for the last.
TKERN_DEVICE_FN QueryRow query_row(const Problem& problem, const Task& task, int row) {
  const int index = task.first_row + min(row, task.rows - 1);
  const int query = problem.group.quotient(index);
  return {query, task.kv_head * problem.group.value + (index - query * problem.group.value),
          static_cast<int>(task.sequence.first_token) + query};
}

/// A task as it lies in shared memory, with the keys that each of its queries sees.
template <int Rows>
struct TaskRecord : Task {
  KeySpan spans[Rows];

  [[nodiscard]] __device__ __forceinline__ KeySpan seen_by_row(const Problem& problem, int row) const {
    return spans[query_row(problem, *this, row).query - first_query];
  }
};

TKERN_FN ScoreRule make_score_rule(const AttentionCall& call) {
  const bool rewrites = reshapes_scores(call) || call.scale < 0x1p-60F || call.scale > 0x1p60F;
  const float unit = rewrites ? 1.0F : call.scale;
  return {rewrites, call.scale,   call.softcap, call.softcap != 0.0F ? 1.0F / call.softcap : 0.0F,
          unit,     unit * kLog2E};
}

/// Whether a pool's rows can be copied without conversion.
TKERN_FN bool is_plain_pool(const KvStore& store, Format format) {
  return store.list == nullptr && store.pool.format == format && has_aligned_rows(store.pool);
}

template <class Tiles>
TKERN_FN Problem make_problem(const PrefillPlan& plan) {
  const AttentionCall& call = plan.call;
  const auto fills_tile = [&](const KvStore& store) {
    return is_plain_pool(store, call.q.format) && store.dim() == Tiles::kDim;
  };
  const bool slabs_in_pages = call.addressing != Addressing::paged || call.k.page_size() % kSlabRows == 0;
  const int64_t key_bytes = 2 * (call.head_dim() + call.value_dim());
  return {call,
          make_score_rule(call),
          extent_of(call.group()),
          extent_of(call.k.page_size()),
          extent_of(Tiles::kRows),
          plan.decode_queries,
          static_cast<int>(kSectionBytes / key_bytes),
          call.out.format == call.q.format && has_aligned_rows(call.out) &&
              call.value_dim() % kChunkChannels == 0,
          slabs_in_pages && fills_tile(call.k) && fills_tile(call.v),
          nullptr};
}

}  // namespace tkern::detail::gpu::prefill
