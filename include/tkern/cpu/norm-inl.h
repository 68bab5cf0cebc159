// RMSNorm, its fused forms and the residual add. A row is read twice: for its squares, then to be written.

/// Adds elements [first, end) into `sum`, and into `copy` too unless that is null.
template <Format F>
HWY_NOINLINE void add_row(const Byte* x, const Byte* update, OutputRow sum, Byte* copy, int64_t first,
                          int64_t end) {
  for_each_batch(first, end, [&](auto at) TKERN_VECTOR_LAMBDA {
    const auto values = plus(load<F>(x, at), load<F>(update, at));
    store<F>(values, sum, at);
    if (copy != nullptr) store<F>(values, {copy}, at);
  });
}

/// Squares are summed in tiles of this many elements, so that a long row loses no small ones.
inline constexpr int64_t kSquaresTile = 2048;

template <Format F, bool Scaled>
HWY_INLINE float mean_square(const Byte* x, int64_t width, float scale) {
  const auto value_at = [&](auto at) TKERN_VECTOR_LAMBDA {
    return Scaled ? product(load<F>(x, at), splat(scale)) : load<F>(x, at);
  };
  Vec total = zeros();
  int64_t i = 0;
  while (i + kBatchLanes <= width) {
    Batch sums = as_batch(zeros());
    for (const int64_t end = min_of(i + kSquaresTile, width); i + kBatchLanes <= end; i += kBatchLanes) {
      const Batch values = value_at(BatchAt{i});
      sums = product_plus(values, values, sums);
    }
    total = hn::Add(total, folded(plus<Vec, Vec>, sums));
  }
  for (; i < width; i += kLanes) {
    const Vec value = value_at(VectorAt{i, min_of(width - i, kLanes)});
    total = hn::MulAdd(value, value, total);
  }
  return sum_of_lanes(total) / static_cast<float>(width);
}

/// 1 / rms as two factors, since it may itself lie outside the range of f32.
struct NormFactors {
  float first, second;
};

/// For the rare row whose squares overflow or vanish: it is summed again, scaled by a power of two.
template <Format F>
HWY_NOINLINE NormFactors rescaled_norm_factors(const Byte* x, int64_t width, float eps, bool overflowed) {
  const float root = overflowed ? 0x1p-40F : 0x1p48F;
  const float scale = root * root;
  return {root, root / sqrtf(mean_square<F, true>(x, width, scale) + eps * scale * scale)};
}

template <Format F>
HWY_NOINLINE NormFactors norm_factors(const Byte* x, int64_t width, float eps) {
  const float variance = mean_square<F, false>(x, width, 1.0F) + eps;
  if (HWY_UNLIKELY(variance == kInfinity || variance < 0x1p-110F)) {
    return rescaled_norm_factors<F>(x, width, eps, variance == kInfinity);
  }
  return {1.0F, 1.0F / sqrtf(variance)};
}

/// The rows `ahead` are prefetched while this one is written.
template <class Factors>
struct MeasuredRow {
  const Byte* x;
  const Byte* gate;
  OutputRow y;
  const Byte* ahead[2];
  Factors factors;
  bool in_long_runs = false;  ///< Whether the inputs are compact, and come from memory.

  template <Format F, class At>
  HWY_INLINE void prefetch_ahead(At at) const {
    in_long_runs ? prefetch_pages<F>(ahead[0], at) : prefetch<F>(ahead[0], at);
    if (ahead[1] != nullptr) in_long_runs ? prefetch_pages<F>(ahead[1], at) : prefetch<F>(ahead[1], at);
  }
};

using NormRow = MeasuredRow<NormFactors>;

template <Format F, Format W, bool Gated>
HWY_NOINLINE void scale_row(const NormRow& rows, const Byte* weight, int64_t width, float weight_offset) {
  const NormRow row = rows;  // stores through bytes could alias the caller's copy
  const Vec first = splat(row.factors.first), second = splat(row.factors.second),
            offset = splat(weight_offset);
  const bool is_rescaled = row.factors.first != 1.0F;
  for_each_batch(0, width, [&](auto at) TKERN_VECTOR_LAMBDA {
    row.template prefetch_ahead<F>(at);
    auto values = load<F>(row.x, at);
    if (HWY_UNLIKELY(is_rescaled)) values = product(values, first);
    values = product(values, second);
    if (HWY_LIKELY(weight != nullptr)) values = product(values, plus(load<W>(weight, at), offset));
    if constexpr (Gated) values = product(values, silu_of(load<F>(row.gate, at)));
    store<F>(values, row.y, at);
  });
}

/// The steps of RMSNorm, for one pair of formats.
struct NormSteps {
  using Row = NormRow;
  void (*add)(const Byte*, const Byte*, OutputRow, Byte*, int64_t, int64_t);
  NormFactors (*measure)(const Byte*, int64_t, float);
  void (*scale)(const NormRow&, const Byte*, int64_t, float);

