// The CPU kernels that the layers run, and its answers to the questions of decoder_steps.h.
#pragma once

#include <cstddef>

#include "tkern/activation.h"
#include "tkern/attention.h"
#include "tkern/linear.h"
#include "tkern/norm.h"
#include "tkern/prepare.h"

namespace tkern::detail::seam {

TKERN_FN Status check_projection(const Cpu& /*backend*/, const char* /*name*/, Format /*activations*/,
                                 const Tensor& /*weight*/) {
  return {};
}

TKERN_FN Status check_attention(const Cpu& backend, const AttentionCall& call, size_t& bytes) {
  AttentionLimits limits{call.sequences, call.q.extents[2], 0,
                         call.heads(),   call.head_dim(),   call.value_dim()};
  for (int64_t s = 0; s < call.sequences; ++s) limits.keys = max_of(limits.keys, sequence_at(call, s).keys);
  limits.key_indices = call.key_indices.width();
  bytes = attention_scratch(backend, limits);
  return {};
}

}  // namespace tkern::detail::seam
