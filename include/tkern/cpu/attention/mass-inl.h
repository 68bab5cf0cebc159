// The attention mass of each page. It is accumulated in the caller's array just as the output is: relative to
// the running maximum, rescaled when that rises, and divided at the end. A split writes only the pages that
// begin in it, and hands what went to an earlier one to the merge.

/// The pages that begin in a split.
inline KeyRange pages_of_split(const AttentionCall& call, const SequencePlan& plan, int64_t split) {
  const auto first_page = [&](int64_t s) {
    return ceil_div(min_of(split_start(s, plan.split_unit), plan.sequence.keys), call.mass_page_size);
  };
  return {first_page(split), first_page(split + 1)};
}

inline void scale_mass(float* mass, int64_t begin, int64_t end, float factor) {
  if (factor == 1.0F) return;
  for (; begin + kLanes <= end; begin += kLanes)
    store(hn::Mul(load(mass + begin), splat(factor)), mass + begin);
  for (; begin < end; ++begin) mass[begin] *= factor;
}

inline void clear_mass(float* mass, int64_t begin, int64_t end) {
  if (begin < end) memset(mass + begin, 0, static_cast<size_t>(end - begin) * sizeof(float));
}

/// Adds one tile's weights, [row][kTileKeys] and readable for a vector past the end.
inline void add_mass(int64_t page_size, int64_t own_page, const QueryRow* rows, int count, int64_t first_key,
                     int keys, const float* weights, const float* rescales, float* leading_masses) {
  int64_t page = first_key / page_size;
  int64_t end = (page + 1) * page_size - first_key;
  for (int r = 0; r < count; ++r) {
    leading_masses[r] *= rescales[r];
    scale_mass(rows[r].mass, own_page, page + 1, rescales[r]);
  }
  for (int64_t begin = 0; begin < keys; begin = end, end += page_size, ++page) {
    const int64_t length = min_of(end, keys) - begin;
    const int64_t whole = (length - 1) / kLanes * kLanes;
    const Mask last = first_lanes(length - whole);
    for (int64_t r = 0; r < count; ++r) {
      const float* piece = weights + r * kTileKeys + begin;
      // In the order of the keys, so that hidden ones at the end change no bit.
      Vec sum = zeros();
      for (int64_t j = 0; j < whole; j += kLanes) sum = hn::Add(sum, load(piece + j));
      sum = hn::Add(sum, hn::IfThenElseZero(last, load(piece + whole)));
      (page < own_page ? leading_masses[r] : rows[r].mass[page]) += sum_of_lanes(sum);
    }
  }
}
