// RMSNorm, its fused forms and the residual add. A row is read twice: for its squares, then to be written.

/// `other` is the update or the gate. The rows `ahead` are prefetched while this one is written.
struct NormRow {
  const Byte* x;
  const Byte* other;
  OutputRow sum, y;
  const Byte* x_ahead;
  const Byte* other_ahead;
};

/// Squares are summed in tiles of this many elements, so that a long row loses no small ones.
inline constexpr int64_t kSquaresTile = 2048;

template <class Load>
HWY_INLINE float sum_of_squares(int64_t width, const Load& value_at) {
  Vec total = zeros();
  for (int64_t i = 0; i < width;) {
    const int64_t end = min_of(i + kSquaresTile, width);
    Vec sum0 = zeros(), sum1 = zeros(), sum2 = zeros(), sum3 = zeros();
    const auto add_square = [&](auto at, Vec& sum) TKERN_VECTOR_LAMBDA {
      const Vec value = value_at(at);
      sum = hn::MulAdd(value, value, sum);
    };
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      add_square(i, sum0), add_square(i + kLanes, sum1);
      add_square(i + 2 * kLanes, sum2), add_square(i + 3 * kLanes, sum3);
    }
    for_each_vector(i, end, [&](auto at) TKERN_VECTOR_LAMBDA { add_square(at, sum0); });
    total = hn::Add(total, hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3)));
    i = end;
  }
  return sum_of_lanes(total);
}

/// 1 / rms as two factors, since it may itself lie outside the range of f32.
struct NormFactors {
  float first, second;
};

/// For the rare row whose squares overflow or vanish: it is summed again, scaled by a power of two.
template <class Load>
HWY_NOINLINE NormFactors rescaled_norm_factors(int64_t width, float eps, bool overflowed, Load value_at) {
  const float root = overflowed ? 0x1p-40F : 0x1p48F;
  const float scale = root * root;
  const float squares =
      sum_of_squares(width, [&](auto at) TKERN_VECTOR_LAMBDA { return hn::Mul(value_at(at), splat(scale)); });
  return {root, root / sqrtf(squares / static_cast<float>(width) + eps * scale * scale)};
}

template <Format F, Format W, NormKind Kind>
HWY_NOINLINE void normalize_row(const NormRow& rows, const Byte* weight, int64_t width, NormOptions options) {
  const NormRow row = rows;  // stores through bytes could alias the caller's copy
  const auto value_at = [x = row.x, update = row.other](auto at) TKERN_VECTOR_LAMBDA {
    if constexpr (Kind == NormKind::add) return round_to<F>(hn::Add(load<F>(x, at), load<F>(update, at)));
    static_cast<void>(update);
    return load<F>(x, at);
  };
  const float variance = sum_of_squares(width, value_at) / static_cast<float>(width) + options.eps;
  NormFactors factors{1.0F, 1.0F / sqrtf(variance)};
  if (HWY_UNLIKELY(variance == kInfinity || variance < 0x1p-110F)) {
    factors = rescaled_norm_factors(width, options.eps, variance == kInfinity, value_at);
  }
  const Vec first = splat(factors.first), second = splat(factors.second);
  const Vec offset = splat(options.weight_offset);
  for_each_vector(0, width, [&](auto at) TKERN_VECTOR_LAMBDA {
    prefetch<F>(row.x_ahead, at);
    if constexpr (Kind != NormKind::plain) prefetch<F>(row.other_ahead, at);
    const Vec value = value_at(at);
    Vec result = hn::Mul(hn::Mul(hn::Mul(value, first), second), hn::Add(load<W>(weight, at), offset));
    if constexpr (Kind == NormKind::gated) result = hn::Mul(result, silu_of(load<F>(row.other, at)));
    if (Kind == NormKind::add && row.sum.data != nullptr) store<F>(value, row.sum, at);
    store<F>(result, row.y, at);
  });
}

using NormalizeRow = void (*)(const NormRow&, const Byte*, int64_t, NormOptions);

template <FormatSet Activations, FormatSet Weights, NormKind Kind>
HWY_INLINE NormalizeRow row_normalizer(Format activations, Format weights) {
  return with_format<Activations>(activations, [=](auto f) {
    return with_format<Weights>(weights, [](auto w) -> NormalizeRow {
      return normalize_row<decltype(f)::value, decltype(w)::value, Kind>;
    });
  });
}

template <FormatSet Activations, FormatSet Weights>
void run_kernel(Target, Formats<Activations, Weights>, const NormCall& call, const Executor& executor) {
  const Format format = call.x.format;
  NormalizeRow normalize = row_normalizer<Activations, Weights, NormKind::plain>(format, call.weight.format);
  if (call.update.present()) {
    normalize = row_normalizer<Activations, Weights, NormKind::add>(format, call.weight.format);
  } else if (call.gate.present()) {
    normalize = row_normalizer<Activations, Weights, NormKind::gated>(format, call.weight.format);
  }
  const Tensor& other = call.update.present() ? call.update : call.gate;
  const bool stream_sum = should_stream(call.sum, call.x, other);
  const bool stream_y = should_stream(call.y, call.x, other);
  for_each_row(executor, call.x, kRowGrain, stream_sum || stream_y, [&](RowIndex at, RowIndex next) HWY_ATTR {
    normalize({row_at(call.x, at),
               row_at(other, at),
               {row_at(call.sum, at), stream_sum},
               {row_at(call.y, at), stream_y},
               row_at(call.x, next),
               row_at(other, next)},
              call.weight.data, call.x.width(), call.options);
  });
}

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const AddCall& call, const Executor& executor) {
  const bool streamed = should_stream(call.sum, call.x, call.update);
  for_each_piece(executor, call.x, kRowGrain, streamed,
                 [&](RowIndex row, int64_t first, int64_t count) HWY_ATTR {
                   with_format<Activations>(call.x.format, [&](auto format) HWY_ATTR {
                     const Byte* x = row_at(call.x, row);
                     const Byte* update = row_at(call.update, row);
                     const OutputRow sum{row_at(call.sum, row), streamed};
                     for_each_vector(first, first + count, [=](auto at) TKERN_VECTOR_LAMBDA {
                       constexpr Format kFormat = decltype(format)::value;
                       store<kFormat>(hn::Add(load<kFormat>(x, at), load<kFormat>(update, at)), sum, at);
                     });
                   });
                 });
}
