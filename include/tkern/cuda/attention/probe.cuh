// Finds what the current device is, and what code the program holds for it.
#pragma once

#include <atomic>

#include "tkern/cuda/attention/device.h"
#include "tkern/cuda/device/dispatch.h"
#include "tkern/cuda/device/launch.cuh"

namespace tkern::detail::gpu {

/// Never launched. Its bound on threads tells the host which target it was compiled for.
template <FormatSet Queries>
static __global__ void __launch_bounds__(kCompilingHopper ? 2 : 1) target_probe() {}

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const DeviceQuery& query, cudaStream_t /*stream*/) {
  static std::atomic<Device> known[kRememberedDevices];
  int index = 0;
  TKERN_TRY(status_of(cudaGetDevice(&index), "find a device"));
  Device& device = query.device = index < kRememberedDevices ? known[index].load() : Device{};
  if (device.multiprocessors != 0) return {};
  cudaFuncAttributes attributes;
  TKERN_TRY(status_of(cudaFuncGetAttributes(&attributes, target_probe<Queries>), "load a kernel"));
  device.hopper = attributes.maxThreadsPerBlock > 1;
  TKERN_TRY(status_of(cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, index),
                      "read the device's limits"));
  if (index < kRememberedDevices) known[index].store(device);
  return {};
}

}  // namespace tkern::detail::gpu
