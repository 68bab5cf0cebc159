// Optional counters of the work that calls did.
#pragma once

#include <cstdint>

#include "tkern/core/config.h"

namespace tkern {

/// Calls add to it atomically, so threads and calls may share one. Read it while no call is running.
struct Trace {
  uint64_t payload_bytes = 0;   ///< K and V values or codes read.
  uint64_t metadata_bytes = 0;  ///< The groups' scales and biases read.
  /// Pages are counted once for each KV head and block of query rows. In dense KV a page is a key tile.
  uint64_t pages_visited = 0;
  uint64_t pages_skipped = 0;
  uint64_t peak_scratch_bytes = 0;  ///< The most that one call used.
  // The device's cache of prepared pages.
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t cache_evictions = 0;
  uint64_t uploaded_bytes = 0;
};

namespace detail {

TKERN_FN void trace_add(uint64_t& counter, int64_t amount) {
  __atomic_fetch_add(&counter, static_cast<uint64_t>(amount), __ATOMIC_RELAXED);
}

TKERN_FN void trace_peak(uint64_t& peak, uint64_t value) {
  uint64_t seen = __atomic_load_n(&peak, __ATOMIC_RELAXED);
  while (seen < value &&
         !__atomic_compare_exchange_n(&peak, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

}  // namespace detail
}  // namespace tkern
