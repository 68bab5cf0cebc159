// Function qualifiers shared by every header.
//
// A program may build its source files with different -march flags. The linker keeps one copy of an inline
// function, possibly the one that an older CPU cannot run. So free functions have internal linkage, and
// members of the types that cross source files are always inlined.
#pragma once

#define TKERN_VERSION_MAJOR 0
#define TKERN_VERSION_MINOR 2
#define TKERN_VERSION_PATCH 0

#ifdef __CUDACC__
#define TKERN_HOST_DEVICE __host__ __device__
#else
#define TKERN_HOST_DEVICE
#endif

/// A free function for the host.
#define TKERN_FN static inline
/// A free function for the host and the device.
#define TKERN_SHARED_FN TKERN_HOST_DEVICE static inline
/// A member function for the host.
#define TKERN_HOST_MEMBER __attribute__((always_inline))
/// A member function for the host and the device.
#define TKERN_MEMBER TKERN_HOST_DEVICE __attribute__((always_inline))
