// A query row, and the keys that it sees.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/keys.cuh"

namespace tkern::detail::gpu {

/// A query's position and the keys [begin, end) that it sees before its mask.
struct Sight {
  int64_t position;
  int begin, end;
};

TKERN_DEVICE_FN Sight sight_of(const DecodePlan& plan, const KeySequence& sequence, int query) {
  const int64_t position = query_position(plan.call, sequence, query);
  const KeyRange range =
      visible_keys(plan.call.visibility, position, plan.index.lists == nullptr ? sequence.keys : kMaxSpan);
  if (plan.index.lists == nullptr)
    return {position, static_cast<int>(range.begin), static_cast<int>(range.end)};
  return {position, keys_before(sequence.list, range.begin), keys_before(sequence.list, range.end)};
}

/// One query token of one head.
struct Row : Sight {
  const Byte* mask;
  int token, head;
};

TKERN_DEVICE_FN Row find_row(const DecodePlan& plan, const KeySequence& sequence, int query, int head) {
  const int token = static_cast<int>(sequence.first_token) + query;
  return {sight_of(plan, sequence, query), plan.call.mask.row(sequence.batch, head, token), token, head};
}

}  // namespace tkern::detail::gpu
