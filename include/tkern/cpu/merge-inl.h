// The public merge of partial attention results.

/// The address of a view's element at `index`, which has the output's three leading axes; `rank` of them
/// count.
HWY_INLINE const Byte* part_row(const ConstAnyView& view, int rank, const int64_t (&index)[3]) {
  int64_t offset = 0;
  for (int axis = 0; axis < rank; ++axis) offset += index[3 - rank + axis] * view.strides[axis];
  return static_cast<const Byte*>(view.data) + offset * stride_unit(view.format);
}

inline void merge_row(const MergeCall& call, const int64_t (&index)[3]) {
  const int rank = call.out.rank - 1;
  const int64_t dim = call.out.width();
  float largest = -kLargestFloat;
  for (int64_t p = 0; p < call.count; ++p) {
    largest = max_of(largest, read_as<float>(part_row(call.parts[p].log_sum_exp, rank, index)));
  }
  HWY_ALIGN float total[kMaxHeadDim];
  HWY_ALIGN float part[kMaxHeadDim];
  fill(total, dim, 0.0F);
  double sum = 0.0;
  for (int64_t p = 0; p < call.count; ++p) {
    const auto log_sum_exp = read_as<float>(part_row(call.parts[p].log_sum_exp, rank, index));
    if (log_sum_exp == -kInfinity) continue;
    const float weight = expf(log_sum_exp - largest);
    sum += static_cast<double>(weight);
    load_row(part_row(call.parts[p].out, rank, index), call.parts[p].out.format, dim, weight, part);
    for (int64_t i = 0; i < dim; i += kLanes) store(hn::Add(load(total + i), load(part + i)), total + i);
  }
  store_row(total, dim, sum == 0.0 ? 0.0F : static_cast<float>(1.0 / sum),
            call.out.row(index[0], index[1], index[2]), call.out.format);
  if (call.log_sum_exp.present()) {
    const float merged =
        sum == 0.0 ? -kInfinity : static_cast<float>(static_cast<double>(largest) + ::log(sum));
    write_as(call.log_sum_exp.row(index[0], index[1], index[2]), merged);
  }
}

template <FormatSet First, FormatSet Second>
void run_kernel(Target, Formats<First, Second>, const MergeCall& call, const Executor& executor) {
  const int64_t* extents = call.out.extents;
  const int64_t grain = 32768 / max_of(call.out.width() * call.count, 1);
  for_each_range(executor, call.out.rows(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      merge_row(call, {r / extents[2] / extents[1], r / extents[2] % extents[1], r % extents[2]});
    }
  });
}
