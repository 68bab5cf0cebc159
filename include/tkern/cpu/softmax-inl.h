// Softmax: scores become logits in a block on the stack, then exponentials there, then weights in the output.

/// Keys in the block. A longer row is read again for each step.
inline constexpr int64_t kSoftmaxBlock = 8192;
/// Exponentials are summed in f32 over this many vectors and in double from there, so no small one is lost.
inline constexpr int64_t kSoftmaxTile = 8 * kLanes;

/// A row of scores, and of the mask or null.
struct ScoreRow {
  const Byte* scores;
  const Byte* mask;
};

HWY_INLINE Mask excluded_by_booleans(const Byte* mask, int64_t i) {
  return hn::RebindMask(Floats(),
                        hn::Eq(hn::PromoteTo(Ints(), hn::LoadU(Bytes(), mask + i)), hn::Zero(Ints())));
}

HWY_INLINE Mask excluded_by_booleans(const Byte* mask, Tail tail) {
  Byte padded[kLanes] = {};
  memcpy(padded, mask + tail.first, static_cast<size_t>(tail.count));
  return excluded_by_booleans(padded, 0);
}

/// Stores logit_at(first), and so on, then -inf up to a whole vector. Returns the largest, or maybe a NaN.
template <class Logit>
HWY_INLINE float store_logits(int64_t first, int64_t count, float* block, const Logit& logit_at) {
  Vec largest = splat(-kInfinity);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    const Vec even = logit_at(first + i), odd = logit_at(first + i + kLanes);
    store(even, block + i), store(odd, block + i + kLanes);
    largest = hn::Max(largest, hn::Max(even, odd));
  }
  for (; i < count; i += kLanes) {
    const Vec loaded = i + kLanes <= count ? logit_at(first + i) : logit_at(Tail{first + i, count - i});
    const Vec logits = hn::IfThenElse(first_lanes(count - i), loaded, splat(-kInfinity));
    store(logits, block + i);
    largest = hn::Max(largest, logits);
  }
  return max_of_lanes(largest);
}

template <Format F>
HWY_NOINLINE float make_logits(const SoftmaxCall& call, ScoreRow row, int64_t first, int64_t count,
                               float* block) {
  const Vec scale = splat(call.scale), excluded = splat(-kInfinity);
  if (row.mask == nullptr) {
    return store_logits(first, count, block,
                        [&](auto at) TKERN_VECTOR_LAMBDA { return hn::Mul(load<F>(row.scores, at), scale); });
  }
  return with_format<kMaskFormats>(call.mask.format, [&](auto mask_format) HWY_ATTR {
    return store_logits(first, count, block, [row, scale, excluded](auto at) TKERN_VECTOR_LAMBDA {
      constexpr Format kMask = decltype(mask_format)::value;
      const Vec scores = load<F>(row.scores, at);
      if constexpr (kMask == Format::boolean) {
        return hn::IfThenElse(excluded_by_booleans(row.mask, at), excluded, hn::Mul(scores, scale));
      } else {
        const Vec bias = load<kMask>(row.mask, at);
        return hn::MulAdd(hn::IfThenZeroElse(hn::Eq(bias, excluded), scores), scale, bias);
      }
    });
  });
}

/// Turns logits into e^(logit - largest) and returns their sum. Memory is idle meanwhile, so it prefetches.
template <Format F>
HWY_NOINLINE double exponentiate(float* block, int64_t count, float largest, ScoreRow ahead,
                                 int64_t mask_unit) {
  const hn::Repartition<double, Floats> doubles;
  auto total = hn::Zero(doubles);
  for (int64_t i = 0; i < count;) {
    Vec sum = zeros();
    for (const int64_t end = min_of(i + kSoftmaxTile, count); i < end; i += kLanes) {
      prefetch<F>(ahead.scores, i);
      prefetch(ahead.mask + i * mask_unit);
      const Vec weights = exp_nonpositive(hn::Sub(load(block + i), splat(largest)));
      store(weights, block + i);
      sum = hn::Add(sum, weights);
    }
    total = hn::Add(total, hn::Add(hn::PromoteLowerTo(doubles, sum), hn::PromoteUpperTo(doubles, sum)));
  }
  return hn::ReduceSum(doubles, total);
}

