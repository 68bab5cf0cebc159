// The wide kernel's products for Precision::fast. A decoded tile is rounded to bytes once for all panels: K
// with a scale for each group of a key, and V with one for each key, which then goes into the weights.
//
// A quad of K or q has four channels of a group that lie kGroupLanes apart, and a quad of V or of weights has
// four keys in a row. Quads are kept in arrays of floats.

/// Broadcasts for each panel load. A sum takes two registers if it runs in 16 bits, and on Arm each
/// broadcast takes one.
inline constexpr int kQuadHeight = HWY_ARCH_X86 && !kShortSums ? 8 : (kRegisters == 16 ? 3 : 4);

/// A packed group of K is eight quads and a scale. One of q is eight quads, a unit and an offset, each for
/// all the rows of a panel.
inline constexpr int64_t kKeyGroupWords = 9;
inline constexpr int64_t kQueryGroupWords = int64_t{10} * kPanelRows;

HWY_INLINE hn::Vec<Ints> load_quads(const float* from) { return hn::BitCast(Ints(), load(from)); }
HWY_INLINE void store_quads(hn::Vec<Ints> quads, float* to) { store(hn::BitCast(Floats(), quads), to); }

HWY_MAYBE_UNUSED HWY_NOINLINE void pack_fast_queries(const float* panel, int64_t padded, float /*scale*/,
                                                     float* packed) {
  for (int64_t at = 0; at < padded / kGroupSize * kPanelVectors; ++at) {
    const float* from = panel + at / kPanelVectors * kGroupSize * kPanelRows + at % kPanelVectors * kLanes;
    float* to = packed + at / kPanelVectors * kQueryGroupWords + at % kPanelVectors * kLanes;
    const auto channel = [&](int64_t quad, int64_t byte) TKERN_VECTOR_LAMBDA {
      return load(from + ((quad / kGroupLanes * 4 + byte) * kGroupLanes + quad % kGroupLanes) * kPanelRows);
    };
    Vec span = splat(kLeastSpan);
    for (int64_t part = 0; part < 4; ++part) {  // each half of each run
      Vec sum = zeros(), magnitudes = zeros();
      for (int64_t i = 0; i < int64_t{2} * kQuadRun; ++i) {
        const Vec value = channel(part / 2 * kQuadRun + i / 2, part % 2 * 2 + i % 2);
        sum = hn::Add(sum, value);
        magnitudes =
            kShortSums ? hn::Add(magnitudes, hn::Abs(value)) : max_or_nan(magnitudes, hn::Abs(value));
      }
      span = max_or_nan(span, query_span(sum, magnitudes));
    }
    const Vec inverse = hn::Div(splat(kQuerySteps), span), unit = hn::Div(span, splat(kQuerySteps));
    QuadSums<Ints> sum{hn::Zero(Ints()), hn::Zero(Ints())};
    for (int64_t i = 0; i < 8; ++i) {
      const Vec values[] = {channel(i, 0), channel(i, 1), channel(i, 2), channel(i, 3)};
      const auto quads = round_to_quads<true>(values, inverse);
      store_quads(quads, to + i * kPanelRows);
      sum.add_alone(hn::Set(Ints(), 0x01010101), quads);
    }
    store(unit, to + int64_t{8} * kPanelRows);
    const Vec raise = hn::Mul(unit, splat(kFirstIsUnsigned ? -128.0F : 0.0F));
    store(hn::Mul(hn::ConvertTo(Floats(), sum.total), raise), to + int64_t{9} * kPanelRows);
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE void pack_fast_keys(float* tile, int64_t keys, int64_t dim) {
  constexpr int64_t kBlocks = kGroupSize / kBlockKeys;
  const GroupFloats d;
  for (int64_t j = 0; j < round_up(keys, kQuadHeight); ++j, tile += tile_stride(dim)) {
    clear_padding(tile, j < keys ? dim : 0, padded_dim(dim));
    for (int64_t g = 0; g < padded_dim(dim) / kGroupSize; ++g) {
      GroupVec values[kBlocks][4];
      GroupVec span = hn::Set(d, kLeastSpan);
      HWY_UNROLL(2)
      for (int64_t b = 0; b < kBlocks; ++b) {
        load_block(tile + g * kGroupSize + b * kBlockKeys, values[b]);
        HWY_UNROLL(4)
        for (const GroupVec value : values[b]) span = max_or_nan(span, hn::Abs(value));
      }
      span = max_or_nan_of_lanes(span);
      float* to = tile + g * kKeyGroupWords;
      HWY_UNROLL(2)
      for (int64_t b = 0; b < kBlocks; ++b) {
        const auto quads =
            round_to_quads<true, kFirstIsUnsigned>(values[b], hn::Div(hn::Set(d, 127.0F), span));
        hn::StoreU(hn::BitCast(d, quads), d, to + b * kGroupLanes);
      }
      to[8] = hn::GetLane(span) * (1.0F / 127.0F);
    }
  }
}

/// Row i gets the quads of the keys from 4i on. Each key's scale stays in its own row, after the channels.
HWY_MAYBE_UNUSED HWY_NOINLINE void pack_fast_values(float* tile, int64_t keys, int64_t dim) {
  const int64_t stride = tile_stride(dim), padded = padded_dim(dim);
  for (int64_t j = 0; j < keys; j += 4) {
    float* const from = tile + j * stride;
    Vec inverses[4];
    HWY_UNROLL(4)
    for (int64_t b = 0; b < 4; ++b) {
      float* const row = from + b * stride;
      clear_padding(row, dim, padded);
      Vec span = splat(kLeastSpan);
      HWY_UNROLL(2)
      for (int64_t i = 0; i < padded; i += kLanes) span = max_or_nan(span, hn::Abs(load(row + i)));
      span = max_or_nan_of_lanes(span);
      inverses[b] = hn::Div(splat(127.0F), span);
      row[padded] = hn::GetLane(span) * (1.0F / 127.0F);
    }
    for (int64_t i = 0; i < padded; i += kLanes) {
      const float* in = from + i;
      const Vec values[] = {load(in), load(in + stride), load(in + 2 * stride), load(in + 3 * stride)};
      store_quads(round_to_quads<true>(values, inverses), tile + j / 4 * stride + i);
    }
  }
}

template <int Height>
struct PanelQuadSums {
  QuadSums<Ints> sums[size_t{Height}][kPanelVectors];

  HWY_INLINE PanelQuadSums() {
    for_panel_vectors<Height>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
      sums[h][v] = {hn::Zero(Ints()), hn::Zero(Ints())};
    });
  }

  /// One run of the products of quads[h * height_stride + i * depth_stride] with row i of the panel.
  template <bool PanelFirst>
  HWY_INLINE void add_run(const float* quads, int64_t height_stride, int64_t depth_stride,
                          const float* panel) {
    HWY_UNROLL(4)
    for (int i = 0; i < kQuadRun; ++i, panel += kPanelRows, quads += depth_stride) {
      const hn::Vec<Ints> rows[] = {in_register(load_quads(panel)), in_register(load_quads(panel + kLanes))};
      HWY_UNROLL(8)
      for (int64_t h = 0; h < Height; ++h) {
        const auto quad = splat_quad(Ints(), quads + h * height_stride);
        HWY_UNROLL(2)
        for (int v = 0; v < kPanelVectors; ++v)
          PanelFirst ? sums[h][v].add(i, rows[v], quad) : sums[h][v].add(i, quad, rows[v]);
      }
    }
  }

  [[nodiscard]] HWY_INLINE Vec total(int64_t h, int64_t v) const {
    return hn::ConvertTo(Floats(), sums[h][v].total);
  }
};

