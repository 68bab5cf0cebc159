// The score policy, on one score at a time.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/rows.cuh"
#include "tkern/spec/mask.h"
#include "tkern/spec/score.h"

namespace tkern::detail::gpu {

struct OneScore {
  const DecodePlan& plan;
  const KeySequence& sequence;
  const Row& row;
  int key;
  float value;

  __device__ __forceinline__ void cap(float limit) { value = limit * tanhf(value / limit); }
  __device__ __forceinline__ void add_bias() { add_bias_terms(plan.call, *this); }

  __device__ __forceinline__ void add_mask() {
    const float bias = mask_bias(row.mask, plan.call.mask.format, mask_column(plan.call.mask, key));
    value = bias == -kInfinity ? bias : value + bias;
  }

  __device__ __forceinline__ void add_alibi() {
    const auto distance = static_cast<float>(row.position - position_of_key(plan, sequence, key));
    value -=
        load_float(plan.call.alibi_slopes.data, plan.call.alibi_slopes.format, row.head) * fabsf(distance);
  }

  /// An unseen key has no entry in the mask to read, so logit_of hides it before any step.
  TKERN_DEVICE_FN void hide_unseen() {}
};

/// From a scaled score to a logit: -inf if the row does not see the key, whatever the score.
TKERN_DEVICE_FN float logit_of(const DecodePlan& plan, const KeySequence& sequence, const Row& row, int key,
                               float score) {
  if (key < row.begin || key >= row.end || tree_row(plan.call, sequence, row.token).hides(key))
    return -kInfinity;
  OneScore one{plan, sequence, row, key, score};
  apply_score_rule(plan.call, one);
  return one.value;
}

}  // namespace tkern::detail::gpu
