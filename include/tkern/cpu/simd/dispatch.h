// Runs a checked call on the best SIMD target of this CPU.
//
// A kernel is an overload `run_kernel(Target, Formats<...>, const SomeCall&, const Executor&)` in a file
// given to each_target-inl.h. Under TKERN_PRECOMPILED the call goes to a library that holds every kernel in
// every format, and Highway is not included at all.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include "tkern/core/executor.h"
#include "tkern/core/float_environment.h"
#include "tkern/core/format.h"
#include "tkern/core/status.h"
#include "tkern/spec/page_formats.h"
#include "tkern/spec/tensor.h"

#ifndef TKERN_PRECOMPILED
#include "tkern/cpu/simd/amx.h"
#include "tkern/cpu/simd/targets.h"
#endif

namespace tkern::detail::cpu {

/// The formats that a kernel is compiled for, in its first and second independent type.
template <FormatSet First, FormatSet Second>
struct Formats {};

struct TargetInfo {
  const char* name = nullptr;
  int lanes = 0;
  bool amx = false;
  bool found = true;  ///< Whether the wanted target can run.
};

/// Asks for the current target, after choosing `wanted` ("" for the best) if that is not null.
struct TargetRequest {
  const char* wanted;
  TargetInfo* info;
};

/// Defined in the precompiled library for each kind of call.
template <class Call>
__attribute__((visibility("default"))) void run_precompiled(const Call& call, const Executor& executor);

#ifdef TKERN_PRECOMPILED

template <FormatSet First, FormatSet Second = kAllFormats, class Call>
TKERN_FN void run(const Call& call, const Executor& executor) {
  run_precompiled(call, executor);
}

TKERN_FN void serve(const TargetRequest& request) { run_precompiled(request, Executor{}); }

#else

/// Highway's bits for the targets that may run; 0 until first needed.
inline std::atomic<int64_t> allowed_targets{0};

namespace {  // NOLINT(cert-dcl59-cpp, google-build-namespaces): core/config.h says why
template <int64_t HighwayTarget>
struct TargetOf;
}  // namespace

/// Highway has no target for AMX, so the bit of the first CPU that had it stands for one. It runs the code of
/// the bf16 target.
inline constexpr int64_t kAmxTarget = HWY_AVX3_SPR;

/// Highway offers its bf16 target only on AMD. That suits, since Intel's vectors multiply bf16 pairs at half
/// the speed of f32, but AMX needs that target's code.
TKERN_FN int64_t with_amx_settled(int64_t targets) {
  return (targets & kAmxTarget) != 0 && request_amx() ? targets | HWY_AVX3_ZEN4 : targets & ~kAmxTarget;
}

/// Asking Highway also resets the host's own dispatch to every target of the CPU, disabled ones included, so
/// the one word that holds its choice is put back.
TKERN_FN int64_t supported_targets() {
  static_assert(sizeof(hwy::ChosenTarget) == sizeof(int64_t));
  auto* const chosen = reinterpret_cast<int64_t*>(&hwy::GetChosenTarget());
  const int64_t before = __atomic_load_n(chosen, __ATOMIC_SEQ_CST);
  const int64_t targets = hwy::SupportedTargets();
  __atomic_store_n(chosen, before, __ATOMIC_SEQ_CST);
  return with_amx_settled(targets);
}

/// The best allowed target, or else the last, which the compiler's flags promise.
TKERN_FN int64_t current_target() {
  int64_t allowed = allowed_targets.load(std::memory_order_relaxed);
  if (allowed == 0) allowed_targets.store(allowed = supported_targets(), std::memory_order_relaxed);
  constexpr auto kCompiled = static_cast<uint64_t>(TKERN_TARGETS);
  const int64_t usable = (allowed & TKERN_TARGETS) | int64_t{1} << (63 - __builtin_clzll(kCompiled));
  return usable & -usable;
}

/// The target that one of TKERN_DOT_TARGETS extends.
TKERN_FN constexpr int64_t base_target(int64_t dot_target) {
  return dot_target == HWY_NEON_BF16 ? HWY_NEON_WITHOUT_AES : HWY_AVX3;
}

/// What a CPU needs to run the loops on bytes.
constexpr int64_t kByteDotCpu =
    HWY_ARCH_X86 && TKERN_BYTE_DOT_TARGET != 0 ? HWY_AVX3_DL : TKERN_BYTE_DOT_TARGET;
constexpr int64_t kDotTargets =
    kByteDotCpu | TKERN_BF16_DOT_TARGET | (TKERN_BF16_DOT_TARGET == HWY_AVX3_ZEN4 ? kAmxTarget : 0);

/// Those of kDotTargets that extend the current target and may run.
TKERN_FN int64_t current_dot_targets() {
  if (current_target() != base_target(TKERN_DOT_TARGETS)) return 0;
  return allowed_targets.load(std::memory_order_relaxed) & kDotTargets;
}

/// For code of a target with bf16 products.
TKERN_FN bool uses_amx() { return (allowed_targets.load(std::memory_order_relaxed) & kAmxTarget) != 0; }

TKERN_FN const char* target_name(int64_t target) {
  if (target == kAmxTarget) return "AVX-512-AMX";
  if (target == HWY_AVX3_ZEN4) return "AVX-512-BF16";
  if (target == HWY_AVX3_DL) return "AVX-512-VNNI";
  if (target == HWY_AVX3) return "AVX-512";
  if (target == HWY_NEON_BF16) return "NEON-BF16";
  return target == HWY_NEON_WITHOUT_AES ? "NEON" : hwy::TargetName(target);
}

TKERN_FN void serve(const TargetRequest& request) {
  if (request.wanted != nullptr) {
    int64_t chosen = request.wanted[0] == '\0' ? supported_targets() : 0;
    const int64_t runnable = (supported_targets() & (TKERN_TARGETS | kDotTargets)) | current_target();
    for (int64_t left = runnable; left != 0; left &= left - 1) {  // best first
      if (std::strcmp(request.wanted, target_name(left & -left)) == 0) chosen = left;
    }
    request.info->found = chosen != 0;
    if (chosen != 0) allowed_targets.store(chosen, std::memory_order_relaxed);
  }
  const int64_t target = current_target(), all = target | current_dot_targets();
  request.info->name = target_name(all & -all);
  request.info->amx = (all & kAmxTarget) != 0;
  request.info->lanes = !HWY_ARCH_X86 || target > HWY_AVX2 ? 4 : (target == HWY_AVX2 ? 8 : 16);
}

template <int64_t Targets, class FormatSets, class Call>
TKERN_FN void run_on(int64_t target, const Call& call, const Executor& executor) {
  constexpr int64_t kBest = Targets & -Targets;
  if constexpr (kBest != Targets) {
    if (target != kBest) return run_on<Targets - kBest, FormatSets>(target, call, executor);
  }
  run_kernel(typename TargetOf<kBest>::Type{}, FormatSets{}, call,
             executor);  // found in the target's namespace
}

template <FormatSet First, FormatSet Second = kAllFormats, class Call>
TKERN_FN void run(const Call& call, const Executor& executor) {
  in_standard_environment(
      [&] { run_on<TKERN_TARGETS, Formats<First, Second> >(current_target(), call, executor); });
}

#endif

TKERN_FN TargetInfo target_info(const char* wanted = nullptr) {
  TargetInfo info;
  serve({wanted, &info});
  return info;
}

}  // namespace tkern::detail::cpu

#define TKERN_REGISTERING_TARGETS
#define TKERN_KERNEL_FILE "tkern/cpu/simd/vector-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
#undef TKERN_REGISTERING_TARGETS

#define TKERN_KERNEL_FILE "tkern/cpu/simd/math-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
