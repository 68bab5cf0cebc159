// The causal convolution. A thread has its own channels of every token, so no state is shared.

/// Floats on the stack for a block of channels: its taps, its bias and the past of one sequence.
inline constexpr int64_t kConvFloats = 24 * 1024;
inline constexpr int64_t kConvStep = 16;
static_assert(kConvFloats / (kMaxConvWidth + kMaxConvPast + 2) >= kConvStep);

/// Between `count` items of `fields` elements, `stride` bytes apart, and an array for each field. `Split`
/// fills the arrays.
template <class Bits, bool Split>
HWY_NOINLINE void move_fields(Byte* items, int64_t stride, int64_t fields, int64_t count,
                              Byte* const* arrays) {
  const hn::FixedTag<Bits, 16 / sizeof(Bits)> tag;  // wider vectors would shuffle across their halves
  constexpr int64_t kSize = sizeof(Bits), kStep = 16 / kSize;
  int64_t i = 0;
  if ((fields == 3 || fields == 4) && stride == fields * kSize) {
    Bits *const a = as<Bits>(arrays[0]), *const b = as<Bits>(arrays[1]), *const c = as<Bits>(arrays[2]),
                *const d = as<Bits>(arrays[fields - 1]);
    for (; i + kStep <= count; i += kStep) {
      Bits* const mixed = as<Bits>(items) + i * fields;
      hn::Vec<decltype(tag)> w, x, y, z;
      if constexpr (Split) {
        fields == 4 ? hn::LoadInterleaved4(tag, mixed, w, x, y, z)
                    : (hn::LoadInterleaved3(tag, mixed, w, x, y), void(z = y));
        hn::StoreU(w, tag, a + i), hn::StoreU(x, tag, b + i), hn::StoreU(y, tag, c + i),
            hn::StoreU(z, tag, d + i);
      } else {
        w = hn::LoadU(tag, a + i), x = hn::LoadU(tag, b + i), y = hn::LoadU(tag, c + i),
        z = hn::LoadU(tag, d + i);
        fields == 4 ? hn::StoreInterleaved4(w, x, y, z, tag, mixed)
                    : hn::StoreInterleaved3(w, x, y, tag, mixed);
      }
    }
  }
  for (; i < count; ++i) {
    for (int64_t field = 0; field < fields; ++field) {
      Byte *const item = items + i * stride + field * kSize, *const element = arrays[field] + i * kSize;
      memcpy(Split ? element : item, Split ? item : element, kSize);
    }
  }
}

template <bool Split>
HWY_INLINE void move_fields(Format format, Byte* items, int64_t stride, int64_t fields, int64_t count,
                            Byte* const* arrays) {
  if (format == Format::f32) return move_fields<uint32_t, Split>(items, stride, fields, count, arrays);
  move_fields<uint16_t, Split>(items, stride, fields, count, arrays);
}

/// Channels [first, first + count). The arrays have rows of `row` floats.
struct ConvBlock {
  int64_t first, count, row;
  float *bias, *taps, *past;
  bool streamed;
};

HWY_INLINE void load_taps(const ConvCall& call, const ConvBlock& block) {
  const Format format = call.weight.format;
  const int64_t shift = format == Format::f32 ? 0 : block.row;  // 16-bit taps are widened into the row before
  Byte* arrays[kMaxConvWidth];
  for (int64_t tap = 0; tap < call.width(); ++tap)
    arrays[tap] = bytes_of(block.taps + tap * block.row + shift);
  for (int64_t tap = 0; tap < call.width(); ++tap)
    store(zeros(), block.taps + tap * block.row + (block.count - 1) / kLanes * kLanes);
  move_fields<true>(format, call.weight.row(0, 0, block.first), call.weight.strides[2], call.width(),
                    block.count, arrays);
  for (int64_t tap = 0; shift != 0 && tap < call.width(); ++tap)
    load_row(arrays[tap], format, block.count, 1.0F, block.taps + tap * block.row);
  if (!call.bias.present()) return fill(block.bias, block.count, 0.0F);
  load_row(call.bias.data + block.first * stride_unit(call.bias.format), call.bias.format, block.count, 1.0F,
           block.bias);
}

