// The Walsh-Hadamard rotation: butterflies within a vector, then between vectors on the stack.

/// One butterfly between the lanes that are `Distance` apart; `partners` holds each lane's other half.
template <int Distance>
HWY_INLINE Vec lane_butterfly(Vec value, Vec partners) {
  const Ints ints;
  const auto upper = hn::TestBit(hn::Iota(ints, 0), hn::Set(ints, Distance));
  return hn::MulAdd(value, hn::IfThenElse(hn::RebindMask(Floats(), upper), splat(-1.0F), splat(1.0F)),
                    partners);
}

HWY_INLINE Vec lane_butterflies(Vec value, int64_t block) {
  if (block > 1) value = lane_butterfly<1>(value, hn::Reverse2(Floats(), value));
  if (block > 2) value = lane_butterfly<2>(value, hn::Shuffle1032(value));
#if HWY_MAX_BYTES >= 32
  if (block > 4) value = lane_butterfly<4>(value, hn::SwapAdjacentBlocks(value));
#endif
#if HWY_MAX_BYTES >= 64
  if (block > 8) value = lane_butterfly<8>(value, hn::ConcatLowerUpper(Floats(), value, value));
#endif
  return value;
}

/// The butterflies at `distance` and twice that, in one pass.
HWY_INLINE void two_butterflies(float* values, int64_t dim, int64_t distance) {
  for (int64_t start = 0; start < dim; start += 4 * distance) {
    for (float* at = values + start; at < values + start + distance; at += kLanes) {
      const Vec a = load(at), b = load(at + distance), c = load(at + 2 * distance),
                d = load(at + 3 * distance);
      const Vec low_sum = hn::Add(a, b), low_difference = hn::Sub(a, b);
      const Vec high_sum = hn::Add(c, d), high_difference = hn::Sub(c, d);
      store(hn::Add(low_sum, high_sum), at);
      store(hn::Add(low_difference, high_difference), at + distance);
      store(hn::Sub(low_sum, high_sum), at + 2 * distance);
      store(hn::Sub(low_difference, high_difference), at + 3 * distance);
    }
  }
}

template <Format F>
HWY_NOINLINE void hadamard_row(const Byte* x, Byte* y, int64_t dim) {
  HWY_ALIGN float values[kMaxHeadDim];
  const int64_t block = hadamard_block(dim);
  const Vec scale = splat(sqrtf(1.0F / static_cast<float>(block)));
  if (block <= kLanes) {
    for (int64_t i = 0; i < dim; i += kLanes) {
      const VectorAt at{i, min_of(dim - i, kLanes)};
      store<F>(hn::Mul(lane_butterflies(load<F>(x, at), block), scale), {y}, at);
    }
    return;
  }
  for (int64_t i = 0; i < dim; i += kLanes) store(lane_butterflies(load<F>(x, i), kLanes), values + i);
  int64_t distance = kLanes;
  for (; 4 * distance <= block; distance *= 4) two_butterflies(values, dim, distance);
  if (distance == block) {
    for (int64_t i = 0; i < dim; i += kLanes) store<F>(hn::Mul(load(values + i), scale), y, i);
    return;
  }
  for (int64_t start = 0; start < dim; start += block) {
    for (int64_t i = start; i < start + distance; i += kLanes) {
      const Vec a = load(values + i), b = load(values + i + distance);
      store<F>(hn::Mul(hn::Add(a, b), scale), y, i);
      store<F>(hn::Mul(hn::Sub(a, b), scale), y, i + distance);
    }
  }
}

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const HadamardCall& call, const Executor& executor) {
  const auto rotate =
      with_format<Activations>(call.x.format, [](auto f) { return &hadamard_row<decltype(f)::value>; });
  for_each_row(executor, call.x, kRowGrain / 2,
               [&](RowIndex at) HWY_ATTR { rotate(row_at(call.x, at), row_at(call.y, at), call.x.width()); });
}