/// y[first, end) = factor * block[0, count), then factor * 0. The block is padded with zeros.
template <Format F>
HWY_NOINLINE void store_weights(const float* block, int64_t count, float factor, OutputRow y, int64_t first,
                                int64_t end) {
  int64_t i = 0;
  for (; i < count && first + i + kLanes <= end; i += kLanes) {
    store<F>(hn::Mul(load(block + i), splat(factor)), y, first + i);
  }
  const Vec rest = hn::Mul(i < count ? load(block + i) : zeros(), splat(factor));
  for_each_vector(first + i, end, [&](auto at) TKERN_VECTOR_LAMBDA { store<F>(rest, y, at); });
}

template <Format F>
HWY_NOINLINE void softmax_row(const SoftmaxCall& call, RowIndex at, RowIndex next, bool streamed) {
  HWY_ALIGN float block[kSoftmaxBlock];
  const ScoreRow row{row_at(call.scores, at), row_at(call.mask, at)};
  const OutputRow y{row_at(call.y, at), streamed};
  const int64_t keys = visible_keys(call, at.i2);
  const bool is_long = keys > kSoftmaxBlock;
  // An f32 output can hold a long row's exponentials; in 16 bits they would be rounded twice.
  const bool kept_in_y = is_long && F == Format::f32;
  const ScoreRow ahead{row_at(call.scores, next),
                       row_at(call.mask.present() ? call.mask : call.scores, next)};
  const int64_t mask_unit = call.mask.present() ? stride_unit(call.mask.format) : 0;

  float largest = -kInfinity;
  for (int64_t first = 0; first < keys; first += kSoftmaxBlock) {
    largest = max_of(largest, make_logits<F>(call, row, first, min_of(keys - first, kSoftmaxBlock), block));
  }
  if (largest == -kInfinity) largest = 0.0F;
  double sum = 0.0;
  for (int64_t first = 0; first < keys; first += kSoftmaxBlock) {
    const int64_t count = min_of(keys - first, kSoftmaxBlock);
    if (is_long) make_logits<F>(call, row, first, count, block);
    sum += exponentiate<F>(block, count, largest, ahead, mask_unit);
    if (kept_in_y) memcpy(y.data + 4 * first, block, static_cast<size_t>(4 * count));
  }
  const auto factor = static_cast<float>(sum == 0.0 ? 0.0 : 1.0 / sum);
  for (int64_t first = 0; first == 0 || first < keys; first += kSoftmaxBlock) {
    const int64_t count = min_of(keys - first, kSoftmaxBlock);
    if (kept_in_y) {
      store(zeros(), block + (count - 1) / kLanes * kLanes);
      memcpy(block, y.data + 4 * first, static_cast<size_t>(4 * count));
    } else if (is_long) {
      make_logits<F>(call, row, first, count, block);
      exponentiate<F>(block, count, largest, ahead, mask_unit);
    }
    const int64_t end = first + count == keys ? call.y.width() : first + count;
    store_weights<F>(block, count, factor, {y.data, streamed && !kept_in_y}, first, end);
  }
}

/// Causal rows grow along axis 2, so the threads take runs of this many rows in turns.
inline constexpr int64_t kCausalRun = 8;

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const SoftmaxCall& call, const Executor& executor) {
  if (call.y.empty()) return;
  const bool streamed = should_stream(call.y, call.scores, call.mask);
  const auto one_row =
      with_format<Activations>(call.y.format, [](auto f) { return &softmax_row<decltype(f)::value>; });
  const int64_t rows = call.y.rows();
  const int64_t workers = clamp_to(rows / ceil_div(kRowGrain / 2, call.y.width()), 1, thread_count(executor));
  const int64_t run = min_of(ceil_div(rows, workers), call.causal ? kCausalRun : rows);
  for_each_worker(executor, static_cast<int>(workers), [&](int64_t worker) HWY_ATTR {
    for (int64_t first = worker * run; first < rows; first += workers * run) {
      RowIndex at = row_index(call.y, first);
      for (int64_t row = first; row < min_of(first + run, rows); ++row) {
        const RowIndex next = next_row(call.y, at);
        one_row(call, at, next, streamed);
        at = next;
      }
    }
    finish_streaming(streamed);
  });
}
