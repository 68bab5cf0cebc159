// Which SIMD targets this source file compiles, and a private copy of Highway's operations for each.
// This folder is the only place that knows Highway's internals.
//
// Highway's own foreach_target.h works once in a source file, so a library header cannot use it. Instead we
// include its operations once for each target into namespaces of our own. Every inclusion flips a set of
// guard macros; after an even number they are as the host left them.
//
// The host may define:
//   TKERN_NO_AVX512, TKERN_NO_AVX2   leave a target out, to compile faster
//   TKERN_STATIC_DISPATCH            compile only the target of the compiler's flags, through Highway's
//                                    public interface alone; for a Highway that tkern was not tested with
#pragma once

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__
#error \
    "tkern needs IEEE infinities, NaN and rounding: add -fno-fast-math for this file, or link tkern::precompiled"
#endif

// Every standard header that kernels use must come before the target pragmas.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/base.h"
#include "hwy/targets.h"

#if HWY_MAJOR == 1 && HWY_MINOR < 2
#error "tkern needs Highway 1.2 or later"
#endif

#if defined(TKERN_STATIC_DISPATCH) || !(HWY_ARCH_X86_64 || HWY_ARCH_ARM_A64)
#define TKERN_HIGHWAY_STATIC 1
#define TKERN_TARGETS HWY_STATIC_TARGET
#elif HWY_ARCH_ARM_A64
#define TKERN_TARGETS HWY_NEON_WITHOUT_AES  // every AArch64 CPU has it
#else
#if defined(TKERN_NO_AVX512) || defined(TKERN_NO_AVX2)
#define TKERN_TARGET_AVX512 0
#else
#define TKERN_TARGET_AVX512 HWY_ENABLED(HWY_AVX3)
#endif
#ifdef TKERN_NO_AVX2
#define TKERN_TARGETS HWY_SSE2
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && defined(__BMI2__)
#define TKERN_TARGETS (TKERN_TARGET_AVX512 | HWY_AVX2)
#else
#define TKERN_TARGETS (TKERN_TARGET_AVX512 | HWY_AVX2 | HWY_SSE2)
#endif
#endif

// The targets that add dot products of bytes and of bf16 to the best of those, or 0. See dot_targets.h.
#if !defined(TKERN_HIGHWAY_STATIC) && (TKERN_TARGETS & HWY_AVX3)
#define TKERN_BF16_DOT_TARGET HWY_ENABLED(HWY_AVX3_ZEN4)
// Each target costs a pass over Highway. The loops on bytes use no bf16 instruction, so they can share that
// target's and still run on any CPU with VNNI.
#define TKERN_BYTE_DOT_TARGET (TKERN_BF16_DOT_TARGET != 0 ? HWY_AVX3_ZEN4 : HWY_ENABLED(HWY_AVX3_DL))
#elif !defined(TKERN_HIGHWAY_STATIC) && HWY_ARCH_ARM_A64 && HWY_HAVE_RUNTIME_DISPATCH
#define TKERN_BYTE_DOT_TARGET HWY_ENABLED(HWY_NEON_BF16)
#define TKERN_BF16_DOT_TARGET HWY_ENABLED(HWY_NEON_BF16)
#else
#define TKERN_BYTE_DOT_TARGET 0
#define TKERN_BF16_DOT_TARGET 0
#endif
#define TKERN_DOT_TARGETS (TKERN_BYTE_DOT_TARGET | TKERN_BF16_DOT_TARGET)

/// Follows the parameters of a lambda that handles vectors in an inner loop.
#define TKERN_VECTOR_LAMBDA HWY_ATTR __attribute__((always_inline))

// Unoptimized, a few of Highway's helpers are weak symbols. Naming our copy after the file's own instruction
// set keeps the linker from sharing them between files with different -march flags.
#if defined(__AVX512F__)
#define TKERN_PRIVATE_NAMESPACE(target) tkern_##target##_on_avx512
#elif defined(__AVX2__)
#define TKERN_PRIVATE_NAMESPACE(target) tkern_##target##_on_avx2
#elif defined(__AVX__)
#define TKERN_PRIVATE_NAMESPACE(target) tkern_##target##_on_avx
#elif defined(__SSE3__) || defined(__ARM_FEATURE_SVE)
#define TKERN_PRIVATE_NAMESPACE(target) tkern_##target##_on_extended
#else
#define TKERN_PRIVATE_NAMESPACE(target) tkern_##target
#endif

#ifdef TKERN_HIGHWAY_STATIC
#include "hwy/highway.h"
#else
#include "tkern/cpu/simd/highway-inl.h"
#endif