  HWY_INLINE void write(const Row& row, const NormCall& call) const {
    scale(row, call.weight.data, call.x.width(), call.options.weight_offset);
  }
};

template <FormatSet Activations, FormatSet Weights, bool Gated>
HWY_INLINE NormSteps norm_steps(Format activations, Format weights) {
  return with_format<Activations>(activations, [=](auto f) {
    return with_format<Weights>(weights, [](auto w) {
      constexpr Format kFormat = decltype(f)::value;
      return NormSteps{add_row<kFormat>, norm_factors<kFormat>,
                       scale_row<kFormat, decltype(w)::value, Gated>};
    });
  });
}

/// Rows are measured a group at a time, so that one's square root overlaps the next one's sum. A group has at
/// most this many rows, and this many bytes unless it is one row.
inline constexpr int64_t kNormGroup = 8;
inline constexpr int64_t kNormGroupBytes = 4096;
/// Prefetching beyond the end of such a run wastes little.
inline constexpr int64_t kLongRunBytes = 1 << 20;
/// A sum that is streamed or not stored is kept on the stack if it fits in this many bytes, and else in y.
inline constexpr int64_t kKeptSumBytes = 32768;

template <class Steps>
HWY_NOINLINE void normalize_rows(const NormCall& call, const Steps& steps, int64_t begin, int64_t end) {
  HWY_ALIGN Byte kept[kKeptSumBytes];
  const int64_t width = call.x.width(), bytes = row_bytes(call.x.format, width);
  const Tensor& other = call.update.present() ? call.update : call.gate;
  const bool fits = bytes <= kKeptSumBytes;
  const bool stream_sum = fits && should_stream(call.sum, call.x, other);
  const bool stream_y =
      (fits || call.sum.present() || !call.update.present()) && should_stream(call.y, call.x, other);
  const auto is_compact = [&](const Tensor& rows) { return !rows.present() || rows.strides[2] == bytes; };
  // Short 16-bit rows wait for their arithmetic, not for memory.
  const bool waits = stream_y && (call.x.format == Format::f32 || bytes > kNormGroupBytes);
  const bool in_long_runs =
      waits && is_compact(call.x) && is_compact(other) && call.x.extents[2] * bytes >= kLongRunBytes;
  const int64_t group = clamp_to(kNormGroupBytes / bytes, 1, kNormGroup);
  RowIndex at = row_index(call.x, begin);
  RowIndex ahead = row_index(call.x, min_of(begin + group, end - 1));
  for (; begin < end; begin += group) {
    typename Steps::Row rows[kNormGroup];
    const int64_t count = min_of(end - begin, group);
    for (int64_t i = 0; i < count; ++i, at = next_row(call.x, at), ahead = next_row(call.x, ahead)) {
      const Byte* x = row_at(call.x, at);
      Byte* y = row_at(call.y, at);
      if (call.update.present()) {
        Byte* sum = row_at(call.sum, at);
        Byte* readable = sum != nullptr && !stream_sum ? sum : (fits ? kept + i * bytes : y);
        steps.add(x, row_at(other, at), {stream_sum ? sum : readable, stream_sum},
                  stream_sum ? readable : nullptr, 0, width);
        x = readable;
      }
      rows[i] = {x,
                 row_at(other, at),
                 {y, stream_y},
                 {row_at(call.x, ahead), row_at(other, ahead)},
                 steps.measure(x, width, call.options.eps),
                 in_long_runs};
    }
    for (int64_t i = 0; i < count; ++i) steps.write(rows[i], call);
  }
  finish_streaming(stream_sum || stream_y);
}

template <FormatSet Activations, FormatSet Weights>
void run_kernel(Target, Formats<Activations, Weights>, const NormCall& call, const Executor& executor) {
  if (call.x.empty()) return;
  const NormSteps steps = call.gate.present()
                              ? norm_steps<Activations, Weights, true>(call.x.format, call.weight.format)
                              : norm_steps<Activations, Weights, false>(call.x.format, call.weight.format);
  for_each_range(executor, call.x.rows(), work_of(call.x, kRowGrain),
                 [&](int64_t begin, int64_t end) HWY_ATTR { normalize_rows(call, steps, begin, end); });
}

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const AddCall& call, const Executor& executor) {
  const bool streamed = should_stream(call.sum, call.x, call.update);
  const auto add_piece =
      with_format<Activations>(call.x.format, [](auto f) { return &add_row<decltype(f)::value>; });
  for_each_piece(executor, call.x, kRowGrain, streamed,
                 [&](RowIndex at, int64_t first, int64_t count) HWY_ATTR {
                   add_piece(row_at(call.x, at), row_at(call.update, at), {row_at(call.sum, at), streamed},
                             nullptr, first, first + count);
                 });
}
