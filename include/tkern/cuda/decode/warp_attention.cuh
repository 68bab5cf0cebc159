// One warp's attention over tiles of 16 keys in shared memory, on tensor cores.
//
// Both products are transposed: keys or channels are the 16 rows of an mma and the task's rows its 8 columns,
// which halves the registers. Lane l thus holds the task's rows 2 * (l % 4) and the next.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/codes.cuh"
#include "tkern/cuda/decode/tasks.cuh"
#include "tkern/cuda/device/ptx.cuh"

namespace tkern::detail::gpu {

template <Format T, int Dim>
struct WarpAttention {
  using Layout = TileLayout<Dim>;
  static constexpr int kSlices = Dim / 16;
  static constexpr int kResultPitch = Dim + 4;  // floats; spreads a fragment over all banks

  uint32_t queries[kSlices][2];
  float sums[kSlices][4] = {};
  Tally tallies[2] = {{-kInfinity, 0.0F}, {-kInfinity, 0.0F}};
  float lost[2] = {};
  /// Scores, then logits, then weights: number i is for key l / 4 + 8 * (i / 2) and the lane's row i % 2.
  float scores[4] = {};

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

  /// Multiplies by a matrix of ones, which brings in the centers of q4_1.
  TKERN_DEVICE_FN void add_column_sums(float (&target)[4], uint32_t b0, uint32_t b1) {
    constexpr uint32_t kOnes = T == Format::f16 ? 0x3C003C00U : 0x3F803F80U;
    mma<T>(target, {kOnes, kOnes, kOnes, kOnes}, b0, b1);
  }

