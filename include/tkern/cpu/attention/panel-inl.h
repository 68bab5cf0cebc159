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

/// The scale without its sign and power of two, which alone may go into q without changing its digits.
HWY_INLINE float mantissa_of(float scale) {
  int exponent = 0;
  return scale == 0.0F ? 1.0F : 2.0F * ::frexpf(::fabsf(scale), &exponent);
}

/// Rounds to bf16 with halves up, which is quicker. A NaN may be lost, but the row's sum has it.
HWY_INLINE Vec weight_pairs(Vec low, Vec high) {
  const auto raised = [](Vec weight) TKERN_VECTOR_LAMBDA {
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(Words(), weight), hn::Set(Words(), 0x8000U)));
  };
  return upper_halves(raised(low), raised(high));
}
