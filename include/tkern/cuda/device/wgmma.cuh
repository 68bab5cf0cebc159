// The sm_90a matrix products of a warpgroup: 64 rows, 16 for each warp, 32 bytes of terms at a time. They are
// asynchronous, and their registers are laid out as mma's.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/numbers.cuh"

namespace tkern::detail::gpu {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupSize = kWarpgroupWarps * kWarpSize;

/// Makes the compiler hold these in registers at this point, and move no use of them across.
template <int Blocks>
TKERN_DEVICE_FN void pin(float (&sums)[Blocks][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Blocks; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

template <int Steps>
TKERN_DEVICE_FN void pin(uint32_t (&operands)[Steps][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Steps; ++i) asm volatile("" : "+r"(operands[i / 4][i % 4])::"memory");
}

/// Makes this thread's writes to shared memory visible to wgmma and TMA.
TKERN_DEVICE_FN void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

TKERN_DEVICE_FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TKERN_DEVICE_FN void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` committed groups are unfinished.
template <int Pending>
TKERN_DEVICE_FN void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// An instruction names each of its accumulators, so the lists for each count of columns are spelled out.
// clang-format off
#define TKERN_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define TKERN_NAMES_64 TKERN_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TKERN_NAMES_80 TKERN_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define TKERN_NAMES_96 TKERN_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define TKERN_NAMES_128 TKERN_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TKERN_NAMES_192 TKERN_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
                        "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TKERN_BLOCK(b) "+f"(d[b][0]), "+f"(d[b][1]), "+f"(d[b][2]), "+f"(d[b][3])
#define TKERN_TWO_BLOCKS(b) TKERN_BLOCK(b), TKERN_BLOCK((b) + 1)
#define TKERN_SUMS_32 TKERN_TWO_BLOCKS(0), TKERN_TWO_BLOCKS(2)
#define TKERN_SUMS_64 TKERN_SUMS_32, TKERN_TWO_BLOCKS(4), TKERN_TWO_BLOCKS(6)
#define TKERN_SUMS_80 TKERN_SUMS_64, TKERN_TWO_BLOCKS(8)
#define TKERN_SUMS_96 TKERN_SUMS_80, TKERN_TWO_BLOCKS(10)
#define TKERN_SUMS_128 TKERN_SUMS_96, TKERN_TWO_BLOCKS(12), TKERN_TWO_BLOCKS(14)
#define TKERN_SUMS_192 TKERN_SUMS_128, TKERN_TWO_BLOCKS(16), TKERN_TWO_BLOCKS(18), TKERN_TWO_BLOCKS(20), TKERN_TWO_BLOCKS(22)
#define TKERN_WGMMA_OF(terms, type, columns, add, operands, ...)                                \
  asm volatile("{ .reg .pred add; setp.ne.s32 add, " add ", 0;\n"                               \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k" #terms ".f32." type "." type    \
               " {" TKERN_NAMES_##columns "}, " operands "; }" : TKERN_SUMS_##columns : __VA_ARGS__)
#define TKERN_WGMMA(columns, ...)                                                                          \
  if constexpr (Columns == (columns) && F == Format::f16) TKERN_WGMMA_OF(16, "f16", columns, __VA_ARGS__); \
  if constexpr (Columns == (columns) && F == Format::bf16) TKERN_WGMMA_OF(16, "bf16", columns, __VA_ARGS__)
#define TKERN_FROM_MEMORY "r"(static_cast<int>(add)), "l"(a), "l"(b), "n"(ByRows)
#define TKERN_FROM_REGISTERS "r"(static_cast<int>(add)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(ByRows)
// clang-format on

/// d = a * b^T, plus d if `add`; with `ByRows`, a * b.
template <Format F, int Columns, int ByRows = 0>
TKERN_DEVICE_FN void multiply(float (*d)[4], uint64_t a, uint64_t b, bool add) {
  static_assert(Columns == 64 || Columns == 80 || Columns == 128 || Columns == 192);
  TKERN_WGMMA(64, "%32", "%33, %34, add, 1, 1, 0, %35", TKERN_FROM_MEMORY);
  TKERN_WGMMA(80, "%40", "%41, %42, add, 1, 1, 0, %43", TKERN_FROM_MEMORY);
  TKERN_WGMMA(128, "%64", "%65, %66, add, 1, 1, 0, %67", TKERN_FROM_MEMORY);
  TKERN_WGMMA(192, "%96", "%97, %98, add, 1, 1, 0, %99", TKERN_FROM_MEMORY);
}

/// The same with `a` in registers.
template <Format F, int Columns, int ByRows = 0>
TKERN_DEVICE_FN void multiply(float (*d)[4], const uint32_t (&a)[4], uint64_t b, bool add) {
  static_assert(Columns == 32 || Columns == 64 || Columns == 80 || Columns == 96 || Columns == 128);
  if constexpr (F == Format::fp8_e4m3) {
    static_assert(Columns == 128 && ByRows == 0);
    TKERN_WGMMA_OF(32, "e4m3", 128, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1", TKERN_FROM_REGISTERS);
  }
  TKERN_WGMMA(32, "%16", "{%17, %18, %19, %20}, %21, add, 1, 1, %22", TKERN_FROM_REGISTERS);
  TKERN_WGMMA(64, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, %38", TKERN_FROM_REGISTERS);
  TKERN_WGMMA(80, "%40", "{%41, %42, %43, %44}, %45, add, 1, 1, %46", TKERN_FROM_REGISTERS);
  TKERN_WGMMA(96, "%48", "{%49, %50, %51, %52}, %53, add, 1, 1, %54", TKERN_FROM_REGISTERS);
  TKERN_WGMMA(128, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, %70", TKERN_FROM_REGISTERS);
}

#undef TKERN_FROM_REGISTERS
#undef TKERN_FROM_MEMORY
#undef TKERN_WGMMA
#undef TKERN_WGMMA_OF
#undef TKERN_SUMS_192
#undef TKERN_SUMS_128
#undef TKERN_SUMS_96
#undef TKERN_SUMS_80
#undef TKERN_SUMS_64
#undef TKERN_SUMS_32
#undef TKERN_TWO_BLOCKS
#undef TKERN_BLOCK
#undef TKERN_NAMES_192
#undef TKERN_NAMES_128
#undef TKERN_NAMES_96
#undef TKERN_NAMES_80
#undef TKERN_NAMES_64
#undef TKERN_NAMES_32

}  // namespace tkern::detail::gpu
