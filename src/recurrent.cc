#include "precompiled.h"
#include "tkern/cpu/causal_conv.h"
#include "tkern/cpu/linear_attention.h"

namespace tkern::detail::cpu {

template void run_precompiled(const LinearAttentionCall&, const Executor&);
template void run_precompiled(const ConvCall&, const Executor&);

}  // namespace tkern::detail::cpu