HWY_MAYBE_UNUSED HWY_NOINLINE void score_fast_panel(const float* tile, int64_t keys, int64_t dim,
                                                    const float* packed, float /*scale*/, float* scores,
                                                    Prefetcher& prefetcher) {
  const int64_t stride = tile_stride(dim);
  const float* const end = packed + padded_dim(dim) / kGroupSize * kQueryGroupWords;
  PrefetchPass ahead(prefetcher, ceil_div(keys, 24));
  for (int64_t j = 0; j < keys; j += kQuadHeight, scores += int64_t{kQuadHeight} * kPanelRows) {
    if (j % 24 == 0) ahead.burst();
    for_panel_vectors<kQuadHeight>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
      store(zeros(), scores + h * kPanelRows + v * kLanes);
    });
    const float* key = tile + j * stride;
    for (const float* query = packed; query != end; query += kQueryGroupWords, key += kKeyGroupWords) {
      PanelQuadSums<kQuadHeight> sums;
      sums.add_run<false>(key, stride, 1, query);
      sums.add_run<false>(key + kQuadRun, stride, 1, query + int64_t{kQuadRun} * kPanelRows);
      for_panel_vectors<kQuadHeight>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
        const float* unit = query + int64_t{8} * kPanelRows + v * kLanes;
        float* to = scores + h * kPanelRows + v * kLanes;
        const Vec product = hn::MulAdd(sums.total(h, v), load(unit), load(unit + kPanelRows));
        store(hn::MulAdd(product, splat(key[h * stride + 8]), load(to)), to);
      });
    }
  }
}

