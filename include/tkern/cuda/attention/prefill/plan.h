// What the prefill kernels are told. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/spec/attention.h"

namespace tkern::detail::gpu {

/// Head sizes are padded with zeros to 64, 128 or this.
inline constexpr int kWidestPrefill = 256;
/// The kernels count keys, rows and tasks in 32 bits.
inline constexpr int64_t kMaxCount = int64_t{1} << 30;
/// The rows that the portable kernel's blocks on one multiprocessor take when each warp has two slabs.
inline constexpr int kPortableFillingRows = 256;

enum class PrefillKernel {
  none,
  portable,  ///< mma.sync, from sm_80 on.
  hopper     ///< wgmma and TMA.
};

struct PrefillPlan {
  PrefillKernel kernel;
  int dim;             ///< The padded head size.
  int slabs;           ///< Of each warp of the portable kernel.
  int decode_queries;  ///< Sequences with no more queries than this are left alone.
  int multiprocessors;
  uint32_t* counter;  ///< Scratch, to hand out tasks.
  AttentionCall call;
};

}  // namespace tkern::detail::gpu
