// The SIMD target that the CPU kernels run on.
#pragma once

#include "tkern/core/status.h"
#include "tkern/cpu/simd/dispatch.h"

namespace tkern {

/// Every name that simd_target returns under run-time dispatch, best first.
inline constexpr const char* kSimdTargets[] = {"AVX-512-AMX", "AVX-512-BF16", "AVX-512-VNNI", "AVX-512",
                                               "AVX2",        "SSE2",         "NEON-BF16",    "NEON"};

/// The target in use: by default the best that this CPU has.
TKERN_FN const char* simd_target() { return detail::cpu::target_info().name; }

/// Forces a target for the whole program, for tests and comparisons; "" returns to the best. It is
/// `unsupported` if the CPU lacks the target or it was not compiled. Call it while no kernel is running.
TKERN_FN Status set_simd_target(const char* name) {
  TKERN_REQUIRE(name != nullptr, "name: is null");
  if (detail::cpu::target_info(name).found) return {};
  return detail::failure(StatusCode::unsupported,
                         "name: no SIMD target \"%s\" is compiled and runs on this CPU", name);
}

}  // namespace tkern
