// The operations that carry a state, behind the seam that support/backend.h describes.
#pragma once

#include "support/backend.h"
#include "tkern/spec/causal_conv.h"
#include "tkern/spec/linear_attention.h"

namespace tkern::test::backend {

size_t linear_attention_scratch_bytes(const LinearAttentionLimits& limits);

Status linear_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                        const AnyView& state, const StateBatch& batch, const AnyView& out,
                        const LinearAttentionOptions& options = {});
Status causal_conv(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& state,
                   const StateBatch& batch, const AnyView& out, const ConvOptions& options = {});

}  // namespace tkern::test::backend
