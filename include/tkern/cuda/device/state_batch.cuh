// Searching the sequences of a StateBatch.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/numbers.cuh"
#include "tkern/spec/state_batch.h"

namespace tkern::detail::gpu {

/// For a whole warp: the last sequence for which `is_reached(s, its first token)`, or else the first. That
/// must hold for none after one for which it does not.
template <class IsReached>
TKERN_DEVICE_FN int64_t find_sequence(const StateTables& tables, const IsReached& is_reached) {
  int64_t low = 0;
#pragma unroll 1
  for (int64_t span = tables.sequences; span > 1;) {
    span = (span + kWarpSize - 1) >> 5;
    const int64_t s = low + lane_index() * span;
    const bool reached = lane_index() > 0 && s < tables.sequences && is_reached(s, tables.first_token(s));
    low += __popc(__ballot_sync(kWholeWarp, reached)) * span;
  }
  return low;
}

}  // namespace tkern::detail::gpu
