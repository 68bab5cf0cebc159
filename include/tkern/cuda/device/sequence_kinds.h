// Which kernel a sequence belongs to. Only its own shape decides, so its neighbors cannot change its bits.
#pragma once

#include <cstdint>

#include "tkern/spec/attention.h"

namespace tkern::detail::gpu {

inline constexpr int64_t kMaxDecodeQueries = 16;
inline constexpr int64_t kMaxDecodeRows = 64;

/// A sequence with more queries than this is prefill. The others are decode, and are split over their keys.
TKERN_SHARED_FN int64_t max_decode_queries(const AttentionCall& call) {
  return clamp_to(kMaxDecodeRows / call.group(), 1, kMaxDecodeQueries);
}

}  // namespace tkern::detail::gpu
