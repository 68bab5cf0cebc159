// The targets with dot product instructions. Each extends one of TKERN_TARGETS and has its vectors, so only
// the loops that use those instructions are compiled for it, and only in source files that include this.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/cpu/simd/dispatch.h"

#if !defined(TKERN_PRECOMPILED) && TKERN_DOT_TARGETS != 0
#define TKERN_KERNEL_TARGETS TKERN_DOT_TARGETS
#include "tkern/cpu/simd/highway-inl.h"

#define TKERN_REGISTERING_TARGETS
#define TKERN_KERNEL_TARGETS TKERN_DOT_TARGETS
#define TKERN_KERNEL_FILE "tkern/cpu/simd/vector-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
#undef TKERN_REGISTERING_TARGETS
#endif

#define TKERN_KERNEL_TARGETS (TKERN_TARGETS | TKERN_DOT_TARGETS)
#define TKERN_KERNEL_FILE "tkern/cpu/simd/dot-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#ifndef TKERN_PRECOMPILED
namespace tkern::detail::cpu {

/// Calls `choose` with the tag of target `Dot` if that extends `Own` and target `Cpu` may run, or else with
/// that of `Own`.
template <int64_t Dot, int64_t Own, int64_t Cpu = Dot, class Choose>
TKERN_FN auto with_dot_target(const Choose& choose) {
  if constexpr (Dot != 0 && Own == base_target(Dot)) {
    if (current_dot_targets() & Cpu) return choose(typename TargetOf<Dot>::Type{});
  }
  return choose(typename TargetOf<Own>::Type{});
}

}  // namespace tkern::detail::cpu
#endif
