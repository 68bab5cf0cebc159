// RoPE's rotation. A token's table rows are looked up once, and serve all its heads of q and k.

/// One token's f32 factors: for each pair in halves; for each channel in neighbors, with sin already signed.
struct Turn {
  const float* cos;
  const float* sin;
};

/// Floats that a Turn may need when the tables cannot be read in place.
TKERN_FN constexpr int64_t turn_floats(int64_t pairs) { return 2 * round_up(2 * pairs, 2 * kLanes); }

/// Copies the pairs that belong to `axis` from one table row.
HWY_INLINE void gather_axis(const RopeTables& tables, const Byte* row, int64_t axis, float* to) {
  const int32_t* sections = tables.options.sections;
  const bool interleaved = tables.options.interleaved_sections;
  const int64_t step = interleaved ? tables.axes() : 1;
  int64_t first = interleaved ? axis : 0;
  for (int64_t before = 0; !interleaved && before < axis; ++before) first += sections[before];
  const int64_t end = min_of(first + step * sections[axis], tables.pairs());
  for (int64_t pair = first; pair < end; pair += step) to[pair] = float_at(row, tables.cos.format, pair);
}

/// Doubles each value in place, from the end, and multiplies the first of each two by `sign`.
HWY_INLINE void spread_to_neighbors(float* values, int64_t pairs, float sign) {
  for (int64_t i = round_up(pairs, kLanes) - kLanes; i >= 0; i -= kLanes) {
    const Vec value = load(values + i);
    hn::StoreInterleaved2(hn::Mul(value, splat(sign)), value, Floats(), values + 2 * i);
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE Turn stage_turn(const RopeTables& tables, int64_t batch, int64_t token,
                                              float* staging) {
  const int64_t pairs = tables.pairs();
  const Turn turn{staging, staging + turn_floats(pairs) / 2};
  for (const Tensor* table : {&tables.cos, &tables.sin}) {
    load_row(table->row(0, batch, rope_row(tables, 0, batch, token)), table->format, pairs, 1.0F, staging);
    for (int64_t axis = 1; axis < tables.axes(); ++axis) {
      gather_axis(tables, table->row(0, batch, rope_row(tables, axis, batch, token)), axis, staging);
    }
    if (tables.options.pairing == RopePairing::neighbors) {
      spread_to_neighbors(staging, pairs, table == &tables.sin ? -1.0F : 1.0F);
    }
    staging += turn_floats(pairs) / 2;
  }
  return turn;
}

HWY_INLINE Turn turn_of(const RopeTables& tables, int64_t batch, int64_t token, float* staging) {
  const bool in_place =
      tables.cos.format == Format::f32 && tables.axes() == 1 && tables.options.pairing == RopePairing::halves;
  if (!in_place && tables.pairs() != 0) return stage_turn(tables, batch, token, staging);
  const int64_t row = rope_row(tables, 0, batch, token);
  return {as<float>(tables.cos.row(0, batch, row)), as<float>(tables.sin.row(0, batch, row))};
}

/// Evenly spaced heads: those of one token, or one head of consecutive tokens.
struct HeadRun {
  const Byte* x;
  OutputRow y;
  int64_t x_stride, y_stride, count;
  const Turn* turns;
  int64_t turn_stride;
};

template <Format F>
HWY_INLINE void rotate_halves(const Byte* x, OutputRow y, Turn turn, int64_t pairs) {
  const Byte* x_high = x + pairs * stride_unit(F);
  const OutputRow y_high{y.data + pairs * stride_unit(F), y.streamed};
  for_each_batch(0, pairs, [&](auto at) TKERN_VECTOR_LAMBDA {
    const auto a = load<F>(x, at), b = load<F>(x_high, at);
    const auto cos = load<Format::f32>(bytes_of(turn.cos), at),
               sin = load<Format::f32>(bytes_of(turn.sin), at);
    store<F>(minus_product(product(a, cos), b, sin), y, at);
    store<F>(product_plus(a, sin, product(b, cos)), y_high, at);
  });
}

template <Format F>
HWY_INLINE void rotate_neighbors(const Byte* x, OutputRow y, Turn turn, int64_t pairs) {
  const auto partners = [](Vec value) TKERN_VECTOR_LAMBDA { return hn::Reverse2(Floats(), value); };
  for_each_batch(0, 2 * pairs, [&](auto at) TKERN_VECTOR_LAMBDA {
    const auto values = load<F>(x, at);
    store<F>(
        product_plus(lockstep(partners, values), load(turn.sin, at), product(values, load(turn.cos, at))), y,
        at);
  });
}

template <Format F>
HWY_NOINLINE void rotate_heads(const HeadRun& heads, int64_t dim, int64_t pairs, RopePairing pairing) {
  const HeadRun run = heads;  // stores through bytes could alias the caller's copy
  const int64_t rotated = 2 * pairs * stride_unit(F);
  const auto copied = static_cast<size_t>(run.x == run.y.data ? 0 : dim * stride_unit(F) - rotated);
  for (int64_t i = 0; i < run.count; ++i) {
    const Byte* x = run.x + i * run.x_stride;
    const OutputRow y{run.y.data + i * run.y_stride, run.y.streamed};
    if (pairing == RopePairing::halves) {
      rotate_halves<F>(x, y, run.turns[i * run.turn_stride], pairs);
    } else {
      rotate_neighbors<F>(x, y, run.turns[i * run.turn_stride], pairs);
    }
    if (copied != 0) memcpy(y.data + rotated, x + rotated, copied);
  }
}

using RotateHeads = void (*)(const HeadRun&, int64_t, int64_t, RopePairing);

/// Tokens rotated together, so that [head, token, dim] is read in runs; fewer if their Turns overflow 32 KiB.
inline constexpr int64_t kRopeTokens = 32;
inline constexpr int64_t kRopeStaging = 8192;

/// Streamed stores must fill whole cache lines, with no ordinary store between them.
HWY_INLINE bool should_stream_heads(const Tensor& y, const Tensor& x, int64_t pairs) {
  return 2 * pairs == y.width() && pairs % kLanes == 0 && should_stream(y, x, x);
}

/// Rotates `count` tokens from `first` on, in the order in which the output lies in memory.
HWY_INLINE void rotate_tokens(RotateHeads rotate, const RopeTables& tables, const Tensor& x, const Tensor& y,
                              int64_t batch, int64_t first, int64_t count, const Turn* turns) {
  if (y.empty()) return;
  const bool streamed = should_stream_heads(y, x, tables.pairs());
  const int64_t heads = y.extents[1];
  const bool by_token = count == 1 || (heads > 1 && y.strides[1] < y.strides[2]);
  for (int64_t i = 0; i < (by_token ? count : heads); ++i) {
    const RowIndex at = by_token ? RowIndex{batch, 0, first + i} : RowIndex{batch, i, first};
    const int axis = by_token ? 1 : 2;
    rotate({row_at(x, at),
            {row_at(y, at), streamed},
            x.strides[axis],
            y.strides[axis],
            by_token ? heads : count,
            by_token ? turns + i : turns,
            by_token ? 0 : 1},
           y.width(), tables.pairs(), tables.options.pairing);
  }
  finish_streaming(streamed);
}

template <FormatSet Activations, FormatSet Unused>
void run_kernel(Target, Formats<Activations, Unused>, const RopeCall& call, const Executor& executor) {
  const int64_t token_width = (call.q.extents[1] + call.k.extents[1]) * call.q.width();
  if (token_width == 0) return;
  const RotateHeads rotate =
      with_format<Activations>(call.q.format, [](auto f) { return &rotate_heads<decltype(f)::value>; });
  const int64_t tokens = call.q.extents[2];
  const int64_t staged = turn_floats(call.tables.pairs());
  const int64_t most = min_of(kRopeTokens, kRopeStaging / max_of(staged, 1));
  for_each_range(executor, call.q.extents[0] * tokens,
                 Work{call.q.extents[0] * tokens * token_width / kRowGrain},
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   HWY_ALIGN float staging[kRopeStaging];
                   Turn turns[kRopeTokens];
                   while (begin < end) {
                     const int64_t batch = begin / tokens, first = begin % tokens;
                     const int64_t count = min_of(min_of(end - begin, tokens - first), most);
                     for (int64_t i = 0; i < count; ++i) {
                       turns[i] = turn_of(call.tables, batch, first + i, staging + i * staged);
                     }
                     rotate_tokens(rotate, call.tables, call.q, call.q_out, batch, first, count, turns);
                     rotate_tokens(rotate, call.tables, call.k, call.k_out, batch, first, count, turns);
                     begin += count;
                   }
                 });
}
