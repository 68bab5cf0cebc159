// What this machine can do at best, for the benchmarks to be a share of.
#pragma once

#include <cstddef>

namespace bench {

enum class Ceiling {
  none,
  fma,   ///< f32 operations a second, two to a fused multiply-add.
  read,  ///< Bytes a second, read from memory.
  copy,  ///< Bytes a second, read plus written. Samples alternate between memcpy and streaming stores.
};

/// One sample, of some ten milliseconds. `cold_bytes` of data do not fit in any cache.
double sample_ceiling(Ceiling ceiling, int threads, size_t cold_bytes);

}  // namespace bench
