#include "tkern/cpu/attention.h"
#include "precompiled.h"
#include "tkern/cpu/merge.h"
#include "tkern/cpu/page_steps.h"

namespace tkern::detail::cpu {

template <>
inline constexpr FormatSet kPrecompiledFormats<AttentionStep> = kKvFormats;
template <>
inline constexpr FormatSet kPrecompiledFormats<PageStepCall> = kKvFormats;

template void run_precompiled(const AttentionStep&, const Executor&);
template void run_precompiled(const PageStepCall&, const Executor&);
template void run_precompiled(const MergeCall&, const Executor&);

}  // namespace tkern::detail::cpu
