// LayerNorm and its residual form, as other steps for RMSNorm's walk over the rows.

/// One pass over a row, for Standardizer::settle.
template <Format F, bool Plain>
HWY_NOINLINE bool settle_row(const Byte* x, int64_t width, float eps, Standardizer& standardizer) {
  const Vec prescale = splat(standardizer.prescale), minus_shift = splat(-standardizer.shift);
  const auto value_at = [&](auto at) TKERN_VECTOR_LAMBDA {
    return Plain ? load<F>(x, at) : product_plus(load<F>(x, at), prescale, minus_shift);
  };
  Vec total = zeros(), total_squares = zeros();
  int64_t i = 0;
  while (i + kBatchLanes <= width) {
    Batch sums = as_batch(zeros()), squares = sums;
    for (const int64_t end = min_of(i + kSquaresTile, width); i + kBatchLanes <= end; i += kBatchLanes) {
      const Batch values = value_at(BatchAt{i});
      sums = plus(sums, values);
      squares = product_plus(values, values, squares);
    }
    total = hn::Add(total, folded(plus<Vec, Vec>, sums));
    total_squares = hn::Add(total_squares, folded(plus<Vec, Vec>, squares));
  }
  for (; i < width; i += kLanes) {
    const Vec value =
        hn::IfThenElseZero(first_lanes(width - i), value_at(VectorAt{i, min_of(width - i, kLanes)}));
    total = hn::Add(total, value);
    total_squares = hn::MulAdd(value, value, total_squares);
  }
  const auto count = static_cast<float>(width);
  return standardizer.settle(sum_of_lanes(total) / count, sum_of_lanes(total_squares) / count, eps);
}

template <Format F>
HWY_NOINLINE Standardizer standardizer_of(const Byte* x, int64_t width, float eps) {
  Standardizer standardizer;
  bool settled = settle_row<F, true>(x, width, eps, standardizer);
  while (!settled) settled = settle_row<F, false>(x, width, eps, standardizer);
  return standardizer;
}

/// From a row that is usually in format `Likely`.
template <Format Likely, class At>
HWY_INLINE auto load_any(const Byte* row, Format format, At at) {
  constexpr Format kSecond = Likely == Format::f32 ? Format::bf16 : Format::f32;
  constexpr Format kThird = Likely == Format::f16 ? Format::bf16 : Format::f16;
  if (HWY_LIKELY(format == Likely)) return load<Likely>(row, at);
  return format == kSecond ? load<kSecond>(row, at) : load<kThird>(row, at);
}

template <Format F>
HWY_NOINLINE void standardize_row(const MeasuredRow<Standardizer>& rows, const LayerNormCall& call) {
  // Stores through bytes could alias the caller's copies.
  const MeasuredRow<Standardizer> row = rows;
  const Byte *weight = call.norm.weight.data, *bias = call.bias.data;
  const Format weight_format = call.norm.weight.format, bias_format = call.bias.format;
  const Vec prescale = splat(row.factors.prescale), minus_shift = splat(-row.factors.shift);
  const Vec mean = splat(row.factors.mean), inverse = splat(row.factors.inverse);
  const Vec offset = splat(call.norm.options.weight_offset);
  const bool is_plain = row.factors.is_plain();
  for_each_batch(0, call.norm.x.width(), [&](auto at) TKERN_VECTOR_LAMBDA {
    row.template prefetch_ahead<F>(at);
    auto values = load<F>(row.x, at);
    if (HWY_UNLIKELY(!is_plain)) values = product_plus(values, prescale, minus_shift);
    values = product(minus(values, mean), inverse);
    if (HWY_LIKELY(weight != nullptr))
      values = product(values, plus(load_any<F>(weight, weight_format, at), offset));
    if (HWY_LIKELY(bias != nullptr)) values = plus(values, load_any<F>(bias, bias_format, at));
    store<F>(values, row.y, at);
  });
}

struct LayerNormSteps {
  using Row = MeasuredRow<Standardizer>;
  void (*add)(const Byte*, const Byte*, OutputRow, Byte*, int64_t, int64_t);
  Standardizer (*measure)(const Byte*, int64_t, float);
  void (*standardize)(const Row&, const LayerNormCall&);
  const LayerNormCall* call;

  HWY_INLINE void write(const Row& row, const NormCall& /*norm*/) const { standardize(row, *call); }
};

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const LayerNormCall& call, const Executor& executor) {
  const Tensor& x = call.norm.x;
  if (x.empty()) return;
  const LayerNormSteps steps = with_format<Activations>(x.format, [&](auto format) {
    constexpr Format kFormat = decltype(format)::value;
    return LayerNormSteps{add_row<kFormat>, standardizer_of<kFormat>, standardize_row<kFormat>, &call};
  });
  for_each_range(executor, x.rows(), work_of(x, kRowGrain),
                 [&](int64_t begin, int64_t end) HWY_ATTR { normalize_rows(call.norm, steps, begin, end); });
}
