// Views, results and executors.
//
// A struct that starts with `size` may gain fields at its end: set `size` to its sizeof. Those with an _init
// function have defaults that are not zero, and may be passed as NULL to get them. The other structs are
// array elements or plain values, and never change. Flags are int32_t, and nonzero is true.
// A field named `reserved` must be 0.
#ifndef TKERN_C_TYPES_H
#define TKERN_C_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TKERN_API extern "C" __attribute__((visibility("default")))
#else
#define TKERN_API extern __attribute__((visibility("default")))
#endif

enum tkern_status_code {
  TKERN_OK = 0,
  TKERN_INVALID_ARGUMENT = 1,
  TKERN_SCRATCH_TOO_SMALL = 2,
  TKERN_UNSUPPORTED = 3,
  TKERN_DEVICE_ERROR = 4
};

/// Returned by value, so that there is no error state to share between threads.
typedef struct tkern_status {
  int32_t code;
  char message[188];  ///< Empty on success; else it names the argument and the rule it broke.
} tkern_status;

enum tkern_format {
  TKERN_F32 = 0,
  TKERN_F16 = 1,
  TKERN_BF16 = 2,
  TKERN_Q8_0 = 3,
  TKERN_Q4_0 = 4,
  TKERN_Q4_1 = 5,
  TKERN_AFFINE3 = 6,
  TKERN_AFFINE2 = 7,
  TKERN_FP8_E4M3 = 8,
  TKERN_BOOLEAN = 16,
  TKERN_I32 = 17,
  TKERN_I64 = 18
};

/// A strided array that the caller owns. Strides count elements, or bytes in the compressed formats, and the
/// last one is 1. A view of all zeros is absent, which is how optional arguments are left out.
typedef struct tkern_view {
  void* data;
  int32_t format;
  int32_t rank;
  int64_t extents[4];
  int64_t strides[4];
} tkern_view;

/// Memory of any alignment and contents, for one call at a time.
typedef struct tkern_scratch {
  void* data;
  size_t bytes;
} tkern_scratch;

typedef void (*tkern_task)(void* argument, int index);

/// The caller's threads. `run` calls task(argument, i) once for each i in [0, count), in any order and on any
/// threads, and returns when all have finished. A NULL executor is the calling thread. cuda.h makes
/// the executors for a GPU.
typedef struct tkern_executor {
  size_t size;
  void (*run)(void* context, int count, tkern_task task, void* argument);
  void* context;
  int32_t threads;  ///< `count` is at most this.
  int32_t reserved;
} tkern_executor;

/// Counters that calls add to atomically. Start from zeros.
typedef struct tkern_trace {
  uint64_t payload_bytes;
  uint64_t metadata_bytes;
  uint64_t pages_visited;
  uint64_t pages_skipped;
  uint64_t peak_scratch_bytes;
  uint64_t reserved[11];
} tkern_trace;

/// Compact row-major views. Operations never write through an input's view.
TKERN_API tkern_view tkern_view_1d(const void* data, int32_t format, int64_t n0);
TKERN_API tkern_view tkern_view_2d(const void* data, int32_t format, int64_t n0, int64_t n1);
TKERN_API tkern_view tkern_view_3d(const void* data, int32_t format, int64_t n0, int64_t n1, int64_t n2);
TKERN_API tkern_view tkern_view_4d(const void* data, int32_t format, int64_t n0, int64_t n1, int64_t n2,
                                   int64_t n3);

/// `count` entries of `axis` from `first` on, and the same memory with two axes exchanged. An axis or range
/// that the view does not have, a cut inside a compressed group, or an offset that overflows gives a view
/// that every operation refuses.
TKERN_API tkern_view tkern_slice(tkern_view view, int32_t axis, int64_t first, int64_t count);
TKERN_API tkern_view tkern_transposed(tkern_view view, int32_t a, int32_t b);

/// Bytes of a row of `dim` values; -1 for an unknown format, or a `dim` outside 0 to 2^56.
TKERN_API int64_t tkern_row_bytes(int32_t format, int64_t dim);

/// The library's version, as major * 10000 + minor * 100 + patch.
TKERN_API int32_t tkern_version(void);

TKERN_API const char* tkern_simd_target(void);
TKERN_API tkern_status tkern_set_simd_target(const char* name);

#endif
