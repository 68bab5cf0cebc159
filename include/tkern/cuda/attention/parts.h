// Where a sequence that is split over its keys leaves its partial results. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/spec/attention.h"

namespace tkern::detail::gpu {

inline constexpr int kFewestSplits = 8, kMostSplits = 64;  // that a long sequence has room for
inline constexpr int kPartsPerToken = 1024;                // heads times splits that fill a GPU
/// A sequence has room for a split of each run of so many keys, or of a shorter one.
inline constexpr int kLongSplitKeys = 512;
/// A sequence has room for all the splits of so many queries. One with more queries gets fewer splits.
inline constexpr int kRoomQueries = 16;

/// A running softmax: a logit near the largest, and the sum of e^(logit - peak).
struct alignas(8) Tally {
  float peak, sum;
};

struct Parts {
  float* values;   ///< [part, pitch], not yet divided by the sum.
  Tally* tallies;  ///< [part].
  int pitch;
  int max_splits;
  int room_queries;
  bool by_token;  ///< Whether each token has room, instead of room_queries of each sequence.
};

TKERN_FN int64_t part_pitch(int64_t value_dim) { return round_up(value_dim, 4); }

struct SplitSequence {
  int s, batch, first_token, queries;
  int splits;
};

TKERN_SHARED_FN SplitSequence split_sequence(const Sequence& sequence, int s, int splits) {
  return {s, static_cast<int>(sequence.batch), static_cast<int>(sequence.first_token),
          static_cast<int>(sequence.queries), splits};
}

/// The first of the parts of a query and head.
TKERN_SHARED_FN int64_t first_part(const Parts& parts, const AttentionCall& call, const SplitSequence& split,
                                   int query, int head) {
  const int64_t slot = parts.by_token ? split.batch * call.q.extents[2] + split.first_token
                                      : int64_t{split.s} * parts.room_queries;
  return slot * call.heads() * parts.max_splits + (query * call.heads() + head) * split.splits;
}

}  // namespace tkern::detail::gpu
