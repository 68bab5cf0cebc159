// RMSNorm.

template <Format F, Format W>
void norm_row(const NormCall& call, const Byte* x, Byte* y) {
  const int64_t width = call.x.width();
  Vec squares = zeros();
  for (int64_t i = 0; i < width; i += kLanes) {
    const Vec value = load_partial<F>(x, i, min_of(width - i, kLanes));
    squares = hn::MulAdd(value, value, squares);
  }
  const Vec factor =
      splat(1.0F / sqrtf(sum_of_lanes(squares) / static_cast<float>(width) + call.options.eps));
  for (int64_t i = 0; i < width; i += kLanes) {
    const int64_t count = min_of(width - i, kLanes);
    const Vec gain = hn::Add(load_partial<W>(call.weight.data, i, count), splat(call.options.weight_offset));
    store_partial<F>(hn::Mul(hn::Mul(load_partial<F>(x, i, count), factor), gain), y, i, count);
  }
}

template <FormatSet Activations, FormatSet Weights>
void run_kernel(Target, Formats<Activations, Weights>, const NormCall& call, const Executor& executor) {
  with_format<Activations>(call.x.format, [&](auto f) {
    with_format<Weights>(call.weight.format, [&](auto w) {
      for_each_range(executor, call.x.rows(), 16, [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) {
          const int64_t i2 = r % call.x.extents[2], i1 = r / call.x.extents[2] % call.x.extents[1];
          const int64_t i0 = r / call.x.extents[2] / call.x.extents[1];
          norm_row<decltype(f)::value, decltype(w)::value>(call, call.x.row(i0, i1, i2),
                                                           call.y.row(i0, i1, i2));
        }
      });
    });
  });
}
