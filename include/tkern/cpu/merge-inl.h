// The public merge of partial attention results.

/// Rows by which the parts are prefetched: a row is too short a run for the CPU's own prefetcher.
inline constexpr int kMergeAhead = 4;

/// The address of a view's element at `at`, of whose three axes the last `rank` count.
HWY_INLINE const Byte* part_row(const ConstAnyView& view, int rank, RowIndex at) {
  int64_t offset = at.i2 * view.strides[rank - 1];
  if (rank > 1) offset += at.i1 * view.strides[rank - 2];
  if (rank > 2) offset += at.i0 * view.strides[0];
  return static_cast<const Byte*>(view.data) + offset * stride_unit(view.format);
}

/// Adds `weight` times a row of `part` to `total`, or starts `total` with it.
HWY_INLINE void add_part(const ConstAnyView& part, RowIndex at, RowIndex ahead, float weight, bool is_first,
                         float* total) {
  const Byte* row = part_row(part, part.rank - 1, at);
  const Byte* later = part_row(part, part.rank - 1, ahead);
  with_format<kFloatFormats>(part.format, [&](auto tag) HWY_ATTR {
    constexpr Format kFormat = decltype(tag)::value;
    for_each_batch(0, part.extents[part.rank - 1], [&](auto i) TKERN_VECTOR_LAMBDA {
      prefetch<kFormat>(later, i);
      const auto values = load<kFormat>(row, i);
      store(is_first ? product(values, splat(weight)) : product_plus(values, splat(weight), load(total, i)),
            total, i);
    });
  });
}

HWY_INLINE void merge_row(const MergeCall& call, RowIndex at, RowIndex ahead, bool streamed) {
  const int rank = call.out.rank - 1;
  const int64_t dim = call.out.width();
  float largest = -kLargestFloat;
  for (int64_t p = 0; p < call.count; ++p) {
    largest = max_of(largest, read_as<float>(part_row(call.parts[p].log_sum_exp, rank, at)));
  }
  HWY_ALIGN float total[kMaxHeadDim];
  double sum = 0.0;
  bool is_empty = true;
  for (int64_t p = 0; p < call.count; ++p) {
    const auto log_sum_exp = read_as<float>(part_row(call.parts[p].log_sum_exp, rank, at));
    if (log_sum_exp == -kInfinity) continue;
    const float weight = expf(log_sum_exp - largest);
    sum += static_cast<double>(weight);
    add_part(call.parts[p].out, at, ahead, weight, is_empty, total);
    is_empty = false;
  }
  if (is_empty) fill(total, dim, 0.0F);
  const Vec factor = splat(is_empty ? 0.0F : static_cast<float>(1.0 / sum));
  with_format<kFloatFormats>(call.out.format, [&](auto tag) HWY_ATTR {
    const OutputRow out{row_at(call.out, at), streamed};
    for_each_batch(0, dim, [&](auto i) TKERN_VECTOR_LAMBDA {
      store<decltype(tag)::value>(product(load(total, i), factor), out, i);
    });
  });
  if (call.log_sum_exp.present()) {
    const float merged =
        is_empty ? -kInfinity : static_cast<float>(static_cast<double>(largest) + ::log(sum));
    write_as(row_at(call.log_sum_exp, at), merged);
  }
}

template <FormatSet First, FormatSet Second>
void run_kernel(Target, Formats<First, Second>, const MergeCall& call, const Executor& executor) {
  if (call.out.empty()) return;
  bool streamed = should_stream(call.out, {}, {});
  for (int64_t p = 0; p < call.count; ++p) streamed = streamed && call.parts[p].out.data != call.out.data;
  const Work work{call.out.rows() * call.out.width() / ceil_div(int64_t{32768}, max_of(call.count, 1))};
  for_each_range(executor, call.out.rows(), work, [&](int64_t begin, int64_t end) HWY_ATTR {
    RowIndex at = row_index(call.out, begin), ahead = at;
    for (int i = 0; i < kMergeAhead; ++i) ahead = next_row(call.out, ahead);
    for (int64_t row = begin; row < end; ++row) {
      merge_row(call, at, ahead, streamed);
      at = next_row(call.out, at), ahead = next_row(call.out, ahead);
    }
    finish_streaming(streamed);
  });
}
