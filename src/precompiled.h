// The definition behind TKERN_PRECOMPILED. Each source file here instantiates it for one kernel's calls.
#pragma once

#include "tkern/cpu/simd/dispatch.h"

namespace tkern::detail::cpu {

/// Every format that a kind of call can hold.
template <class Call>
inline constexpr FormatSet kPrecompiledFormats = kFloatFormats;

template <class Call>
void run_precompiled(const Call& call, const Executor& executor) {
  if constexpr (std::is_same_v<Call, TargetRequest>) {
    serve(call);
  } else {
    run<kPrecompiledFormats<Call>, kPrecompiledFormats<Call>>(call, executor);
  }
}

}  // namespace tkern::detail::cpu
