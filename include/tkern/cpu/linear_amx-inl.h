// linear on AMX, for bf16. Tiles of weights are loaded where they lie, and only x is transposed. A sum takes
// its inputs in order however the work is cut, so a row's bits do not depend on the other rows.

#if HWY_NATIVE_DOT_BF16 && TKERN_AMX

/// Pairs of x in the L1 cache at a time.
inline constexpr int64_t kAmxStaging = 6144;
/// Outputs that share one transposition of x: at most this many, and no more than fill half of the L2 cache.
inline constexpr int64_t kAmxPanel = 8 * kBlockSide;
inline constexpr int64_t kAmxPanelBytes = 1 << 20;

HWY_INLINE int64_t amx_panel_outputs(const LinearCall& call) {
  return clamp_to(kAmxPanelBytes / (2 * call.x.width()) / kBlockSide * kBlockSide, 2 * kBlockSide, kAmxPanel);
}

/// A thread's memory, on its stack.
struct AmxBuffers {
  alignas(kCacheLine) float x[kAmxStaging + kBlockSide];   ///< [pair][row]
  alignas(kCacheLine) float sums[kAmxPanel * kBlockSide];  ///< [output][32 rows]
  alignas(kCacheLine) uint16_t edge[kBlockSide][kBlockSide];
  alignas(kCacheLine) float bias[kAmxPanel];
};

/// Rows of `to` are only as wide as there are rows of x. Lanes past that reach sums that are never used.
HWY_MAYBE_UNUSED HWY_NOINLINE void transpose_inputs(const Byte* const* x, int64_t rows, IndexRange inputs,
                                                    float* to) {
  const int64_t end = inputs.first + inputs.count;
  for (int64_t i = inputs.first; i < end; i += kBlockSide, to += kTileSide * rows) {
    for (int64_t first = (rows - 1) / kLanes * kLanes; first >= 0; first -= kLanes) {
      Vec square[kLanes];
      HWY_UNROLL(16)
      for (int64_t r = 0; r < kLanes; ++r) square[r] = load_pairs(x[first + r], i, end);
      transpose_square(square);
      const Mask present = first_lanes(rows - first);
      HWY_UNROLL(16)
      for (int64_t p = 0; p < kLanes; ++p)
        hn::BlendedStore(square[p], present, Floats(), to + p * rows + first);
    }
  }
}

/// One step's share of 32 rows of weights that lie end to end. Memory serves four streams best.
HWY_INLINE void prefetch_step(const Byte* weights, int64_t stride, int64_t step) {
  constexpr int64_t kStreams = 4, kLines = kBlockSide / kStreams;
  HWY_UNROLL(32)
  for (int64_t n = 0; n < kBlockSide; ++n) {
    const int64_t line = step * kLines + n / kStreams;
    __builtin_prefetch(weights + n % kStreams * kLines * stride + line * kCacheLine, 0, /*into L2*/ 2);
  }
}

/// Adds a stretch of the inputs to the sums of at most 32 outputs. The next such outputs are prefetched.
HWY_INLINE void multiply_weights(const LinearCall& call, IndexRange outputs, IndexRange inputs, int64_t rows,
                                 bool prefetches, float* to, AmxBuffers& buffers) {
  const BlockSums sums{rows > kTileSide};
  const Byte* const weights = call.weight.row(0, 0, outputs.first);
  const int64_t stride = call.weight.strides[2], end = inputs.first + inputs.count;
  inputs.first == 0 ? BlockSums::clear() : sums.load(to);
  const float* x = buffers.x;
  int64_t i = inputs.first;
  for (; outputs.count == kBlockSide && i + kBlockSide <= end; i += kBlockSide, x += kTileSide * rows) {
    const Byte* const upper = weights + 2 * i;
    sums.add(upper, upper + kTileSide * stride, stride, x, 4 * rows);
    if (prefetches) prefetch_step(weights + kBlockSide * stride, stride, i / kBlockSide);
  }
  for (; i < end; i += kBlockSide, x += kTileSide * rows) {
    for (int64_t j = 0; j < kBlockSide; ++j) {
      const Vec pairs = j < outputs.count ? load_pairs(weights + j * stride, i, end) : zeros();
      store(pairs, static_cast<float*>(static_cast<void*>(buffers.edge[j])));
    }
    sums.add(buffers.edge[0], buffers.edge[kTileSide], 2 * kBlockSide, x, 4 * rows);
  }
  sums.store(to);
}

