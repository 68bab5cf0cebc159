// A token's decay and beta.
#pragma once

#include "tkern/cuda/device/numbers.cuh"
#include "tkern/spec/linear_attention.h"

namespace tkern::detail::gpu {

/// e^decay. Just under 1, expf errs to one side, which would add up over the many tokens that a state then
/// lasts.
TKERN_DEVICE_FN float kept_share(float decay) {
  const float ratio =
      fmaf(fmaf(fmaf(fmaf(1.0F / 120, decay, 1.0F / 24), decay, 1.0F / 6), decay, 0.5F), decay, 1.0F);
  return fabsf(decay) < 0x1p-4F ? fmaf(ratio, decay, 1.0F) : expf(decay);
}

/// head_decay and beta_of, with all their loads in flight together.
class Gates {
 public:
  __device__ __forceinline__ Gates(const LinearAttentionCall& call, int64_t token, int head)
      : call_(call),
        decay_(call.decay.row(0, 0, token), call.decay.format, head, call.decay.rank == 2),
        log_rate_(call.log_rate.data, call.log_rate.format, head, call.log_rate.present()),
        decay_bias_(call.decay_bias.data, call.decay_bias.format, head, call.decay_bias.present()),
        beta_(call.beta.row(0, 0, token), call.beta.format, head, call.beta.present()) {}

  /// 1 with a decay for each channel.
  [[nodiscard]] __device__ __forceinline__ float kept() const {
    const float given = decay_.as(call_.decay.format);
    if (!call_.log_rate.present()) return kept_share(given);
    return kept_share(
        decay_at_rate(log_rate_.as(call_.log_rate.format), given + decay_bias_.as(call_.decay_bias.format)));
  }

  [[nodiscard]] __device__ __forceinline__ float beta() const {
    return call_.beta.present() ? beta_from(call_, beta_.as(call_.beta.format)) : 1.0F;
  }

 private:
  const LinearAttentionCall& call_;
  PendingFloat decay_, log_rate_, decay_bias_, beta_;
};

}  // namespace tkern::detail::gpu
