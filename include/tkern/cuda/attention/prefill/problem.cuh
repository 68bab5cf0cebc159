// A prefill call as its kernels see it, and the tasks that it is cut into.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/route.h"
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

struct Problem : PrefillPlan {
  ScoreRule rule;
  Extent group, kv_heads, page_size;
  Extent task_rows;        ///< At most the rows of a tile.
  int round;               ///< Of the staging.
  int section_keys;        ///< kSectionBytes in keys of one head.
  float sections_per_key;  ///< Of all heads.
  bool stores_chunks;      ///< Whether rows of out take aligned 16-byte stores in q's format.
  bool copies_slabs;  ///< Whether each slab of K and of V is evenly spaced rows that fill the tile as they
                      ///< are.
  bool has_whole_queries;     ///< Whether rows of q are aligned, and of whole panels.
  bool gathers_keys = false;  ///< Whether threads copy the tiles of K, and not TMA.
  bool draws = false;  ///< Whether the counter hands out the tasks, or they are dealt in a fixed order.
};

/// Keys [begin, end).
struct alignas(8) KeySpan {
  int begin, end;
};

/// A tile of one sequence's rows for one KV head. Rows are (query, head in group), so a group shares each
/// tile of K and V.
struct Task {
  /// As `rows`, with a `first_row` of 2: each row stands for row 0, and none is stored.
  static constexpr int kRehearsal = -1;

  Sequence sequence;
  int s, kv_head;
  int split, splits;
  int first_staged;  ///< Where the tile of key 0 would be staged; far past the capacity if none is.
  int first_row, first_query;
  int rows;       ///< 0 when no task is left.
  KeySpan tiles;  ///< Starts at a multiple of the tile size, and is never empty.
  KeySpan live;   ///< Keys outside it are seen by no row of the task, and are never read.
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

/// What a mask does to a task's tiles. A bit stands for 2^shift tiles, so that any length fits.
struct TileMap {
  static constexpr int kWords = 8;

  /// What a tile that is not hidden needs of the mask: nothing, the digest's bits, or the mask's own entries.
  enum class Work : uint8_t { none, bits, entries };

  int first_tile;
  uint16_t shift;
  Work mixed_work;
  uint32_t seen[kWords], mixed[kWords];

  [[nodiscard]] __device__ __forceinline__ Work work_of(int tile) const {
    const int bit = (tile - first_tile) >> shift;
    return (mixed[bit / 32] >> bit % 32 & 1) != 0 ? mixed_work : Work::none;
  }

  /// The first tile from `tile` on that is not hidden. There must be one.
  [[nodiscard]] __device__ __forceinline__ int next_seen(int tile) const {
    const int bit = (tile - first_tile) >> shift;
    int word = bit / 32;
    uint32_t ahead = seen[word] & ~0U << bit % 32;
    while (ahead == 0) ahead = seen[++word];
    return max(tile, first_tile + ((32 * word + __ffs(static_cast<int>(ahead)) - 1) << shift));
  }
};

/// A task as it lies in shared memory, with the keys that each of its queries sees.
template <int Rows>
struct TaskRecord : Task {
  KeySpan spans[Rows];
  TileMap map;  ///< With a mask.

  [[nodiscard]] __device__ __forceinline__ KeySpan seen_by_row(const Problem& problem, int row) const {
    return spans[query_row(problem, *this, row).query - first_query];
  }

  template <class Tiles>
  [[nodiscard]] __device__ __forceinline__ TileMap::Work mask_work(const Problem& problem, int key) const {
    return Tiles::kBiased && problem.call.mask.present() ? map.work_of(key / Tiles::kKeys)
                                                         : TileMap::Work::none;
  }

  /// The first key of the tile that follows the one at `key`. Tiles that a mask hides are passed over.
  template <class Tiles>
  [[nodiscard]] __device__ __forceinline__ int key_after(const Problem& problem, int key) const {
    key += Tiles::kKeys;
    if (!Tiles::kBiased || !problem.call.mask.present() || key >= tiles.end) return key;
    return map.next_seen(key / Tiles::kKeys) * Tiles::kKeys;
  }
};

TKERN_DEVICE_FN void await_inputs(const Problem& problem) {
  await_earlier_kernels_unless(problem.beside_decode);
}

TKERN_FN ScoreRule make_score_rule(const AttentionCall& call) {
  const bool adds =
      call.alibi_slopes.present() || (call.mask.present() && call.mask.format != Format::boolean);
  const bool rewrites = adds || call.softcap != 0.0F || call.scale < 0x1p-60F || call.scale > 0x1p60F;
  const float unit = rewrites ? 1.0F : call.scale;
  return {rewrites, call.scale,   call.softcap, call.softcap != 0.0F ? 1.0F / call.softcap : 0.0F,
          unit,     unit * kLog2E};
}

TKERN_FN Problem make_problem(const PrefillPlan& plan, int task_rows, int round) {
  const AttentionCall& call = plan.call;
  const auto fills_tile = [&](const KvStore& store) {
    return is_plain_pool(store, call.q.format) && store.dim() == plan.key_dim;
  };
  const bool slabs_in_pages = call.addressing != Addressing::paged || call.k.page_size() % kSlabRows == 0;
  const int64_t key_bytes = 2 * (call.head_dim() + call.value_dim());
  return {plan,
          make_score_rule(call),
          extent_of(call.group()),
          extent_of(call.kv_heads()),
          extent_of(call.k.page_size()),
          extent_of(task_rows),
          round,
          static_cast<int>(kSectionBytes / key_bytes),
          static_cast<float>(key_bytes * call.kv_heads()) / kSectionBytes,
          call.out.format == call.q.format && call.q.format != Format::f32 && has_aligned_rows(call.out) &&
              call.value_dim() % kChunkChannels == 0,
          slabs_in_pages && fills_tile(call.k) && fills_tile(call.v),
          has_aligned_rows(call.q) && call.head_dim() % kPanelChannels == 0};
}

}  // namespace tkern::detail::gpu::prefill
