// The score policy, on a slab of dot products.
//
// Votes only skip work that would change nothing, so a row's bits never depend on the rows beside it.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/bias.cuh"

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

/// Sets the scores outside each row's span to -inf.
template <int Blocks>
TKERN_DEVICE_FN void hide_unseen(const KeySpan (&seen)[2], int first_key, float (&scores)[Blocks][4]) {
  const bool cuts_end = min(seen[0].end, seen[1].end) < first_key + 8 * Blocks;
  const bool cuts_begin = max(seen[0].begin, seen[1].begin) > first_key;
  if (!__any_sync(kWholeWarp, cuts_end || cuts_begin)) return;
  const int own_key = first_key + slab_column();
  for_each_element(scores, [&](float& score, int half, int column) {
    score = column < seen[half].end - own_key ? score : -kInfinity;
  });
  if (!__any_sync(kWholeWarp, cuts_begin)) return;
  for_each_element(scores, [&](float& score, int half, int column) {
    score = column >= seen[half].begin - own_key ? score : -kInfinity;
  });
}

/// Applies the policy to the slab from row `first_row` of its task, whose rows see the keys `seen`. Unless
/// the rule has them rewritten, the scores stay unscaled.
template <bool Biased, int Blocks>
TKERN_DEVICE_FN void to_logits(const Problem& problem, const Task& task, int first_row, int first_key,
                               const KeySpan (&seen)[2], const TileMask& mask, float (&scores)[Blocks][4]) {
  const auto add_bias = [&] {
    const auto hide = [&] { hide_unseen(seen, first_key, scores); };
    if constexpr (!Biased)
      hide();
    else
      add_bias_terms(
          problem.call,
          BiasSteps{[&] { apply_mask(problem, task, first_row, first_key, mask, scores); },
                    [&] { apply_alibi(problem, task, first_row, first_key, scores); },
                    [&] { hide_other_branches(problem, task, first_row, first_key, scores), hide(); }});
  };
  if (problem.rule.rewrites)
    for_each_element(scores, [&](float& score, int, int) { score = __fmul_rn(score, problem.rule.scale); });
  apply_score_rule(problem.call,
                   ScoreSteps{[&](float /*limit*/) { cap_scores(problem.rule, scores); }, add_bias});
}

/// What a thread keeps of its two rows during a task, so that most tiles pass the policy with one test.
template <bool Biased>
class RowRules {
 public:
  RowRules() = default;

  template <int Rows>
  __device__ __forceinline__ RowRules(const Problem& problem, const TaskRecord<Rows>& task, int first_row)
      : seen_{task.seen_by_row(problem, first_row + slab_row(0)),
              task.seen_by_row(problem, first_row + slab_row(1))} {
    int end = problem.rule.rewrites ? 0 : min(seen_[0].end, seen_[1].end);
    if constexpr (Biased) {
      digest_rows_ = {problem, task, first_row};
      end = static_cast<int>(clamp_to(first_draft(problem.call, task.sequence), 0, end));
    }
    plain_ = {warp_highest(max(seen_[0].begin, seen_[1].begin)), warp_lowest(end)};
  }

  template <int Keys>
  [[nodiscard]] __device__ __forceinline__ TileMask read_mask(const Problem& problem, int first_key,
                                                              TileMap::Work work) const {
    return Biased ? digest_rows_.read(problem.digest, first_key / Keys, work) : TileMask{};
  }

  template <int Blocks>
  __device__ __forceinline__ void apply(const Problem& problem, const Task& task, int first_row,
                                        int first_key, const TileMask& mask,
                                        float (&scores)[Blocks][4]) const {
    const bool inside = (first_key >= plain_.begin) & (first_key + 8 * Blocks <= plain_.end);
    if (!rarely(!inside | (mask.work != TileMap::Work::none))) return;
    pin(scores);  // or plain tiles would be copied into the registers that suit this branch
    to_logits<Biased>(problem, task, first_row, first_key, seen_, mask, scores);
    pin(scores);
  }

 private:
  KeySpan seen_[2] = {};
  KeySpan plain_ = {};  ///< The keys whose scores are the whole warp's logits as they stand, but for a mask.
  DigestRows digest_rows_;
};

}  // namespace tkern::detail::gpu::prefill
