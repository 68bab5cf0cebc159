// Compiles TKERN_KERNEL_FILE once for each SIMD target, in that target's namespace inside tkern::detail::cpu,
// and undefines it. Such a file includes nothing but other -inl.h files: the header that names it includes
// what it needs first. Under TKERN_PRECOMPILED nothing is compiled. TKERN_KERNEL_TARGETS, which is undefined
// too, may name other targets than TKERN_TARGETS.
#ifndef TKERN_KERNEL_TARGETS
#define TKERN_KERNEL_TARGETS TKERN_TARGETS
#endif
#if defined(TKERN_PRECOMPILED)
#elif defined(TKERN_HIGHWAY_STATIC)
#include "tkern/cpu/simd/one_target-inl.h"
#else
#pragma push_macro("HWY_TARGET")
#pragma push_macro("HWY_SET_MACROS_PER_TARGET")

#if TKERN_KERNEL_TARGETS & HWY_AVX3_ZEN4
#undef HWY_TARGET
#define HWY_TARGET HWY_AVX3_ZEN4
#define N_AVX3_ZEN4 TKERN_PRIVATE_NAMESPACE(avx3_zen4)
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_AVX3_ZEN4
#endif

#if TKERN_KERNEL_TARGETS & HWY_AVX3_DL
#undef HWY_TARGET
#define HWY_TARGET HWY_AVX3_DL
#define N_AVX3_DL TKERN_PRIVATE_NAMESPACE(avx3_dl)
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_AVX3_DL
#endif

#if TKERN_KERNEL_TARGETS & HWY_AVX3
#undef HWY_TARGET
#define HWY_TARGET HWY_AVX3
#define N_AVX3 TKERN_PRIVATE_NAMESPACE(avx3)
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_AVX3
#endif

#if TKERN_KERNEL_TARGETS & HWY_AVX2
#undef HWY_TARGET
#define HWY_TARGET HWY_AVX2
#define N_AVX2 TKERN_PRIVATE_NAMESPACE(avx2)
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_AVX2
#endif

#if TKERN_KERNEL_TARGETS & HWY_SSE2
#undef HWY_TARGET
#define HWY_TARGET HWY_SSE2
#define N_SSE2 TKERN_PRIVATE_NAMESPACE(sse2)
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_SSE2
#endif

#if TKERN_KERNEL_TARGETS & HWY_NEON_BF16
#undef HWY_TARGET
#define HWY_TARGET HWY_NEON_BF16
#define N_NEON_BF16 TKERN_PRIVATE_NAMESPACE(neon_bf16)
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_NEON_BF16
#endif

#if TKERN_KERNEL_TARGETS & HWY_NEON_WITHOUT_AES
#undef HWY_TARGET
#define HWY_TARGET HWY_NEON_WITHOUT_AES
#define N_NEON_WITHOUT_AES TKERN_PRIVATE_NAMESPACE(neon_without_aes)
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_NEON_WITHOUT_AES
#endif

// An unused scalar pass makes one or three passes over Highway an even number.
#if defined(TKERN_INCLUDING_HIGHWAY) && TKERN_KERNEL_TARGETS != (HWY_AVX3 | HWY_AVX2) && \
    TKERN_KERNEL_TARGETS != (HWY_AVX2 | HWY_SSE2)
#undef HWY_TARGET
#define HWY_TARGET HWY_SCALAR
#if TKERN_KERNEL_TARGETS == TKERN_TARGETS
#define N_SCALAR TKERN_PRIVATE_NAMESPACE(scalar)
#else
#define N_SCALAR TKERN_PRIVATE_NAMESPACE(second_scalar)
#endif
#include "tkern/cpu/simd/one_target-inl.h"
#undef N_SCALAR
#endif

#pragma pop_macro("HWY_TARGET")
#include "hwy/ops/set_macros-inl.h"  // gives the host its HWY_NAMESPACE, HWY_ATTR and the like back
#pragma pop_macro("HWY_SET_MACROS_PER_TARGET")
#endif
#undef TKERN_KERNEL_FILE
#undef TKERN_KERNEL_TARGETS
