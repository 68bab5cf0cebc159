#include "tkern/cpu/kv_write.h"
#include "precompiled.h"
#include "tkern/cpu/append_slots.h"
#include "tkern/cpu/page_copy.h"

namespace tkern::detail::cpu {

template <>
inline constexpr FormatSet kPrecompiledFormats<KvWriteCall> = kKvFormats;
template <>
inline constexpr FormatSet kPrecompiledFormats<ConvertCall> = kKvFormats;

template void run_precompiled(const KvWriteCall&, const Executor&);
template void run_precompiled(const ConvertCall&, const Executor&);
template void run_precompiled(const AppendCall&, const Executor&);
template void run_precompiled(const PageCopyCall&, const Executor&);

}  // namespace tkern::detail::cpu