  /// The tile is in format T, or rows of `dim` channels in a format that is read as codes.
  template <Format F>
  __device__ __forceinline__ void score(const Byte* tile, int dim, float fp8_scale) {
    if constexpr (F == T) {
      const uint32_t address = shared_address(tile) + Layout::offset(lane_index() % 16, lane_index() / 16);
      float chains[2][4] = {};
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        uint32_t keys[4];
        load_matrices(keys, Layout::in_slice(address, i));
        mma<T>(chains[i % 2], keys, queries[i][0], queries[i][1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[i] = chains[0][i] + chains[1][i];
    } else {
#pragma unroll
      for (float& value : scores) value = 0.0F;
#pragma unroll
      for (int g = 0; g < kSlices / 2 && 32 * g < dim; ++g) {
        const CodeGroup<T, F> group{tile + g * CodeGroup<T, F>::kBytes, code_pitch<Dim>(F, dim), fp8_scale};
        uint32_t keys[2][4];
        group.keys(0, keys[0]), group.keys(1, keys[1]);
        float dots[4] = {};
#pragma unroll
        for (int i = 0; i < 2; ++i) mma<T>(dots, keys[i], queries[2 * g + i][0], queries[2 * g + i][1]);
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[i] = fmaf(dots[i], group.scale(i / 2), scores[i]);
        if constexpr (is_affine(F)) {
          float query_sums[4] = {};
#pragma unroll
          for (int i = 0; i < 2; ++i)
            add_column_sums(query_sums, queries[2 * g + i][0], queries[2 * g + i][1]);
#pragma unroll
          for (int i = 0; i < 4; ++i) scores[i] = fmaf(query_sums[i], group.center(i / 2), scores[i]);
        }
      }
    }
  }

  /// Turns scores into weights, first rescaling what has been summed if a peak rises.
  __device__ __forceinline__ void absorb(const DecodePlan& plan, const Task& task, int first_key) {
#pragma unroll
    for (float& value : scores) value = __fmul_rn(value, plan.call.scale);
    if (__builtin_expect(first_key < task.plain_begin || first_key + kTileKeys > task.plain_end, 0)) {
// The scores take turns in the first register, which keeps this a loop and the kernels short.
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        const float logit = logit_of(plan, task.sequence, task.rows[lane_index() % 4 * 2 + i % 2],
                                     first_key + lane_index() / 4 + i / 2 * 8, scores[0]);
        scores[0] = scores[1], scores[1] = scores[2], scores[2] = scores[3], scores[3] = logit;
      }
    }
    const float highest[2] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (__any_sync(kWholeWarp, highest[0] > tallies[0].peak || highest[1] > tallies[1].peak)) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float peak = fmaxf(tallies[r].peak, warp_max<4>(highest[r]));
        const float factor = weight_of(tallies[r].peak, peak);
        tallies[r] = {peak, __fmul_rn(tallies[r].sum, factor)};
        lost[r] = __fmul_rn(lost[r], factor);
#pragma unroll
        for (int i = 0; i < kSlices; ++i) sums[i][r] *= factor, sums[i][r + 2] *= factor;
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = weight_of(scores[i], tallies[i % 2].peak);
#pragma unroll
    for (int r = 0; r < 2; ++r) add_keeping_error(tallies[r].sum, lost[r], scores[r] + scores[r + 2]);
  }

  /// The mma operand of the weights of keys 8 * half on, each times its lane's `factor`.
  [[nodiscard]] __device__ __forceinline__ uint32_t weights(int half, float factor = 1.0F) const {
    return transpose_matrix(pack_pair<T>(scores[2 * half] * factor, scores[2 * half + 1] * factor));
  }

  /// The tile is as in `score`.
  template <Format F>
  __device__ __forceinline__ void mix(const Byte* tile, int dim, float fp8_scale) {
    constexpr bool kScalesWeights = F != T && T == Format::bf16;
    uint32_t early = 0, late = 0;
    if constexpr (!kScalesWeights) early = weights(0), late = weights(1);
    if constexpr (F == T) {
      const uint32_t address = shared_address(tile) +
                               Layout::offset(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        uint32_t values[4];
        load_matrices_transposed(values, Layout::in_slice(address, i));
        mma<T>(sums[i], values, early, late);
      }
    } else {
#pragma unroll
      for (int g = 0; g < kSlices / 2 && 32 * g < dim; ++g) {
        const CodeGroup<T, F> group{tile + g * CodeGroup<T, F>::kBytes, code_pitch<Dim>(F, dim), fp8_scale};
        uint32_t values[2][4];
        group.values(0, values[0]), group.values(1, values[1]);
        if (kScalesWeights && (g == 0 || F != Format::fp8_e4m3))
          early = weights(0, group.scale(0)), late = weights(1, group.scale(1));
#pragma unroll
        for (int i = 0; i < 2; ++i) mma<T>(sums[2 * g + i], values[i], early, late);
        if constexpr (kScalesWeights && is_affine(F)) {
          early = weights(0, group.center(0)), late = weights(1, group.center(1));
#pragma unroll
          for (int i = 0; i < 2; ++i) add_column_sums(sums[2 * g + i], early, late);
        }
      }
    }
  }

  /// Leaves each row's sums, and after them its tally, at `result + row * kResultPitch`.
  __device__ __forceinline__ void publish(float* result) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float* row = result + (lane_index() % 4 * 2 + r) * kResultPitch;
      const float sum = warp_sum<4>(tallies[r].sum + lost[r]);
      if (lane_index() < 4) *reinterpret_cast<Tally*>(row + Dim) = {tallies[r].peak, sum};
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        row[16 * i + lane_index() / 4] = sums[i][r];
        row[16 * i + 8 + lane_index() / 4] = sums[i][r + 2];
      }
    }
  }
};

/// Warp w takes a task's tiles whose number is w modulo 4.
struct WarpTiles {
  int first_key, count;

  __device__ __forceinline__ explicit WarpTiles(const Task& task) {
    const int task_tile = task.begin / kTileKeys;
    first_key = (task_tile + ((warp_index() - task_tile) & (kTaskWarps - 1))) * kTileKeys;
    count = task.begin < task.end && first_key < task.end
                ? (task.end - first_key + kRoundKeys - 1) / kRoundKeys
                : 0;
    count = __shfl_sync(kWholeWarp, count, 0);  // tells the compiler that loops on it keep the warp together
  }

  [[nodiscard]] __device__ __forceinline__ int key(int tile) const { return first_key + tile * kRoundKeys; }
};

/// Adds up the warps' results in their order, a row to a warp.
template <int Dim, int Pitch, int RingBytes>
TKERN_DEVICE_FN void combine_warps(const DecodePlan& plan, const Task& task, const float* results) {
  constexpr int kWarpFloats = RingBytes / 4;
  for (int r = uniform_warp_index(); r < task.row_count; r += kTaskWarps) {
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
    const int channels = static_cast<int>(plan.call.value_dim()) - lane_index();
#pragma unroll
    for (int i = 0; i < Dim / kWarpSize; ++i) {
      if (i * kWarpSize < channels) target.store(i * kWarpSize + lane_index(), sums[i]);
    }
  }
}

}  // namespace tkern::detail::gpu
