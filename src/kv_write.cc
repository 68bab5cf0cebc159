#include "tkern/cpu/kv_write.h"
#include "precompiled.h"

namespace tkern::detail::cpu {

template <>
inline constexpr FormatSet kPrecompiledFormats<KvWriteCall> = kKvFormats;
template <>
inline constexpr FormatSet kPrecompiledFormats<ConvertCall> = kKvFormats;

template void run_precompiled(const KvWriteCall&, const Executor&);
template void run_precompiled(const ConvertCall&, const Executor&);

}  // namespace tkern::detail::cpu
