// The microkernel of linear: a few rows of x by a few rows of weights, with lanes along the inputs.
//
// Every output is summed in one order: each lane takes its inputs in sequence, and then the lanes are added
// in a fixed tree. Tile shapes and cuts along the inputs do not change that order, so they do not change the
// bits.

/// The accumulators, one vector of each weight row and one of x fill the registers: 4 by 3, or 6 by 4.
inline constexpr int kTileRows = kRegisters == 16 ? 4 : kMaxTileRows;
/// With few rows, 4 outputs cover the latency of a multiply-add.
TKERN_FN constexpr int tile_outputs(int rows) { return kRegisters == 16 && rows > 2 ? 3 : 4; }
/// Outputs in a panel, whose weights serve all rows from the L2 cache. A multiple of every tile's outputs.
inline constexpr int64_t kPanelStep = 12;
inline constexpr int64_t kMaxPanel = 96;
/// When one tile of rows takes all the inputs at once, nothing is carried, and a panel only sets how long the
/// streams of weights run.
inline constexpr int64_t kStreamedPanel = 384;
/// A tile stores four sums, even if it has fewer.
inline constexpr int64_t kSumsStride = kStreamedPanel + 16;
/// Bytes by which each stream is prefetched. Together the streams cover the latency of memory.
inline constexpr int64_t kStreamAhead = 512;

/// Calls body(0), body(1) and so on, unrolled, so that arrays of vectors stay in registers.
template <class Body, int... Indices>
HWY_INLINE void unrolled(std::integer_sequence<int, Indices...>, const Body& body) {
  (body(Indices), ...);
}

template <int Count, class Body>
HWY_INLINE void unrolled(const Body& body) {
  unrolled(std::make_integer_sequence<int, Count>(), body);
}

/// `Streamed` is for weights that come from memory. A tile's outputs then lie far apart, so that each of its
/// weight rows continues a long stream of its own, which memory serves faster than neighboring rows.
/// With `Pairs`, what is read as an f32 is two bf16 numbers, in x and in the weights.
template <Format W, bool Pairs, int Rows, bool Streamed>
HWY_NOINLINE void multiply_panel(const PanelPass& pass, Lookahead& lookahead) {
  constexpr int kOutputs = tile_outputs(Rows);
  constexpr auto kLines = static_cast<int>(ceil_div(kOutputs * kLanes * stride_unit(W), kCacheLine));
  const float* x[size_t{Rows}];
  unrolled<Rows>([&](int row) TKERN_VECTOR_LAMBDA { x[row] = pass.x[row]; });
  const int64_t depth = pass.depth;
  const int64_t tiles = ceil_div(pass.outputs, kOutputs);
  const int64_t spacing = Streamed ? tiles : 1;
  const uintptr_t step = lookahead.step * kOutputs;
  uintptr_t ahead = lookahead.address;

  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t output = Streamed ? tile : tile * kOutputs;
    const Byte* weights[size_t{kOutputs}];  // past the panel's end, the last row again
    unrolled<kOutputs>([&](int j) TKERN_VECTOR_LAMBDA {
      weights[j] = pass.weights + min_of(output + j * spacing, pass.outputs - 1) * pass.weight_stride;
    });
    const int64_t carried = tile * kOutputs * Rows * kLanes;
    Vec sums[size_t{Rows * kOutputs}];
    if (pass.is_first) {
      unrolled<Rows * kOutputs>([&](int n) TKERN_VECTOR_LAMBDA { sums[n] = zeros(); });
    } else {
      unrolled<Rows * kOutputs>(
          [&](int n) TKERN_VECTOR_LAMBDA { sums[n] = load(pass.carried + carried + n * kLanes); });
    }

    int64_t i = 0;
    do {
      if constexpr (Streamed) {
        unrolled<kOutputs>(
            [&](int j) TKERN_VECTOR_LAMBDA { prefetch(weights[j] + i * stride_unit(W) + kStreamAhead); });
      } else {
        unrolled<kLines>([&](int line) TKERN_VECTOR_LAMBDA {
          if (line == 0 || step > kCacheLine)
            prefetch(reinterpret_cast<const Byte*>(ahead) + line * kCacheLine);
        });
        ahead += step;
      }
      Vec w[size_t{kOutputs}];
      unrolled<kOutputs>([&](int j) TKERN_VECTOR_LAMBDA { w[j] = load<W>(weights[j], i); });
      unrolled<Rows>([&](int row) TKERN_VECTOR_LAMBDA {
        const Vec value = in_register(load(x[row] + i));
        unrolled<kOutputs>([&](int j) TKERN_VECTOR_LAMBDA {
          Vec& sum = sums[row * kOutputs + j];
          sum = Pairs ? add_bf16_products(value, w[j], sum) : hn::MulAdd(value, w[j], sum);
        });
      });
      i += kLanes;
    } while (i < depth);

    if (pass.is_last) {
      unrolled<Rows>([&](int row) TKERN_VECTOR_LAMBDA {
        const int n = row * kOutputs;
        float* to = pass.sums + row * kSumsStride + output;
        float four[4];
        store_four_sums(add_pairs(sums[n], sums[n + 1]), add_pairs(sums[n + 2], sums[n + kOutputs - 1]),
                        Streamed ? four : to);
        if constexpr (Streamed)
          unrolled<kOutputs>([&](int j) TKERN_VECTOR_LAMBDA { to[j * spacing] = four[j]; });
      });
    } else {
      unrolled<Rows * kOutputs>(
          [&](int n) TKERN_VECTOR_LAMBDA { store(sums[n], pass.carried + carried + n * kLanes); });
    }
  }
  lookahead.address = ahead;
}

template <Format W, bool Pairs = false, int Rows = kTileRows>
HWY_INLINE void multiply_panel_rows(int64_t rows, const PanelPass& pass, Lookahead& lookahead) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_panel_rows<W, Pairs, Rows - 1>(rows, pass, lookahead);
  }
  if (pass.is_streamed) return multiply_panel<W, Pairs, Rows, true>(pass, lookahead);
  multiply_panel<W, Pairs, Rows, false>(pass, lookahead);
}

/// Null unless this target multiplies pairs of W.
template <Format W>
PanelProduct pair_product(Target, FormatIs<W>) {
  if constexpr (HWY_NATIVE_DOT_BF16 && W == Format::bf16) {
    return multiply_panel_rows<Format::f32, W == Format::bf16>;
  } else {
    return nullptr;
  }
}
