// Decode on tensor cores, for f16 and bf16 queries with head sizes up to 256.
//
// Each warp streams its own tiles through its own ring in shared memory, so the loop has no barrier. Both
// products are transposed: keys or channels are the 16 rows of an mma and the task's rows its 8 columns,
// which halves the registers. Lane l thus holds the task's rows 2 * (l % 4) and the next.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/fetch.cuh"

namespace tkern::detail::gpu {

#ifndef RING
#define RING 3
#endif
/// With three, an SM holds 16 warps at head size 128, and one block fits every GPU at 256.
inline constexpr int kRingTiles = RING;

template <int Dim>
inline constexpr int kRingBytes = kRingTiles* TileLayout<Dim>::kBytes;

/// One warp's attention over the tiles that it has seen.
template <Format T, int Dim>
struct WarpAttention {
  using Layout = TileLayout<Dim>;
  static constexpr int kSlices = Dim / 16;
  static constexpr int kResultPitch = Dim + 4;  // floats; spreads a fragment over all banks

  uint32_t queries[kSlices][2];
  float sums[kSlices][4] = {};
  Tally tallies[2] = {{-kInfinity, 0.0F}, {-kInfinity, 0.0F}};
  uint32_t weights[2] = {};

  __device__ __forceinline__ void load_queries(const AttentionCall& call, const Task& task) {
    const Row& row = task.rows[lane_index() / 4];
    const auto* q = reinterpret_cast<const uint16_t*>(call.q.row(task.sequence.batch, row.head, row.token)) +
                    lane_index() % 4 * 2;
    const int channels = static_cast<int>(call.head_dim()) - lane_index() % 4 * 2;
    if (call.head_dim() == Dim && is_aligned(q, 4)) {
#pragma unroll
      for (int i = 0; i < 2 * kSlices; ++i)
        queries[i / 2][i % 2] = *reinterpret_cast<const uint32_t*>(q + 8 * i);
      return;
    }
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
      queries[i / 2][i % 2] = (8 * i < channels ? q[8 * i] : 0U) | (8 * i + 1 < channels ? q[8 * i + 1] : 0U)
                                                                       << 16;
    }
  }

  /// logits[i] is for key l / 4 + 8 * (i / 2) of the tile, and the lane's row i % 2.
  __device__ __forceinline__ void score(const DecodePlan& plan, const Task& task, uint32_t tile,
                                        int first_key, float (&logits)[4]) const {
    float chains[2][4] = {};
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      uint32_t keys[4];
      load_matrices(keys, tile + Layout::offset(lane_index() % 16, 2 * i + lane_index() / 16));
      mma<T>(chains[i % 2], keys, queries[i][0], queries[i][1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) logits[i] = __fmul_rn(chains[0][i] + chains[1][i], plan.call.scale);
    if (first_key >= task.plain_begin && first_key + kTileKeys <= task.plain_end) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      logits[i] = logit_of(plan, task.sequence, task.rows[lane_index() % 4 * 2 + i % 2],
                           first_key + lane_index() / 4 + i / 2 * 8, logits[i]);
    }
  }

  /// Turns logits into weights, first rescaling what has been summed if a peak rises.
  __device__ __forceinline__ void absorb(float (&logits)[4]) {
    const float highest[2] = {fmaxf(logits[0], logits[2]), fmaxf(logits[1], logits[3])};
    if (__any_sync(kWholeWarp, highest[0] > tallies[0].peak || highest[1] > tallies[1].peak)) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float peak = fmaxf(tallies[r].peak, warp_max<4>(highest[r]));
        const float factor = weight_of(tallies[r].peak, peak);
        tallies[r] = {peak, __fmul_rn(tallies[r].sum, factor)};
#pragma unroll
        for (int i = 0; i < kSlices; ++i) sums[i][r] *= factor, sums[i][r + 2] *= factor;
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) logits[i] = weight_of(logits[i], tallies[i % 2].peak);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      tallies[i].sum += logits[i] + logits[i + 2];
      weights[i] = transpose_matrix(pack_pair<T>(logits[2 * i], logits[2 * i + 1]));
    }
  }

  __device__ __forceinline__ void mix(uint32_t tile) {
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      uint32_t values[4];
      load_matrices_transposed(values, tile + Layout::offset(lane_index() % 8 + lane_index() / 16 * 8,
                                                             2 * i + lane_index() / 8 % 2));
      mma<T>(sums[i], values, weights[0], weights[1]);
    }
  }

  /// Leaves each row's sums, and after them its tally, at `result + row * kResultPitch`.
  __device__ __forceinline__ void publish(float* result) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float* row = result + (lane_index() % 4 * 2 + r) * kResultPitch;
      const float sum = warp_sum<4>(tallies[r].sum);
      if (lane_index() < 4) *reinterpret_cast<Tally*>(row + Dim) = {tallies[r].peak, sum};
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        row[16 * i + lane_index() / 4] = sums[i][r];
        row[16 * i + 8 + lane_index() / 4] = sums[i][r + 2];
      }
    }
  }
};

