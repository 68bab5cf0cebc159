// From a slab of logits to attention weights, one key tile after another.
//
// Votes only skip work that would change nothing, so a row's bits never depend on the rows beside it.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

/// What earlier tiles' output must be multiplied by.
struct Correction {
  bool needed = false;  ///< The same in all lanes.
  float factors[2] = {1.0F, 1.0F};

  template <int Blocks>
  __device__ __forceinline__ void apply(float (&output)[Blocks][4]) const {
    if (needed) for_each_element(output, [&](float& x, int half, int) { x *= factors[half]; });
  }
};

/// For each of a thread's rows, its largest score or 0. Floats from 0 up have the order of their bits, and
/// Hopper compares three integers in one instruction.
template <int Blocks>
TKERN_DEVICE_FN float upper_bound_of(const float (&scores)[Blocks][4], int half) {
  int bounds[2] = {};
#pragma unroll
  for (int b = 0; b < Blocks; ++b) {
    bounds[b % 2] = __vimax3_s32(bounds[b % 2], __float_as_int(scores[b][2 * half]),
                                 __float_as_int(scores[b][2 * half + 1]));
  }
  return __int_as_float(max(bounds[0], bounds[1]));
}

/// The largest score of a row, over its quad. Ignores NaN.
template <int Blocks>
TKERN_DEVICE_FN float largest_of(const float (&scores)[Blocks][4], int half) {
  float tops[2] = {scores[0][2 * half], scores[0][2 * half + 1]};
#pragma unroll
  for (int i = 2; i < 2 * Blocks; ++i) tops[i % 2] = fmaxf(tops[i % 2], scores[i / 2][2 * half + i % 2]);
  return warp_max<1, 4>(fmaxf(tops[0], tops[1]));
}

/// A thread's two rows once all their tiles are in.
struct RowTotals {
  float peak[2];  ///< The logit whose weight is 1.
  float sum[2];   ///< Of this thread's weights; the quad is added on the store.
};

/// The running state of a thread's two rows. The peak's weight is 2^Headroom, which keeps small weights
/// within the range of fp8.
template <int Headroom = 0>
struct Softmax {
  static constexpr float kSlack = Headroom == 0 ? kPeakSlack : 8.75F - Headroom;  // fp8 ends at 2^8.8
  static constexpr float kPeakWeight = 1 << Headroom;

  float peak[2] = {-kInfinity, -kInfinity};  ///< A score within kSlack of the largest so far.
  float sum[2] = {};
  float lost[2] = {};  ///< What the roundings of `sum` dropped.

  /// `unit` is what a score of 1 stands for in each row. The sums of values are kPeakWeight times too large.
  [[nodiscard]] __device__ __forceinline__ RowTotals totals(const float (&unit)[2]) const {
    return {{peak[0] * unit[0], peak[1] * unit[1]},
            {(sum[0] + lost[0]) * (1.0F / kPeakWeight), (sum[1] + lost[1]) * (1.0F / kPeakWeight)}};
  }

  /// Turns scores into weights relative to the peak, which it first raises if it must.
  template <int Blocks>
  __device__ __forceinline__ Correction absorb(const float (&log2_unit)[2], float (&scores)[Blocks][4]) {
    float offset[2] = {peak[0] * log2_unit[0], peak[1] * log2_unit[1]};
    Correction correction;
    correction.needed = __any_sync(
        kWholeWarp, passes_peak(upper_bound_of(scores, 0), 0, log2_unit[0]) | is_far(offset[0]) |
                        passes_peak(upper_bound_of(scores, 1), 1, log2_unit[1]) | is_far(offset[1]));
    if (correction.needed) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        correction.factors[half] = raise_peak(largest_of(scores, half), half, log2_unit[half]);
        offset[half] = peak[half] == -kInfinity ? 0.0F : peak[half] * log2_unit[half];
      }
      if (rarely(__any_sync(kWholeWarp, is_far(offset[0]) | is_far(offset[1]))))
        subtract_far_peaks(offset, scores);
    }
    if constexpr (Headroom != 0) offset[0] -= Headroom, offset[1] -= Headroom;
    float sums[2][2] = {};
    for_each_element(scores, [&](float& score, int half, int column) {
      score = fast_exp2(fmaf(score, log2_unit[half], -offset[half]));
      sums[half][column % 2] = column < 8 ? score : sums[half][column % 2] + score;
    });
    add(sums[0][0] + sums[0][1], 0);
    add(sums[1][0] + sums[1][1], 1);
    return correction;
  }

 private:
  __device__ __forceinline__ void add(float tile_sum, int half) {
    const float total = __fadd_rn(sum[half], tile_sum);
    lost[half] = __fadd_rn(lost[half], tile_sum - (total - sum[half]));
    sum[half] = total;
  }

  /// Whether the rounding of peak * log2_unit would show in the weights.
  TKERN_DEVICE_FN bool is_far(float offset) { return fabsf(offset) > 256.0F; }

  __device__ __forceinline__ bool passes_peak(float score, int half, float log2_unit) const {
    return (score - peak[half]) * log2_unit > kSlack;
  }

  __device__ __forceinline__ float raise_peak(float top, int half, float log2_unit) {
    const bool passes = passes_peak(top, half, log2_unit);
    const float factor = passes ? fast_exp2((peak[half] - top) * log2_unit) : 1.0F;
    peak[half] = passes ? top : peak[half];
    sum[half] = __fmul_rn(sum[half], factor);
    lost[half] = __fmul_rn(lost[half], factor);
    return factor;
  }

  template <int Blocks>
  __device__ __forceinline__ void subtract_far_peaks(float (&offset)[2], float (&scores)[Blocks][4]) const {
    const float shift[2] = {is_far(offset[0]) ? peak[0] : 0.0F, is_far(offset[1]) ? peak[1] : 0.0F};
    for_each_element(scores, [&](float& score, int half, int) { score -= shift[half]; });
#pragma unroll
    for (float& x : offset) x = is_far(x) ? 0.0F : x;
  }
};

}  // namespace tkern::detail::gpu::prefill
