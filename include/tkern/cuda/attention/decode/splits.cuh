// How a decode sequence is split over its keys, and how many tasks that makes.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/rows.cuh"
#include "tkern/cuda/attention/merge.cuh"

namespace tkern::detail::gpu {

/// `count` runs of `keys` keys, from `first` on.
struct Splits {
  int first, keys, count;
};

TKERN_DEVICE_FN bool is_left_to_prefill(const DecodePlan& plan, const KeySequence& sequence) {
  return plan.leaves_prefill &&
         (plan.index.lists != nullptr ? sequence.list.run_tokens : sequence.queries) > plan.decode_queries;
}

TKERN_DEVICE_FN Splits splits_of(const DecodePlan& plan, const KeySequence& sequence) {
  if (plan.parts.max_splits == 1 || sequence.queries == 0 || sequence.queries > plan.decode_queries ||
      is_left_to_prefill(plan, sequence))
    return {0, static_cast<int>(kMaxKeys), 1};
  // Queries that follow each other see nothing outside the first one's begin and the last one's end.
  const int last = static_cast<int>(sequence.queries) - 1;
  const int step = plan.call.positions.present() ? 1 : max(last, 1);
  int begin = INT32_MAX, end = 0;
#pragma unroll 1
  for (int query = 0; query <= last; query += step) {
    const Sight sight = sight_of(plan, sequence, query);
    begin = min(begin, sight.begin), end = max(end, sight.end);
  }
  const int first = begin / kRoundKeys * kRoundKeys;
  const auto span = static_cast<unsigned>(end - first);
  unsigned wanted = clamp_to(plan.by_filling_splits.divide_up(span), plan.min_split_keys, kLongSplitKeys);
  if (last > 0 && (last + 1) * plan.group > kTaskRows) wanted += wanted / 2;  // drafts leave larger parts
  const unsigned keys = round_up(max(wanted, plan.by_max_splits.divide_up(span)), kRoundKeys);
  return {first, static_cast<int>(keys), static_cast<int>(max((span + keys - 1) / keys, 1U))};
}

/// The rows of one KV head that the decode kernels compute.
TKERN_DEVICE_FN int decoded_rows(const DecodePlan& plan, const KeySequence& sequence) {
  return is_left_to_prefill(plan, sequence) ? 0 : static_cast<int>(sequence.queries) * plan.group;
}

struct DecodeSplitter {
  TKERN_DEVICE_FN SplitSequence find(const DecodePlan& plan, int s) {
    const KeySequence sequence = find_sequence(plan, s);
    return split_sequence(sequence, s, splits_of(plan, sequence).count);
  }

  TKERN_DEVICE_FN int count(const DecodePlan& plan) { return static_cast<int>(plan.call.sequences); }
};

}  // namespace tkern::detail::gpu
