#include "precompiled.h"
#include "tkern/cpu/norm.h"

namespace tkern::detail::cpu {

template void run_precompiled(const TargetRequest&, const Executor&);
template void run_precompiled(const NormCall&, const Executor&);

}  // namespace tkern::detail::cpu
