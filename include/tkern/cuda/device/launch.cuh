// Launching kernels so that, from sm_90 on, one starts up while the one before it drains.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>

#include "tkern/core/scalar.h"
#include "tkern/cuda/device/runtime.h"

/// A free function for the device.
#define TKERN_DEVICE_FN __device__ __forceinline__ static

namespace tkern::detail::gpu {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kCompilingHopper = true;
#else
inline constexpr bool kCompilingHopper = false;
#endif

/// What is learned of a device is kept for so many of them.
inline constexpr int kRememberedDevices = 64;

/// The next kernel may start up. It still waits for this one to finish before it relies on memory.
TKERN_DEVICE_FN void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Every kernel that `launch` starts must call this in each thread before it relies on global memory.
TKERN_DEVICE_FN void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  admit_next_kernel();
}

/// `independent` says that the kernel before writes nothing that this one reads, and itself waited before it
/// admitted this one. See keep_stream_order.
TKERN_DEVICE_FN void await_earlier_kernels_unless(bool independent) {
  independent ? admit_next_kernel() : await_earlier_kernels();
}

/// For a kernel whose blocks need not all wait: a warp of each calls this before it ends, so that the kernel
/// does not end before the one ahead of it.
TKERN_DEVICE_FN void keep_stream_order() {
  if (blockIdx.x + 1 == gridDim.x) await_earlier_kernels();
}

/// Only a hint, and right even if the memory still changes, so it may come before the wait.
TKERN_DEVICE_FN void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

struct LaunchShape {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

/// Lets `Kernel` use all the shared memory of the current device, once, and finds whether the code that will
/// run there was compiled with the wait above.
template <auto Kernel>
TKERN_FN Status prepare_kernel(bool& waits) {
  enum Known : int { unknown, serial, overlapping };
  static std::atomic<int> known[kRememberedDevices];
  int device = 0;
  TKERN_TRY(status_of(cudaGetDevice(&device), "find a device"));
  int state = device < kRememberedDevices ? known[device].load() : unknown;
  if (state == unknown) {
    cudaFuncAttributes attributes;
    TKERN_TRY(status_of(cudaFuncGetAttributes(&attributes, Kernel), "load a kernel"));
    if (attributes.ptxVersion < 80)
      return {StatusCode::unsupported, "the kernels must be built for sm_80 or later"};
    int limit = 0;
    TKERN_TRY(status_of(cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
                        "read the device's limits"));
    TKERN_TRY(status_of(cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             limit - static_cast<int>(attributes.sharedSizeBytes)),
                        "reserve shared memory"));
    state = attributes.ptxVersion >= 90 ? overlapping : serial;
    if (device < kRememberedDevices) known[device].store(state);
  }
  waits = state == overlapping;
  return {};
}

/// How many blocks of this shape a multiprocessor holds at once; at least 1.
template <auto Kernel>
TKERN_FN Status count_resident_blocks(const LaunchShape& shape, int& blocks) {
  bool waits = false;
  TKERN_TRY(prepare_kernel<Kernel>(waits));
  TKERN_TRY(status_of(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, Kernel, shape.threads,
                                                                    static_cast<size_t>(shape.shared_bytes)),
                      "size a grid"));
  blocks = max_of(blocks, 1);
  return {};
}

/// Enqueues `Kernel(arguments...)` on a one-dimensional grid. An empty grid succeeds.
template <auto Kernel, class... Arguments>
TKERN_FN Status launch(const LaunchShape& shape, cudaStream_t stream, const Arguments&... arguments) {
  if (shape.blocks == 0) return {};
  if (shape.blocks > INT32_MAX)
    return {StatusCode::unsupported, "the call has too many rows for one CUDA grid"};
  bool waits = false;
  TKERN_TRY(prepare_kernel<Kernel>(waits));
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(shape.blocks)),
                                  dim3(static_cast<unsigned>(shape.threads)),
                                  static_cast<size_t>(shape.shared_bytes),
                                  stream,
                                  &overlap,
                                  waits ? 1U : 0U};
  return status_of(cudaLaunchKernelEx(&config, Kernel, arguments...), "launch a kernel");
}

}  // namespace tkern::detail::gpu
