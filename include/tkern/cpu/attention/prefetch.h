// Spreads the prefetching of the next tile evenly over the computation on this one. A core can wait for only
// a couple of dozen cache lines, so a long burst stalls it. Memory serves addresses in order best, so K and V
// are each walked row by row, whatever order they will be used in.
#pragma once

#include <cstdint>

#include "tkern/core/scalar.h"

namespace tkern::detail::cpu {

struct Prefetcher {
  const Byte* const* k = nullptr;
  const Byte* const* v = nullptr;
  uint64_t k_bytes = 0, v_bytes = 0;  ///< Of a row.
  /// Rows, in units of 2^-32: the part that each pass fetches, where the next pass starts, and one step.
  uint64_t share = 0, start = 0, stride = 0;
  int64_t burst_steps = 0;

  /// A cursor for one pass, which may call step() `steps` times at most.
  TKERN_HOST_MEMBER Prefetcher next_pass(int64_t steps) {
    Prefetcher pass = *this;
    pass.stride = share / static_cast<uint64_t>(max_of(steps, 1));
    start += share;
    return pass;
  }

  /// A cursor for one pass, which may call burst() `bursts` times at most and so touches every cache line.
  TKERN_HOST_MEMBER Prefetcher next_pass_in_bursts(int64_t bursts) {
    const int64_t lines = static_cast<int64_t>(share * max_of(k_bytes, v_bytes) >> 38) + 1;
    const int64_t steps = ceil_div(lines, max_of(bursts, 1));
    Prefetcher pass = next_pass(bursts * steps);
    pass.burst_steps = steps;
    return pass;
  }

  TKERN_HOST_MEMBER void burst() {
    for (int64_t n = 0; n < burst_steps; ++n) step();
  }

  TKERN_HOST_MEMBER void step() {
    const uint64_t fraction = static_cast<uint32_t>(start);
    __builtin_prefetch(k[start >> 32] + (fraction * k_bytes >> 32));
    __builtin_prefetch(v[start >> 32] + (fraction * v_bytes >> 32));
    start += stride;
  }
};

/// For `rows` > 0 rows of K and of V, fetched in `passes` passes at most.
TKERN_FN Prefetcher make_prefetcher(const Byte* const* k, int64_t k_bytes, const Byte* const* v,
                                    int64_t v_bytes, int rows, int passes) {
  const uint64_t share = (static_cast<uint64_t>(rows) << 32) / static_cast<uint64_t>(passes);
  return {k, v, static_cast<uint64_t>(k_bytes), static_cast<uint64_t>(v_bytes), share, 0, 0, 0};
}

}  // namespace tkern::detail::cpu