HWY_MAYBE_UNUSED HWY_NOINLINE void store_transposed(const LinearCall& call, const AmxBuffers& buffers,
                                                    int64_t outputs, Byte* const* y, int64_t rows) {
  with_format<kFloatFormats>(call.y.format, [&](auto format) HWY_ATTR {
    constexpr Format kFormat = decltype(format)::value;
    for (int64_t first = 0; first < rows; first += kLanes) {
      for (int64_t j = 0; j < outputs; j += kLanes) {
        Vec square[kLanes];
        HWY_UNROLL(16)
        for (int64_t k = 0; k < kLanes; ++k) square[k] = load(buffers.sums + (j + k) * kBlockSide + first);
        transpose_square(square);
        for (int64_t r = first; r < min_of(rows, first + kLanes); ++r) {
          const Vec sum = square[r - first];
          const Vec value = call.bias.present() ? hn::Add(sum, load(buffers.bias + j)) : sum;
          j + kLanes <= outputs ? store<kFormat>(value, y[r], j)
                                : store_partial<kFormat>(value, y[r], j, outputs - j);
        }
      }
    }
  });
}

HWY_MAYBE_UNUSED HWY_NOINLINE void multiply_on_amx(const LinearCall& call, IndexRange rows,
                                                   IndexRange outputs) {
  const AmxScope tiles;
  AmxBuffers buffers;
  const int64_t inputs = call.x.width(), end = outputs.first + outputs.count;
  bool staged = false;  // all of x, which then serves every panel
  for (IndexRange panel{outputs.first, 0}; panel.first < end; panel.first += panel.count) {
    panel.count = min_of(amx_panel_outputs(call), end - panel.first);
    if (call.bias.present()) {
      load_row(call.bias.data + row_bytes(call.bias.format, panel.first), call.bias.format, panel.count, 1.0F,
               buffers.bias);
    }
    RowIndex at = row_index(call.y, rows.first);
    for (int64_t done = 0; done < rows.count; done += kBlockSide) {
      const int64_t count = min_of(kBlockSide, rows.count - done);
      const Byte* x[kBlockSide];
      Byte* y[kBlockSide];
      for (int64_t r = 0; r < count; ++r, at = next_row(call.y, at))
        x[r] = row_at(call.x, at), y[r] = row_at(call.y, at) + panel.first * stride_unit(call.y.format);
      for (int64_t r = count; r < kBlockSide; ++r) x[r] = x[0];

      const int64_t stretches = ceil_div(ceil_div(inputs, kBlockSide), kAmxStaging / kTileSide / count);
      for (int64_t s = 0; s < stretches; ++s) {
        const IndexRange stretch = even_part(inputs, kBlockSide, stretches, s);
        if (!staged) transpose_inputs(x, count, stretch, buffers.x);
        for (int64_t j = 0; j < panel.count; j += kBlockSide) {
          const bool prefetches =
              done == 0 && panel.first + j + 2 * kBlockSide <= end && call.weight.strides[2] == 2 * inputs;
          multiply_weights(call, {panel.first + j, min_of(kBlockSide, panel.count - j)}, stretch, count,
                           prefetches, buffers.sums + j * kBlockSide, buffers);
        }
      }
      staged = stretches == 1 && count == rows.count;
      store_transposed(call, buffers, panel.count, y, count);
    }
  }
}

#endif

/// Null unless AMX is in use.
template <FormatSet Weights>
BlockProduct amx_product(Target, Formats<Weights, Weights>, [[maybe_unused]] const LinearCall& call) {
#if HWY_NATIVE_DOT_BF16 && TKERN_AMX
  if constexpr (contains(Weights, Format::bf16)) {
    if (uses_amx()) return {multiply_on_amx, kBlockSide, kBlockSide, amx_panel_outputs(call)};
  }
#endif
  return {};
}