/// Rounds one vector of rows' weights times their keys' `scales`, for `quads` quads and then zeros up to a
/// whole run. Returns the rows' units, which are NaN if a scale is.
HWY_INLINE Vec round_panel_weights(const float* weights, const float* scales, int64_t stride, int64_t quads,
                                   float* to) {
  HWY_ALIGN float scaled[kTileKeys][kLanes];
  Vec span = splat(kLeastSpan), low = zeros(), high = zeros();
  for (int64_t i = 0; i < quads; ++i) {
    Vec four[4];
    HWY_UNROLL(4)
    for (int64_t b = 0; b < 4; ++b, weights += kPanelRows, scales += stride) {
      four[b] = hn::Mul(load(weights), splat(*scales));
      store(four[b], scaled[4 * i + b]);
    }
    if constexpr (kShortSums) {
      low = hn::Add(low, hn::Add(four[0], four[1]));
      high = hn::Add(high, hn::Add(four[2], four[3]));
      if (i % kQuadRun != kQuadRun - 1 && i + 1 < quads) continue;
      span = max_or_nan(span, max_or_nan(low, high));
      low = high = zeros();
    } else {
      span = max_or_nan(span, max_or_nan(max_or_nan(four[0], four[1]), max_or_nan(four[2], four[3])));
    }
  }
  const Vec inverse = hn::Div(splat(kWeightSteps), span);
  for (int64_t i = 0; i < quads; ++i) {
    const Vec four[] = {load(scaled[4 * i]), load(scaled[4 * i + 1]), load(scaled[4 * i + 2]),
                        load(scaled[4 * i + 3])};
    store_quads(round_to_quads<false>(four, inverse), to + i * kPanelRows);
  }
  for (int64_t i = quads; i % kQuadRun != 0; ++i) store(zeros(), to + i * kPanelRows);
  return hn::Mul(span, splat(1.0F / kWeightSteps));
}

template <int Height>
HWY_INLINE void mix_fast_channels(const float* values, int64_t stride, const float* weights, int64_t quads,
                                  const float* units, const float* rescales, float* outputs) {
  PanelQuadSums<Height> sums;
  const float* const end = weights + round_up(quads, kQuadRun) * kPanelRows;
  do {
    sums.template add_run<true>(values, 1, stride, weights);
    values += kQuadRun * stride;
  } while ((weights += int64_t{kQuadRun} * kPanelRows) != end);
  for_panel_vectors<Height>([&](int64_t h, int64_t v) TKERN_VECTOR_LAMBDA {
    float* to = outputs + h * kPanelRows + v * kLanes;
    store(hn::MulAdd(load(to), load(rescales + v * kLanes),
                     hn::Mul(sums.total(h, v), load(units + v * kLanes))),
          to);
  });
}

/// The weights past the last key, up to a multiple of four, are 0.
HWY_MAYBE_UNUSED HWY_NOINLINE void mix_fast_panel(const float* tile, int64_t keys, int64_t dim,
                                                  const float* weights, const float* rescales, float* outputs,
                                                  Prefetcher& prefetcher) {
  const int64_t stride = tile_stride(dim), quads = ceil_div(keys, 4), end = round_up(dim, 4);
  HWY_ALIGN float rounded[kTileKeys / 4 * kPanelRows];
  HWY_ALIGN float units[kPanelRows];
  for (int v = 0; v < kPanelRows; v += kLanes)
    store(round_panel_weights(weights + v, tile + padded_dim(dim), stride, quads, rounded + v), units + v);
  PrefetchPass ahead(prefetcher, ceil_div(end, 24));
  int64_t i = 0;
  for (; i + kQuadHeight <= end; i += kQuadHeight) {
    if (i % 24 == 0) ahead.burst();
    mix_fast_channels<kQuadHeight>(tile + i, stride, rounded, quads, units, rescales,
                                   outputs + i * kPanelRows);
  }
  for (; i < end; ++i)
    mix_fast_channels<1>(tile + i, stride, rounded, quads, units, rescales, outputs + i * kPanelRows);
}
