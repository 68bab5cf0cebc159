// The sm_90a instructions for bulk copies and register budgets.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "tkern/cuda/attention/prefill/tiles.cuh"
#include "tkern/cuda/device/ring.cuh"

namespace tkern::detail::gpu::prefill {

/// True in one lane of the warp. Unlike a test of the lane's number, it lets TMA be issued without a loop.
TKERN_DEVICE_FN bool is_elected() {
  uint32_t elected = 0;
  asm volatile(
      "{ .reg .pred chosen;\n"
      "elect.sync _|chosen, 0xFFFFFFFF;\n"
      "selp.u32 %0, 1, 0, chosen; }"
      : "=r"(elected));
  return elected != 0;
}

/// Copies the box that starts at [i0, i1, i2, channel] of a tensor, and counts its bytes at `barrier`. What
/// lies outside the tensor arrives as zeros.
TKERN_DEVICE_FN void copy_box(uint32_t target, const CUtensorMap& map, int i0, int i1, int i2, int channel,
                              uint64_t policy, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(target),
      "l"(&map), "r"(channel), "r"(i2), "r"(i1), "r"(i0), "r"(barrier.address()), "l"(policy)
      : "memory");
}

/// Copies a multiple of 16 aligned bytes, and counts them at `barrier`.
TKERN_DEVICE_FN void copy_bytes(uint32_t target, const void* source, int bytes, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address())
      : "memory");
}

TKERN_DEVICE_FN void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// The reverse of load_matrices.
TKERN_DEVICE_FN void store_matrices(uint32_t address, const uint32_t (&m)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(m[0]),
               "r"(m[1]), "r"(m[2]), "r"(m[3])
               : "memory");
}

/// Counts at a barrier of sync_at, without waiting.
template <int Threads>
TKERN_DEVICE_FN void arrive_at(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

template <int Registers>
TKERN_DEVICE_FN void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
TKERN_DEVICE_FN void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace tkern::detail::gpu::prefill
