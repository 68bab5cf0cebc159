#include "support/state_batch.h"

#include <algorithm>

namespace tkern::test {

Sequences::Sequences(Random& random, const std::vector<int64_t>& sequence_lengths, int64_t snapshots)
    : lengths(sequence_lengths) {
  const auto count = static_cast<int64_t>(lengths.size());
  const Format format = random.pick({Format::i32, Format::i64});
  std::vector<int64_t> offsets{0};
  for (const int64_t length : lengths) offsets.push_back(tokens += length);
  pool = count * (1 + snapshots) + 1;
  const std::vector<int64_t> order = random.permutation(pool);
  starts = indices(offsets, format), slots = indices({order.begin(), order.begin() + count}, format);
  if (snapshots == 0) return;
  Values table({count, snapshots}, {order.begin() + count, order.end() - 1});
  for (double& slot : table.data) slot = random.chance(0.2) ? -1 : slot;
  snapshot_slots = Array(format, table, Layout{1});
}

Values Sequences::replay(Values states, const Values& initial_states,
                         const std::function<void(int64_t, Values&)>& advance) const {
  const Values own = slots.values(), snapshots = snapshot_slots.values();
  Values state(Shape(states.shape.begin() + 1, states.shape.end()));
  const auto keep = [&](double slot) {
    if (slot >= 0)
      std::copy_n(state.data.begin(), state.size(),
                  states.data.begin() + static_cast<int64_t>(slot) * state.size());
  };
  int64_t s = 0, token = 0;
  for (const int64_t length : lengths) {
    const auto start = initial_states.present()
                           ? initial_states.data.begin() + s * state.size()
                           : states.data.cbegin() + static_cast<int64_t>(own[s]) * state.size();
    std::copy_n(start, state.size(), state.data.begin());
    for (int64_t left = length; left > 0; --left) {
      advance(token++, state);
      if (snapshots.present() && left <= snapshots.width()) keep(snapshots(s, snapshots.width() - left));
    }
    if (length > 0) keep(own[s]);
    ++s;
  }
  return states;
}

std::vector<int64_t> random_lengths(Random& random) {
  std::vector<int64_t> lengths(static_cast<size_t>(random.integer(1, 4)));
  for (int64_t& length : lengths)
    length = random.pick<int64_t>({0, 1, 1, 2, 5, 6, 16, 17, 31, 32, 35, 64, 131});
  return lengths;
}

Array stored(Format format, const Values& values, bool transposed, const Layout& layout) {
  if (!transposed) return {format, values, layout};
  const int last = static_cast<int>(values.shape.size()) - 1;
  Shape swapped = values.shape;
  std::iter_swap(swapped.end() - 2, swapped.end() - 1);
  const Array result = Array(format, swapped, layout).transposed(last - 1, last);
  result.assign(values);
  return result;
}

Array in_memory_order(const Array& state) {
  return state.strides[state.rank - 1] == 1 ? state : state.transposed(state.rank - 2, state.rank - 1);
}

}  // namespace tkern::test