/// One token. A `Width` of 0 is known only at run time.
template <Format F, int Width>
HWY_NOINLINE void convolve_token(const ConvCall& call, const ConvBlock& block, const Byte* const* given,
                                 const Byte* ahead, Byte* out) {
  const int64_t width = Width > 0 ? Width : call.width(), row = block.row;
  const Byte* inputs[Width > 0 ? Width : kMaxConvWidth];
  for (int64_t tap = 0; tap < width; ++tap) inputs[tap] = given[tap];
  const float *const bias = block.bias, *const taps = block.taps;
  const bool silu = call.silu;
  const OutputRow target{out, block.streamed};
  for_each_batch(0, block.count, [&](auto at) TKERN_VECTOR_LAMBDA {
    prefetch<F>(ahead, at);
    auto sum = load(bias, at);
    HWY_UNROLL(4)
    for (int64_t tap = 0; tap < width; ++tap)
      sum = product_plus(load<F>(inputs[tap], at), load(taps + tap * row, at), sum);
    store<F>(silu ? silu_of(sum) : sum, target, at);
  });
}

template <Format F>
HWY_NOINLINE void convolve_sequence(const ConvCall& call, const ConvBlock& block,
                                    const StateSequence& sequence) {
  const int64_t past = call.past(), offset = block.first * stride_unit(F);
  const auto input = [&](int64_t t) -> Byte* {
    if (t >= 0) return call.x.row(0, 0, sequence.first + t) + offset;
    return call.transposed ? call.kept(sequence.slot, block.first, past + t)
                           : bytes_of(block.past + (past + t) * block.row);
  };
  Byte* rows[kMaxConvPast];
  const auto move_past = [&](auto split, int64_t slot, int64_t end) {
    if (past == 0) return;
    for (int64_t age = 0; age < past; ++age) rows[age] = input(end - past + age);
    if (!call.transposed) {
      return move_fields<decltype(split)::value>(F, call.kept(slot, block.first, 0), call.state.strides[2],
                                                 past, block.count, rows);
    }
    for (int64_t age = 0; age < past; ++age)  // oldest first, so that a state can shift in place
      memcpy(call.kept(slot, block.first, age), rows[age], static_cast<size_t>(block.count * stride_unit(F)));
  };
  if (!call.transposed) move_past(std::true_type{}, sequence.slot, 0);
  for (int64_t t = 0; t < sequence.length; ++t) {
    for (int64_t tap = 0; tap < call.width(); ++tap) rows[tap] = input(t - call.lag(tap));
    const Byte* ahead = input(min_of(t + 1, call.tables.tokens - 1 - sequence.first));
    Byte* out = call.out.row(0, 0, sequence.first + t) + offset;
    (call.width() == 4 ? convolve_token<F, 4> : convolve_token<F, 0>)(call, block, rows, ahead, out);
    const int64_t slot = snapshot_slot(call.tables, sequence, t);
    if (slot >= 0) move_past(std::false_type{}, slot, t + 1);
  }
  move_past(std::false_type{}, sequence.slot, sequence.length);
}

template <Format F>
HWY_NOINLINE void convolve_channels(const ConvCall& call, int64_t first, int64_t end) {
  HWY_ALIGN float memory[kConvFloats];
  const int64_t rows = 1 + call.width() + max_of(call.past(), 1);
  // A prompt is bound by memory, which serves long runs best. Decode gains more from a block that stays in
  // L1.
  const int64_t wanted = call.tables.tokens > 16 * call.tables.sequences ? 2048 : 512;
  const int64_t row = min_of(kConvFloats / rows / kConvStep * kConvStep, wanted + kConvStep);
  const int64_t most = row > kBatchLanes ? row / kBatchLanes * kBatchLanes : row;
  ConvBlock block{first,
                  0,
                  row,
                  memory,
                  memory + row,
                  memory + (1 + call.width()) * row,
                  should_stream(call.out, call.x, call.x)};
  for (; block.first < end; block.first += most) {
    block.count = min_of(most, end - block.first);
    load_taps(call, block);
    for (int64_t s = 0; s < call.tables.sequences; ++s) {
      const StateSequence sequence = state_sequence(call.tables, s);
      if (sequence.length > 0) convolve_sequence<F>(call, block, sequence);
    }
  }
  finish_streaming(block.streamed);
}

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const ConvCall& call, const Executor& executor) {
  constexpr int64_t kShare = 64;  // channels that fill whole cache lines and batches
  for_each_range(executor, ceil_div(call.channels(), kShare), work_of(call.x, kRowGrain / 2),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   with_format<Activations>(call.x.format, [&](auto format) HWY_ATTR {
                     convolve_channels<decltype(format)::value>(call, begin * kShare,
                                                                min_of(end * kShare, call.channels()));
                   });
                 });
}
