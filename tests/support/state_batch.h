// Sequences and their slots, for the cases of the operations that carry a state.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "support/random.h"
#include "tkern/spec/state_batch.h"

namespace tkern::test {

struct Sequences {
  /// Their slots are shuffled, and one is left unused. Some of the `snapshots` of each are -1.
  Sequences(Random& random, const std::vector<int64_t>& sequence_lengths, int64_t snapshots = 0);

  std::vector<int64_t> lengths;
  int64_t tokens = 0, pool = 0;
  Array starts, slots, snapshot_slots;

  [[nodiscard]] StateBatch batch() const { return {starts, slots, snapshot_slots}; }

  /// What becomes of a pool of `states` if `advance(token, state)` takes each token into its sequence's.
  [[nodiscard]] Values replay(Values states, const Values& initial_states,
                              const std::function<void(int64_t, Values&)>& advance) const;
};

/// Mostly short, with some around the chunks of every back end.
std::vector<int64_t> random_lengths(Random& random);

/// An array whose contiguous axis is the one before the last, if `transposed`.
Array stored(Format format, const Values& values, bool transposed, const Layout& layout = {});
Array in_memory_order(const Array& state);

}  // namespace tkern::test
