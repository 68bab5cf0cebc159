// What routing knows of a GPU. Plain C++.
#pragma once

namespace tkern::detail::gpu {

struct alignas(8) Device {
  int multiprocessors;
  bool hopper;  ///< Whether it has compute capability 9.0 and the program holds sm_90a code.
};

/// The call that describes the current device.
struct DeviceQuery {
  Device& device;
};

}  // namespace tkern::detail::gpu
