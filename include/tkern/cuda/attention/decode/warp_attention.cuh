// One warp's attention over tiles of 16 keys in shared memory, on tensor cores.
//
// Both products are transposed: keys or channels are the 16 rows of an mma and the task's rows its 8 columns,
// which halves the registers. Lane l thus holds the task's rows 2 * (l % 4) and the next.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/codes.cuh"
#include "tkern/cuda/device/ptx.cuh"

namespace tkern::detail::gpu {

/// How far a logit of compressed keys may exceed the peak before the sums are rescaled. Those loops are bound
/// by instructions, and the largest weight would not stay exact in them anyway.
inline constexpr float kPeakSlack = 5.0F;

/// For tiles in the formats `Stored`, which do not change the bits that a tile gives.
template <Format T, int Dim, FormatSet Stored>
struct WarpAttention {
  using Layout = TileLayout<Dim>;
  static constexpr int kSlices = Dim / 16;
  static constexpr int kGroups = kSlices / 2;
  static constexpr bool kAffine = (Stored & kAffineFormats) != 0;
  /// As in CodeGroup; it orders the channels of `sums`.
  static constexpr bool kPaired = (Stored & ~kPairableFormats<>) == 0;
  static constexpr int kResultPitch = Dim + 4;  // floats; spreads a fragment over all banks

  uint32_t queries[kSlices][2];
  float sums[kSlices][4] = {};
  Tally tallies[2] = {{-kInfinity, 0.0F}, {-kInfinity, 0.0F}};
  float lost[2] = {};
  /// Scores, then logits, then weights: number i is for key l / 4 + 8 * (i / 2) and the lane's row i % 2.
  float scores[4] = {};
  /// Affine formats: what each group's bias multiplies in K, and what this lane's keys add through it in V.
  float query_sums[kGroups][2], bias_sums[kGroups][2] = {};
  const Row* rows;
  int plain_begin, plain_end;

