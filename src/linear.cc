#include "tkern/cpu/linear.h"
#include "precompiled.h"

namespace tkern::detail::cpu {

template void run_precompiled(const LinearCall&, const Executor&);

}  // namespace tkern::detail::cpu
