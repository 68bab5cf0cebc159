// Masks, trees and ALiBi, on a slab of scores whose first row is `first_row` of its task.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/digest.cuh"
#include "tkern/cuda/attention/prefill/sequences.cuh"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu::prefill {

/// What a thread knows of the mask in one tile. It is read before the product, which hides the wait.
struct TileMask {
  TileMap::Work work = TileMap::Work::none;
  KeptKeys kept[2] = {};
};

/// Where a thread's two rows lie in the digest.
class DigestRows {
 public:
  DigestRows() = default;

  __device__ __forceinline__ DigestRows(const Problem& problem, const Task& task, int first_row) {
    const MaskDigest& digest = problem.digest;
    if (digest.kept == nullptr) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const QueryRow row = query_row(problem, task, first_row + slab_row(half));
      const int first = digest_tile(digest, task.sequence.batch, row.head, 0) * digest.tokens;
      starts_[half] = (first + min(row.token, digest.tokens - 1)) * 4 + lane_index() % 4;
    }
  }

  [[nodiscard]] __device__ __forceinline__ TileMask read(const MaskDigest& digest, int tile,
                                                         TileMap::Work work) const {
    if (work != TileMap::Work::bits) return {work};
    const KeptKeys* kept = digest.kept + min(tile, digest.tiles - 1) * digest.tokens * 4;
    return {work, {kept[starts_[0]], kept[starts_[1]]}};
  }

 private:
  int starts_[2] = {};
};

template <Format F, int Blocks>
TKERN_DEVICE_FN void add_mask_entries(const Problem& problem, const Task& task, int first_row, int first_key,
                                      float (&scores)[Blocks][4]) {
  const Tensor& mask = problem.call.mask;
  const Byte* rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const QueryRow row = query_row(problem, task, first_row + slab_row(half));
    rows[half] = mask.row(task.sequence.batch, row.head, row.token);
  }
  const int own_key = first_key + slab_column(), last = last_column(mask);
  for_each_element(scores, [&](float& score, int half, int column) {
    const int key = min(own_key + column, last);
    const float bias = F == Format::boolean ? mask_bias(rows[half], F, key) : load_float(rows[half], F, key);
    score = bias == -kInfinity ? bias : score + bias;
  });
}

template <int Blocks>
TKERN_DEVICE_FN void apply_mask(const Problem& problem, const Task& task, int first_row, int first_key,
                                const TileMask& mask, float (&scores)[Blocks][4]) {
  if (mask.work == TileMap::Work::none) return;
  if (rarely(mask.work == TileMap::Work::entries)) {
    return with_device_format<kMaskFormats>(problem.call.mask.format, [&](auto format) {
      add_mask_entries<decltype(format)::value>(problem, task, first_row, first_key, scores);
    });
  }
  for_each_element(scores, [&](float& score, int half, int column) {
    score = (mask.kept[half] & bit_of(column)) != 0 ? score : -kInfinity;
  });
}

template <int Blocks>
TKERN_DEVICE_FN void apply_alibi(const Problem& problem, const Task& task, int first_row, int first_key,
                                 float (&scores)[Blocks][4]) {
  const AttentionCall& call = problem.call;
  float slope[2];
  int64_t position[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const QueryRow row = query_row(problem, task, first_row + slab_row(half));
    slope[half] = load_float(call.alibi_slopes.data, call.alibi_slopes.format, row.head);
    position[half] = query_position(call, task.sequence, row.query);
  }
  const int own_key = first_key + slab_column();
  if (has_lists(problem)) {
    // Blocks may leave gaps. Each lane looks up the keys of its own number, modulo 32.
    if (task.sequence.keys == 0) return;
    int64_t own = 0;
    for_each_element(scores, [&](float& score, int half, int column) {
      if (half == 0 && column % kWarpSize == 0) {
        const int key = first_key + column + ((lane_index() - first_key) & (kWarpSize - 1));
        own = position_in_list(list_of(problem, task.sequence),
                               min(key, static_cast<int>(task.sequence.keys) - 1));
      }
      const int64_t key_position = __shfl_sync(kWholeWarp, own, own_key + column);
      score = fmaf(-slope[half], fabsf(static_cast<float>(position[half] - key_position)), score);
      asm volatile("" : "+f"(score));  // or all the positions would wait in registers for the last search
    });
    return;
  }
  const float distance[2] = {static_cast<float>(position[0] - own_key),
                             static_cast<float>(position[1] - own_key)};
  for_each_element(scores, [&](float& score, int half, int column) {
    score = fmaf(-slope[half], fabsf(distance[half] - static_cast<float>(column)), score);
  });
}

template <int Blocks>
TKERN_DEVICE_FN void hide_other_branches(const Problem& problem, const Task& task, int first_row,
                                         int first_key, float (&scores)[Blocks][4]) {
  if (!rarely(problem.call.tree_mask.present()) ||
      first_key + 8 * Blocks <= first_draft(problem.call, task.sequence))
    return;
  KeptKeys kept[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const TreeRow row =
        tree_row(problem.call, task.sequence, query_row(problem, task, first_row + slab_row(half)).token);
#pragma unroll 2
    for (int i = 0; i < 2 * Blocks; ++i) {
      const int column = i / 2 * 8 + i % 2, key = first_key + slab_column() + column;
      kept[half] |= key < task.live.end && !row.hides(key) ? bit_of(column) : 0;
    }
  }
  for_each_element(scores, [&](float& score, int half, int column) {
    score = (kept[half] & bit_of(column)) != 0 ? score : -kInfinity;
  });
}

}  // namespace tkern::detail::gpu::prefill