/// Warp w takes the tiles whose number is w modulo 4. A step is a tile's K, or then its V.
template <Format T, int Dim>
TKERN_DEVICE_FN void attend_tiles(const DecodePlan& plan, const Task& task, Byte* ring,
                                  WarpAttention<T, Dim>& state) {
  const int task_tile = task.begin / kTileKeys;
  const int first_key = (task_tile + ((warp_index() - task_tile) & (kTaskWarps - 1))) * kTileKeys;
  const int steps = task.begin < task.end && first_key < task.end
                        ? 2 * ((task.end - first_key + kRoundKeys - 1) / kRoundKeys)
                        : 0;
  const auto key_of = [&](int step) { return first_key + (step >> 1) * kRoundKeys; };
  const float key_scale = fp8_scale_at(plan.call.k.fp8_scales, task.kv_head);
  const float value_scale = fp8_scale_at(plan.call.v.fp8_scales, task.kv_head);
  TileSource sources{};   // of 32 steps, one in each lane, so that the tables are read seldom
  uint32_t arriving = 0;  // the formats of the ring's tiles, the next one in the low four bits
  int slot = 0;
#pragma unroll 1
  for (int step = -kRingTiles; step < steps; ++step) {
    Byte* tile = ring + slot * TileLayout<Dim>::kBytes;
    slot = slot + 1 == kRingTiles ? 0 : slot + 1;
    if (step >= 0) {
      const bool values = (step & 1) != 0;
      await_copies<kRingTiles - 1>();
      __syncwarp();
      const auto format = static_cast<Format>(arriving & 15U);
      if (format != T) {
        expand_tile<T, Dim>(tile, format,
                            static_cast<int>(values ? plan.call.value_dim() : plan.call.head_dim()),
                            values ? value_scale : key_scale);
      }
      if (values) {
        state.mix(shared_address(tile));
      } else {
        float logits[4];
        state.score(plan, task, shared_address(tile), key_of(step), logits);
        state.absorb(logits);
      }
      __syncwarp();
    }
    arriving >>= 4;
    const int ahead = step + kRingTiles;
    if (ahead < steps) {
      const int mine = ahead + lane_index();
      if (ahead % kWarpSize == 0 && mine < steps)
        sources = find_tile(plan, task, (mine & 1) != 0, key_of(mine));
      const Format format =
          fetch_tile<T, Dim>(plan, task, (ahead & 1) != 0, key_of(ahead), sources.from_lane(ahead), tile);
      arriving |= static_cast<uint32_t>(format) << 4 * (kRingTiles - 1);
    }
    commit_copies();
  }
}

/// Adds up the warps' results in their order, a row to a warp.
template <int Dim, int Pitch>
TKERN_DEVICE_FN void combine_warps(const DecodePlan& plan, const Task& task, const float* results) {
  constexpr int kWarpFloats = kRingBytes<Dim> / 4;
  for (int r = warp_index(); r < task.row_count; r += kTaskWarps) {
    const float* row = results + r * Pitch;
    const Tally part = *reinterpret_cast<const Tally*>(row + lane_index() % kTaskWarps * kWarpFloats + Dim);
    const float peak = warp_max<1, kTaskWarps>(part.peak);
    const float weight = weight_of(part.peak, peak);
    const RowTarget target =
        target_of(plan, task, r, {peak, warp_sum<1, kTaskWarps>(__fmul_rn(part.sum, weight))});
    float sums[Dim / kWarpSize] = {};
#pragma unroll
    for (int warp = 0; warp < kTaskWarps; ++warp) {
      const float factor = __shfl_sync(kWholeWarp, weight, warp);
#pragma unroll
      for (int i = 0; i < Dim / kWarpSize; ++i)
        sums[i] = fmaf(row[warp * kWarpFloats + i * kWarpSize + lane_index()], factor, sums[i]);
    }
#pragma unroll
    for (int i = 0; i < Dim / kWarpSize; ++i) {
      if (i * kWarpSize + lane_index() < plan.call.value_dim())
        target.store(i * kWarpSize + lane_index(), sums[i]);
    }
  }
}

template <Format T, int Dim>
static __global__ void __launch_bounds__(kTaskThreads, Dim <= 128 ? 4 : 2)
    decode_on_tensor_cores(const __grid_constant__ DecodePlan plan) {
  extern __shared__ __align__(128) Byte decode_rings[];
  Byte* ring = decode_rings + warp_index() * kRingBytes<Dim>;
  for_each_task(plan, [&](const Task& task) {
    WarpAttention<T, Dim> state;
    state.load_queries(plan.call, task);
    attend_tiles(plan, task, ring, state);
    state.publish(reinterpret_cast<float*>(ring));
    __syncthreads();
    combine_warps<Dim, WarpAttention<T, Dim>::kResultPitch>(plan, task,
                                                            reinterpret_cast<const float*>(decode_rings));
  });
}

template <Format T, int Dim>
TKERN_FN Status launch_on_tensor_cores(const DecodePlan& plan, int64_t blocks, cudaStream_t stream) {
  return launch<decode_on_tensor_cores<T, Dim>>({blocks, kTaskThreads, kTaskWarps * kRingBytes<Dim>}, stream,
                                                plan);
}

}  // namespace tkern::detail::gpu
