// Softmax: scores become logits in a block on the stack, then exponentials there, then weights in the output.

/// Keys in the block. A longer row is read again for each step.
inline constexpr int64_t kSoftmaxBlock = 8192;
/// Exponentials are summed in f32 over this many keys and in double from there, so no small one is lost.
inline constexpr int64_t kSoftmaxTile = 4 * kBatchLanes;

/// A row of scores, and of the mask or null.
struct ScoreRow {
  const Byte* scores;
  const Byte* mask;
};

/// 0 where a boolean mask keeps, and -inf where it does not.
HWY_INLINE Vec boolean_bias(const Byte* mask) {
  const auto hidden = hn::Eq(hn::PromoteTo(Ints(), hn::LoadU(Bytes(), mask)), hn::Zero(Ints()));
  return hn::IfThenElseZero(hn::RebindMask(Floats(), hidden), splat(-kInfinity));
}

template <Format M>
HWY_INLINE Batch load_bias(const Byte* mask, BatchAt at) {
  if constexpr (M == Format::boolean) {
    mask += at.first;
    return {boolean_bias(mask), boolean_bias(mask + kLanes), boolean_bias(mask + 2 * kLanes),
            boolean_bias(mask + 3 * kLanes)};
  } else {
    return load<M>(mask, at);
  }
}

template <Format M>
HWY_INLINE Vec load_bias(const Byte* mask, VectorAt at) {
  if constexpr (M == Format::boolean) {
    if (at.count == kLanes) return boolean_bias(mask + at.first);
    Byte padded[kLanes] = {};
    memcpy(padded, mask + at.first, static_cast<size_t>(at.count));
    return boolean_bias(padded);
  } else {
    return load<M>(mask, at);
  }
}

/// Stores `count` logits, then -inf up to a whole vector. Returns the largest, or maybe a NaN among them.
template <class Logits>
HWY_INLINE float store_logits(int64_t count, float* block, const Logits& logits_at) {
  const auto larger = [](Vec a, Vec b) TKERN_VECTOR_LAMBDA { return hn::Max(a, b); };
  Vec largest = splat(-kInfinity);
  for_each_batch(0, count, [&](auto at) TKERN_VECTOR_LAMBDA {
    auto logits = logits_at(at);
    if constexpr (std::is_same_v<decltype(at), VectorAt>) {
      logits = hn::IfThenElse(first_lanes(at.count), logits, splat(-kInfinity));
    }
    store(logits, block, at);
    largest = hn::Max(largest, folded(larger, logits));
  });
  return max_of_lanes(largest);
}

template <Format F>
HWY_NOINLINE float make_logits(const SoftmaxCall& call, ScoreRow row, int64_t first, int64_t count,
                               float* block) {
  const Vec scale = splat(call.scale);
  const Byte* scores = row.scores + first * stride_unit(F);
  if (row.mask == nullptr) {
    return store_logits(count, block,
                        [&](auto at) TKERN_VECTOR_LAMBDA { return product(load<F>(scores, at), scale); });
  }
  const auto masked = [scale](Vec score, Vec bias) TKERN_VECTOR_LAMBDA {
    return hn::MulAdd(hn::IfThenZeroElse(hn::Eq(bias, splat(-kInfinity)), score), scale, bias);
  };
  if (call.mask.width() == 1) {
    const Vec bias = splat(first_bias(call.mask, row.mask));
    const auto biased = [masked, bias](Vec score) TKERN_VECTOR_LAMBDA { return masked(score, bias); };
    return store_logits(count, block,
                        [&](auto at) TKERN_VECTOR_LAMBDA { return lockstep(biased, load<F>(scores, at)); });
  }
  const Byte* mask = row.mask + first * stride_unit(call.mask.format);
  return with_format<kMaskFormats>(call.mask.format, [&](auto format) HWY_ATTR {
    return store_logits(count, block, [scores, mask, masked](auto at) TKERN_VECTOR_LAMBDA {
      return lockstep(masked, load<F>(scores, at), load_bias<decltype(format)::value>(mask, at));
    });
  });
}

/// Turns logits into e^(logit - largest) and returns their sum. Memory is idle meanwhile, so it prefetches.
template <Format F>
HWY_NOINLINE double exponentiate(float* block, int64_t count, float largest, ScoreRow ahead,
                                 int64_t mask_unit) {
  const hn::Repartition<double, Floats> doubles;
  auto total = hn::Zero(doubles);
  for (int64_t first = 0; first < count; first += kSoftmaxTile) {
    Vec sum = zeros();
    for_each_batch(first, min_of(first + kSoftmaxTile, count), [&](auto at) TKERN_VECTOR_LAMBDA {
      prefetch<F>(ahead.scores, at);
      if (mask_unit != 0) prefetch<Format::f32>(ahead.mask + at.first * mask_unit, BatchAt{0});
      const auto weights = decay_of(minus(load(block, at), splat(largest)));
      store(weights, block, at);
      sum = hn::Add(sum, folded(plus<Vec, Vec>, weights));
    });
    total = hn::Add(total, hn::Add(hn::PromoteLowerTo(doubles, sum), hn::PromoteUpperTo(doubles, sum)));
  }
  return hn::ReduceSum(doubles, total);
}

/// y[0, width) = factor * block[0, count), then factor * 0. The block is padded with zeros.
template <Format F>
HWY_NOINLINE void store_weights(const float* block, int64_t count, float factor, OutputRow y, int64_t width) {
  const int64_t weights = min_of(round_up(count, kLanes), width);
  for_each_batch(0, weights, [&](auto at) TKERN_VECTOR_LAMBDA {
    store<F>(product(load(block, at), splat(factor)), y, at);
  });
  const Vec hidden = splat(0.0F * factor);
  for (int64_t i = weights; i < width; i += kLanes)
    store<F>(hidden, y, VectorAt{i, min_of(width - i, kLanes)});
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
  const int64_t mask_unit = call.mask.width() > 1 ? stride_unit(call.mask.format) : 0;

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
    const int64_t width = first + count == keys ? call.y.width() - first : count;
    store_weights<F>(block, count, factor, {y.data + first * stride_unit(F), streamed && !kept_in_y}, width);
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
  const int64_t workers = worker_count(executor, work_of(call.y, kRowGrain / 2), rows);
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
