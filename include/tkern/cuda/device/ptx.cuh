// The sm_80 instructions for asynchronous copies and tensor cores.
#pragma once

#include <cstdint>

#include "tkern/core/format.h"
#include "tkern/cuda/device/launch.cuh"

namespace tkern::detail::gpu {

TKERN_DEVICE_FN uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// nvcc's default target is older than these instructions. There they compile to nothing and `launch` refuses.
#if __CUDA_ARCH__ >= 800
#define TKERN_SM80_ASM(...) asm volatile(__VA_ARGS__)
#else
#define TKERN_SM80_ASM(...) __trap()
#endif

/// Starts a copy of 4 or 16 aligned bytes. If `read` is false it writes zeros and leaves `source` alone.
template <int Bytes = 16>
TKERN_DEVICE_FN void copy_async(uint32_t target, const void* source, bool read = true) {
  if constexpr (Bytes == 16) {
    TKERN_SM80_ASM("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                   "r"(read ? 16 : 0)
                   : "memory");
  } else {
    TKERN_SM80_ASM("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(target), "l"(source),
                   "r"(read ? 4 : 0)
                   : "memory");
  }
}

/// What L2 should do with the lines that a copy reads. Those that are read once leave first, and so push out
/// neither partial results nor the tables.
TKERN_DEVICE_FN uint64_t eviction_policy(bool read_once) {
  uint64_t first = 0, normal = 0;
#if __CUDA_ARCH__ >= 800
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0, 1.0;" : "=l"(normal));
#endif
  return read_once ? first : normal;
}

/// The same address, as a value that the assembler cannot take apart. Called by a whole warp.
TKERN_DEVICE_FN uint32_t opaque(uint32_t address) {
  return __shfl_sync(0xFFFFFFFFU, address, static_cast<int>(threadIdx.x));
}

/// Starts a copy of the first `bytes` of 16 aligned bytes. The rest become zeros.
TKERN_DEVICE_FN void copy_part_async(uint32_t target, const void* source, int bytes) {
  TKERN_SM80_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes)
                 : "memory");
}

/// The same, with an eviction policy.
///
/// `target` must come from `opaque`, give or take constants. Where it is a sum with a part that all lanes
/// share, ptxas 13.0 to 13.3 drop the policy and emit an illegal instruction.
TKERN_DEVICE_FN void copy_part_async(uint32_t target, const void* source, int bytes, uint64_t policy) {
  TKERN_SM80_ASM("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target),
                 "l"(source), "r"(bytes), "l"(policy)
                 : "memory");
}

TKERN_DEVICE_FN void commit_copies() { TKERN_SM80_ASM("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's committed groups are unfinished.
template <int Pending>
TKERN_DEVICE_FN void await_copies() {
  TKERN_SM80_ASM("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Waits at a named barrier until `Threads` have come, from wherever in the code.
template <int Threads>
TKERN_DEVICE_FN void sync_at(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

/// Four 8 by 8 matrices of 16-bit values. Lane i gives the address of row i % 8 of matrix i / 8.
TKERN_DEVICE_FN void load_matrices(uint32_t (&m)[4], uint32_t address) {
  TKERN_SM80_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
}

TKERN_DEVICE_FN void load_matrices_transposed(uint32_t (&m)[4], uint32_t address) {
  TKERN_SM80_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
}

TKERN_DEVICE_FN uint32_t transpose_matrix(uint32_t matrix) {
  TKERN_SM80_ASM("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

/// c[16 by 8] += a[16 by 16] * b[16 by 8], with a and b in f16 or bf16.
template <Format F>
TKERN_DEVICE_FN void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (F == Format::f16) {
    TKERN_SM80_ASM(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    TKERN_SM80_ASM(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

/// c[16 by 8] += a[16 by 8] * b[8 by 8], with the first 10 bits of each f32's mantissa.
TKERN_DEVICE_FN void mma_tf32(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  TKERN_SM80_ASM(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace tkern::detail::gpu
