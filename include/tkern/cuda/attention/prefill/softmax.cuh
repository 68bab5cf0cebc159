// From a slab of dot products to attention weights, one key tile after another.
//
// Votes only skip work that would change nothing, so a row's bits never depend on the rows beside it.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/problem.cuh"

namespace tkern::detail::gpu::prefill {

/// Where the polynomial below is good to a rounding of f32. The hardware's tanh is good to 11 bits only.
inline constexpr float kTanhPolynomialLimit = 0.625F;

/// tanh(x) / x, from a minimax fit in x^2.
TKERN_DEVICE_FN float tanh_ratio(float x) {
  const float u = x * x;
  return fmaf(fmaf(fmaf(fmaf(0.0151951433F, u, -0.0519477543F), u, 0.133081722F), u, -0.333323411F), u, 1.0F);
}

template <int Blocks>
TKERN_DEVICE_FN void cap_scores(const ScoreRule& rule, float (&scores)[Blocks][4]) {
  float largest[2] = {};
  for_each_element(scores,
                   [&](float score, int half, int) { largest[half] = fmaxf(largest[half], fabsf(score)); });
  if (__all_sync(kWholeWarp, fmaxf(largest[0], largest[1]) * rule.inverse_softcap < kTanhPolynomialLimit)) {
    for_each_element(scores,
                     [&](float& score, int, int) { score *= tanh_ratio(score * rule.inverse_softcap); });
    return;
  }
  for_each_element(scores, [&](float& score, int, int) {
    const float x = score * rule.inverse_softcap;
    const float far = fmaf(-2.0F, __fdividef(1.0F, fast_exp2(x * (2.0F * kLog2E)) + 1.0F), 1.0F);
    const bool near = fabsf(x) < kTanhPolynomialLimit;
    score = (near ? score : rule.softcap) * (near ? tanh_ratio(x) : far);
  });
}

/// Applies the scale and the score policy, unless the rule leaves the scores as they are. `add_bias()` then
/// stands for the policy's step of that name; keys outside a row's span are the caller's to hide.
template <int Blocks, class AddBias>
TKERN_DEVICE_FN void rewrite_scores(const Problem& problem, float (&scores)[Blocks][4],
                                    const AddBias& add_bias) {
  struct Steps {
    const ScoreRule& rule;
    float (&scores)[Blocks][4];
    const AddBias& add_bias;

    __device__ __forceinline__ void cap(float /*limit*/) { cap_scores(rule, scores); }
  };
  if (!rarely(problem.rule.rewrites)) return;
  for_each_element(scores, [&](float& score, int, int) { score = __fmul_rn(score, problem.rule.scale); });
  apply_score_rule(problem.call, Steps{problem.rule, scores, add_bias});
}

/// Sets the scores outside each row's span to -inf. Only the tiles at a span's edge pay for it.
template <int Blocks>
TKERN_DEVICE_FN void hide_unseen(const KeySpan (&seen)[2], int first_key, float (&scores)[Blocks][4]) {
  const bool cuts_end = min(seen[0].end, seen[1].end) < first_key + 8 * Blocks;
  const bool cuts_begin = max(seen[0].begin, seen[1].begin) > first_key;
  if (!rarely(__any_sync(kWholeWarp, cuts_end || cuts_begin))) return;
  const int own_key = first_key + slab_column();
  for_each_element(scores, [&](float& score, int half, int column) {
    score = column < seen[half].end - own_key ? score : -kInfinity;
  });
  if (!__any_sync(kWholeWarp, cuts_begin)) return;
  for_each_element(scores, [&](float& score, int half, int column) {
    score = column >= seen[half].begin - own_key ? score : -kInfinity;
  });
}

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

/// The running state of a thread's two rows.
struct Softmax {
  float peak[2] = {-kInfinity, -kInfinity};  ///< A score within kPeakSlack of the largest so far.
  float sum[2] = {};                         ///< Of this thread's weights; the quad is added at the end.
  float lost[2] = {};                        ///< What the roundings of `sum` dropped.

  /// Turns scores into weights relative to the peak, which it first raises if it must.
  template <int Blocks>
  __device__ __forceinline__ Correction absorb(float log2_unit, float (&scores)[Blocks][4]) {
    float offset[2] = {peak[0] * log2_unit, peak[1] * log2_unit};
    Correction correction;
    correction.needed =
        __any_sync(kWholeWarp, passes_peak(upper_bound_of(scores, 0), 0, log2_unit) | is_far(offset[0]) |
                                   passes_peak(upper_bound_of(scores, 1), 1, log2_unit) | is_far(offset[1]));
    if (correction.needed) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        correction.factors[half] = raise_peak(largest_of(scores, half), half, log2_unit);
        offset[half] = peak[half] == -kInfinity ? 0.0F : peak[half] * log2_unit;
      }
      if (rarely(__any_sync(kWholeWarp, is_far(offset[0]) | is_far(offset[1]))))
        subtract_far_peaks(offset, scores);
    }
    float sums[2][2] = {};
    for_each_element(scores, [&](float& score, int half, int column) {
      score = fast_exp2(fmaf(score, log2_unit, -offset[half]));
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
    return (score - peak[half]) * log2_unit > kPeakSlack;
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