  /// Takes 8 of the task's rows, and `Dim` of their channels.
  __device__ __forceinline__ void load_queries(const AttentionCall& call, const Task& task, int first_row = 0,
                                               int first_channel = 0) {
    rows = task.rows + first_row;
    plain_begin = task.plain_begin, plain_end = task.plain_end;
    const Row& row = rows[lane_index() / 4];
    const auto* q = reinterpret_cast<const uint16_t*>(call.q.row(task.sequence.batch, row.head, row.token)) +
                    first_channel + lane_index() % 4 * 2;
    const int channels = static_cast<int>(call.head_dim()) - first_channel - lane_index() % 4 * 2;
    if (call.head_dim() >= first_channel + Dim && is_aligned(q, 4)) {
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

  /// Needed before the first tile of an affine format. It waits for the queries.
  __device__ __forceinline__ void sum_queries() {
    if constexpr (kAffine) {
      const uint32_t ones = constant_pair<T>(1.0F / CodeGroup<T, Format::q4_1, kPaired>::kDivisor);
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        float totals[4] = {};
#pragma unroll
        for (int i = 2 * g; i < 2 * g + 2; ++i)
          mma<T>(totals, {ones, ones, ones, ones}, queries[i][0], queries[i][1]);
        query_sums[g][0] = totals[0], query_sums[g][1] = totals[1];
      }
    }
  }

  /// F is T or a compressed format.
  template <Format F>
  __device__ __forceinline__ void score(const Tile& tile) {
    if constexpr (F == T) {
      const uint32_t address =
          shared_address(tile.data) + Layout::offset(lane_index() % 16, lane_index() / 16);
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
      using Group = CodeGroup<T, F, kPaired>;
#pragma unroll
      for (float& value : scores) value = 0.0F;
#pragma unroll
      for (int g = 0; g < kGroups && 32 * g < tile.channels; ++g) {
        const Group group(tile, g);
        uint32_t keys[2][4];
        group.keys(0, keys[0]), group.keys(1, keys[1]);
        const float2 headers[] = {group.header(0), group.header(1)};
        float dots[4] = {};
#pragma unroll
        for (int i = 0; i < 2; ++i) mma<T>(dots, keys[i], queries[2 * g + i][0], queries[2 * g + i][1]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          scores[i] = fmaf(dots[i], headers[i / 2].x, scores[i]);
          if constexpr (is_affine(F)) scores[i] = fmaf(query_sums[g][i % 2], headers[i / 2].y, scores[i]);
        }
      }
#pragma unroll
      for (float& value : scores) value *= Group::kDivisor;
    }
  }

  /// Turns scores into weights, first rescaling what has been summed if a peak rises.
  __device__ __forceinline__ void absorb(const DecodePlan& plan, const Task& task, int first_key,
                                         Format key_format) {
#pragma unroll
    for (float& value : scores) value = __fmul_rn(value, plan.call.scale);
    if (__builtin_expect(first_key < plain_begin || first_key + kTileKeys > plain_end, 0)) {
// The scores take turns in the first register, which keeps this a loop and the kernels short.
#pragma unroll 1
      for (int i = 0; i < 4; ++i) {
        const float logit = logit_of(plan, task.sequence, rows[lane_index() % 4 * 2 + i % 2],
                                     first_key + lane_index() / 4 + i / 2 * 8, scores[0]);
        scores[0] = scores[1], scores[1] = scores[2], scores[2] = scores[3], scores[3] = logit;
      }
    }
    const float highest[2] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    const auto rises = [&](int r, float logit) {
      return logit > (is_float(key_format) ? tallies[r].peak : tallies[r].peak + kPeakSlack);
    };
    if (__any_sync(kWholeWarp, rises(0, highest[0]) || rises(1, highest[1]))) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const float tile_peak = warp_max<4>(highest[r]);
        const float peak = rises(r, tile_peak) ? tile_peak : tallies[r].peak;
        const float factor = weight_of(tallies[r].peak, peak);
        tallies[r] = {peak, __fmul_rn(tallies[r].sum, factor)};
        lost[r] = __fmul_rn(lost[r], factor);
#pragma unroll
        for (int i = 0; i < kSlices; ++i) sums[i][r] *= factor, sums[i][r + 2] *= factor;
#pragma unroll
        for (int g = 0; kAffine && g < kGroups; ++g) bias_sums[g][r] = __fmul_rn(bias_sums[g][r], factor);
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

  template <Format F>
  __device__ __forceinline__ void mix(const Tile& tile) {
    constexpr bool kScalesWeights = F != T && T == Format::bf16;
    uint32_t early = 0, late = 0;
    if constexpr (!kScalesWeights) early = weights(0), late = weights(1);
    if constexpr (F == T) {
      const uint32_t address = shared_address(tile.data) +
                               Layout::offset(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        uint32_t values[4];
        load_matrices_transposed(values, Layout::in_slice(address, i));
        mma<T>(sums[i], values, early, late);
      }
    } else {
      using Group = CodeGroup<T, F, kPaired>;
#pragma unroll
      for (float& weight : scores) weight *= Group::kDivisor;
#pragma unroll
      for (int g = 0; g < kGroups && 32 * g < tile.channels; ++g) {
        const Group group(tile, g);
        uint32_t values[2][4];
        group.values(values);
        const float2 headers[] = {group.header(0), group.header(1)};
        if (kScalesWeights && (g == 0 || !Group::kFp8))
          early = weights(0, headers[0].x), late = weights(1, headers[1].x);
#pragma unroll
        for (int i = 0; i < 2; ++i) mma<T>(sums[2 * g + i], values[i], early, late);
#pragma unroll
        for (int i = 0; kScalesWeights && is_affine(F) && i < 4; ++i) {
          const float center = fmaf(Group::kValueZero, headers[i / 2].x, headers[i / 2].y);
          bias_sums[g][i % 2] = fmaf(scores[i], center, bias_sums[g][i % 2]);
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
      float* channels = row + lane_index() / 4 * (kPaired ? 2 : 1);
      float bias = 0.0F;
#pragma unroll
      for (int i = 0; i < kSlices; ++i) {
        constexpr bool kBiased = kAffine && T == Format::bf16;
        if (kBiased && i % 2 == 0) bias = warp_sum<4>(bias_sums[i / 2][r]);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float value = sums[i][r + 2 * half];
          channels[16 * i + half * (kPaired ? 1 : 8)] =
              kBiased ? fmaf(bias, 1.0F / CodeGroup<T, Format::q4_1, kPaired>::kDivisor, value) : value;
        }
      }
    }
  }
};

}  // namespace tkern::detail::gpu
