// The activations, alone and gated.

template <Activation Kind, class X>
HWY_INLINE X activated(const X& x) {
  if constexpr (Kind == Activation::silu) {
    return silu_of(x);
  } else if constexpr (Kind == Activation::gelu_erf) {
    return gelu_erf_of(x);
  } else if constexpr (Kind == Activation::gelu_tanh) {
    return gelu_tanh_of(x);
  } else if constexpr (Kind == Activation::relu) {
    return relu_of(x);
  } else if constexpr (Kind == Activation::sigmoid) {
    return times_sigmoid(lockstep([](Vec /*value*/) TKERN_VECTOR_LAMBDA { return splat(1.0F); }, x), x);
  } else if constexpr (Kind == Activation::quick_gelu) {
    return times_sigmoid(x, product(x, splat(kQuickGeluSlope)));
  } else {
    static_assert(Kind == Activation::relu_squared);
    return product(relu_of(x), relu_of(x));
  }
}

template <Format F, Activation Kind>
HWY_NOINLINE void activate_piece(const Byte* x, OutputRow y, int64_t count) {
  for_each_batch(0, count,
                 [&](auto at) TKERN_VECTOR_LAMBDA { store<F>(activated<Kind>(load<F>(x, at)), y, at); });
}

/// In the order of Activation.
template <Format F>
inline constexpr void (*kActivatePieces[])(const Byte*, OutputRow, int64_t) = {
    activate_piece<F, Activation::silu>,       activate_piece<F, Activation::gelu_erf>,
    activate_piece<F, Activation::gelu_tanh>,  activate_piece<F, Activation::relu>,
    activate_piece<F, Activation::sigmoid>,    nullptr,
    activate_piece<F, Activation::quick_gelu>, activate_piece<F, Activation::relu_squared>};

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const ActivationCall& call, const Executor& executor) {
  const bool streamed = should_stream(call.y, call.x, call.x);
  const auto piece = with_format<Activations>(call.y.format, [&](auto format) {
    return kActivatePieces<decltype(format)::value>[static_cast<int>(call.activation)];
  });
  for_each_piece(executor, call.y, kRowGrain / 2, streamed,
                 [&](RowIndex at, int64_t first, int64_t count) HWY_ATTR {
                   const int64_t offset = first * stride_unit(call.y.format);
                   piece(row_at(call.x, at) + offset, {row_at(call.y, at) + offset, streamed}, count);
                 });
}

template <Activation Kind, class X>
HWY_INLINE X gated_value(const X& gate, const X& up, Vec alpha, Vec limit) {
  if constexpr (Kind == Activation::sigmoid) {
    return times_sigmoid(up, gate);
  } else if constexpr (Kind != Activation::clamped_silu) {
    return product(activated<Kind>(gate), up);
  } else {
    const auto with_sign = [](Vec magnitude, Vec sign)
                               TKERN_VECTOR_LAMBDA { return hn::CopySignToAbs(magnitude, sign); };
    const X x = at_most(gate, limit);
    const X gated = times_sigmoid(x, product(x, alpha));
    return product(gated, plus(lockstep(with_sign, at_most(magnitude_of(up), limit), up), splat(1.0F)));
  }
}

template <Format F, Activation Kind>
HWY_NOINLINE void gate_piece(const Byte* gate, const Byte* up, OutputRow y, int64_t count,
                             const GateOptions& options) {
  const Vec alpha = splat(options.alpha), limit = splat(options.limit);
  for_each_batch(0, count, [&](auto at) TKERN_VECTOR_LAMBDA {
    store<F>(gated_value<Kind>(load<F>(gate, at), load<F>(up, at), alpha, limit), y, at);
  });
}

using GatePiece = void (*)(const Byte*, const Byte*, OutputRow, int64_t, const GateOptions&);

/// In the order of Activation.
template <Format F>
inline constexpr GatePiece kGatePieces[] = {
    gate_piece<F, Activation::silu>,       gate_piece<F, Activation::gelu_erf>,
    gate_piece<F, Activation::gelu_tanh>,  gate_piece<F, Activation::relu>,
    gate_piece<F, Activation::sigmoid>,    gate_piece<F, Activation::clamped_silu>,
    gate_piece<F, Activation::quick_gelu>, gate_piece<F, Activation::relu_squared>};

/// Separates `count` (gate, up) pairs on the stack, and gates those.
template <Format F>
HWY_NOINLINE void gate_interleaved_piece(const Byte* pairs, OutputRow y, int64_t count,
                                         const GateOptions& options) {
  using Bits = std::conditional_t<F == Format::f32, uint32_t, uint16_t>;
  const hn::ScalableTag<Bits> tag;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(tag));
  constexpr int64_t kSize = sizeof(Bits);
  HWY_ALIGN Bits gate[kPieceWidth];
  HWY_ALIGN Bits up[kPieceWidth];
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    const auto low = hn::LoadU(tag, as<Bits>(pairs) + 2 * i);
    const auto high = hn::LoadU(tag, as<Bits>(pairs) + 2 * i + kStep);
    hn::Store(hn::ConcatEven(tag, high, low), tag, gate + i);
    hn::Store(hn::ConcatOdd(tag, high, low), tag, up + i);
  }
  for (; i < count; ++i) {
    gate[i] = read_as<Bits>(pairs + 2 * i * kSize);
    up[i] = read_as<Bits>(pairs + (2 * i + 1) * kSize);
  }
  kGatePieces<F>[static_cast<int>(options.activation)](reinterpret_cast<Byte*>(gate),
                                                       reinterpret_cast<Byte*>(up), y, count, options);
}

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const GateCall& call, const Executor& executor) {
  const bool streamed = should_stream(call.y, call.gate, call.up);
  const GateOptions& options = call.options;
  for_each_piece(executor, call.y, kRowGrain / 2, streamed,
                 [&](RowIndex at, int64_t first, int64_t count) HWY_ATTR {
                   with_format<Activations>(call.y.format, [&](auto format) HWY_ATTR {
                     constexpr Format kFormat = decltype(format)::value;
                     const int64_t offset = first * stride_unit(kFormat);
                     const Byte* gate = row_at(call.gate, at);
                     const OutputRow y{row_at(call.y, at) + offset, streamed};
                     if (options.interleaved)
                       return gate_interleaved_piece<kFormat>(gate + 2 * offset, y, count, options);
                     const GatePiece piece = kGatePieces<kFormat>[static_cast<int>(options.activation)];
                     piece(gate + offset, row_at(call.up, at) + offset, y, count, options);
                   });
                 });
}
