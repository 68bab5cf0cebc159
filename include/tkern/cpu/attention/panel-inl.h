// What the wide kernel's products share, whatever they multiply.

inline constexpr int kPanelRows = kPanelVectors * kLanes;

/// Zeroes a decoded row from `dim` up to `padded`.
HWY_INLINE void clear_padding(float* row, int64_t dim, int64_t padded) {
  for (int64_t i = dim / kLanes * kLanes; i < padded; i += kLanes)
    store(hn::IfThenElseZero(first_lanes(dim - i), load(row + i)), row + i);
}

/// Calls `body(h, v)` for each vector of `Height` rows of a panel, unrolled.
template <int Height, class Body>
HWY_INLINE void for_panel_vectors(const Body& body) {
  HWY_UNROLL(12)
  for (int64_t h = 0; h < Height; ++h) {
    HWY_UNROLL(2)
    for (int64_t v = 0; v < kPanelVectors; ++v) body(h, v);
  }
}
