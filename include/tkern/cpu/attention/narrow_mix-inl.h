// The narrow kernel's second product: outputs from weights and V.

/// Keys between two prefetches.
inline constexpr int kMixPrefetchKeys = 4;

/// Some columns of V. `read(j, v)` gives vector v of key j, which belongs at `channel(v)`. `finish(sum, r)`
/// completes row r's sum.
template <Format F, int Vectors>
struct PlainColumns {
  const Byte* const* rows;
  int64_t first;
  float fp8_scale;

  [[nodiscard]] HWY_INLINE Vec finish(Vec sum, int /*r*/) const { return with_fp8_factor<F>(sum, fp8_scale); }
  [[nodiscard]] HWY_INLINE int64_t channel(int v) const { return first + int64_t{v} * kLanes; }
  [[nodiscard]] HWY_INLINE Vec read(int64_t j, int v) const {
    return decode<F, Vectors * kLanes>(rows[j] + first * stride_unit(F), v * kLanes);
  }
};

template <Format F>
struct TailColumns {
  const Tails& tails;
  int64_t first;
  float fp8_scale;

  [[nodiscard]] HWY_INLINE Vec finish(Vec sum, int /*r*/) const { return with_fp8_factor<F>(sum, fp8_scale); }
  [[nodiscard]] HWY_INLINE int64_t channel(int /*v*/) const { return first; }
  [[nodiscard]] HWY_INLINE Vec read(int64_t j, int /*v*/) const { return load(tails.values + j * kLanes); }
};

/// Whether a group's values are more than its scale times its bare codes.
template <Format F>
inline constexpr bool kHasOffset = Codec<F>::kAffine || Codec<F>::kZeroCode != 0;

/// Bare codes: the scales are in the weights, and the biases in `bias_sums`.
template <Format F>
struct CodeColumns {
  const Byte* const* rows;
  int64_t group;
  int first_vector;
  const float* bias_sums;

  [[nodiscard]] HWY_INLINE int in_group(int v) const { return paired_channel(first_vector + v); }
  [[nodiscard]] HWY_INLINE Vec finish(Vec sum, int r) const {
    return kHasOffset<F> ? hn::Add(sum, splat(bias_sums[r])) : sum;
  }
  [[nodiscard]] HWY_INLINE int64_t channel(int v) const { return group * kGroupSize + in_group(v); }
  [[nodiscard]] HWY_INLINE Vec read(int64_t j, int v) const {
    return hn::ConvertTo(Floats(), load_codes<F>(rows[j] + group * group_bytes(F), in_group(v)));
  }
};

template <int Rows, int Vectors, int PrefetchSteps, class Columns>
HWY_INLINE void mix_columns(const Columns& columns, int64_t count, const MixTarget& target, int64_t stride,
                            PrefetchPass& ahead) {
  Vec sums[size_t{Rows}][size_t{Vectors}];
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) sums[r][v] = zeros();
  }
  const auto add_key =
      [&sums, &columns, weights = target.weights ](int64_t j) HWY_ATTR __attribute__((always_inline)) {
    Vec weight[size_t{Rows}];
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) weight[r] = splat(weights[r * kTileKeys + j]);
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      const Vec value = in_register(columns.read(j, v));
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) sums[r][v] = hn::MulAdd(value, weight[r], sums[r][v]);
    }
  };
  int64_t j = 0;
  for (; kLanes > 4 && j + kMixPrefetchKeys <= count; j += kMixPrefetchKeys) {
    HWY_UNROLL(8)
    for (int n = 0; n < PrefetchSteps; ++n) ahead.step();
    HWY_UNROLL(4)
    for (int n = 0; n < kMixPrefetchKeys; ++n) add_key(j + n);
  }
  for (; j < count; ++j) {
    for (int n = 0; kLanes == 4 && j % kMixPrefetchKeys == 0 && n < PrefetchSteps; ++n) ahead.step();
    add_key(j);
  }
  float* const out = target.out;
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    const Vec rescale = splat(target.rescales[r]);
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      float* to = out + r * stride + columns.channel(v);
      store(hn::MulAdd(load(to), rescale, columns.finish(sums[r][v], r)), to);
    }
  }
}

template <Format F, int Rows>
HWY_NOINLINE void mix_plain_rows(const TileRows& tile, const Tails& tails, const MixTarget& target,
                                 Prefetcher& prefetcher) {
  constexpr int kVectors = kRegisters == 32 || Rows <= (kUncompressed<F> ? 3 : 2) ? 4 : 2;
  constexpr int kSteps = prefetch_steps(kMixPrefetchKeys * row_bytes(F, int64_t{kVectors} * kLanes));
  constexpr int kSingleSteps = prefetch_steps(kMixPrefetchKeys * row_bytes(F, kLanes));
  const int64_t vectors = tile.dim / kLanes;
  const int64_t stride = padded_dim(tile.dim);
  PrefetchPass ahead(prefetcher);
  int64_t v = 0;
  for (; v + kVectors <= vectors; v += kVectors) {
    mix_columns<Rows, kVectors, kSteps>(PlainColumns<F, kVectors>{tile.rows, v * kLanes, tile.fp8_scale},
                                        tile.count, target, stride, ahead);
  }
  for (; v < vectors; ++v) {
    mix_columns<Rows, 1, kSingleSteps>(PlainColumns<F, 1>{tile.rows, v * kLanes, tile.fp8_scale}, tile.count,
                                       target, stride, ahead);
  }
  if (v * kLanes < tile.dim)
    mix_columns<Rows, 1, 0>(TailColumns<F>{tails, v * kLanes, tile.fp8_scale}, tile.count, target, stride,
                            ahead);
}

/// The scales and biases of up to kGatherGroups groups of each key, as f16 bits; then 0 up to a whole vector.
inline constexpr int kGatherGroups = 4;
struct GroupHeaders {
  HWY_ALIGN uint16_t scales[kGatherGroups][kTileKeys];
  HWY_ALIGN uint16_t biases[kGatherGroups][kTileKeys];
};

template <Format F>
HWY_NOINLINE void gather_headers(const TileRows& tile, int64_t first_group, int64_t groups,
                                 GroupHeaders& headers) {
  for (int64_t g = 0; g < groups; ++g) {
    const int last = (tile.count - 1) / kLanes * kLanes;
    hn::StoreU(hn::Zero(Halves()), Halves(), headers.scales[g] + last);
    hn::StoreU(hn::Zero(Halves()), Halves(), headers.biases[g] + last);
  }
  const auto gather = [&](int64_t count) __attribute__((always_inline)) {
    const Byte* const* rows = tile.rows;
    for (int64_t j = 0, keys = tile.count; j < keys; ++j) {
      const Byte* row = rows[j] + first_group * group_bytes(F);
      HWY_UNROLL(4)
      for (int64_t g = 0; g < count; ++g) {
        headers.scales[g][j] = read_as<uint16_t>(row + g * group_bytes(F));
        if constexpr (is_affine(F)) headers.biases[g][j] = read_as<uint16_t>(row + g * group_bytes(F) + 2);
      }
    }
  };
  groups == kGatherGroups ? gather(kGatherGroups) : (groups == 2 ? gather(2) : gather(groups));
}

/// Multiplying the weights by a group's scales takes an eighth of the work of multiplying its codes.
template <Format F, int Rows>
HWY_INLINE void scale_weights(const GroupHeaders& headers, int64_t g, int64_t keys, const float* weights,
                              float* scaled, float* bias_sums) {
  Vec biases[size_t{Rows}];
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) biases[r] = zeros();
  for (int64_t j = 0; j < keys; j += kLanes) {
    const Vec scale = widen<Format::f16>(hn::LoadU(Halves(), headers.scales[g] + j));
    const Vec bias = is_affine(F) ? widen<Format::f16>(hn::LoadU(Halves(), headers.biases[g] + j))
                                  : hn::Mul(scale, splat(-Codec<F>::kZeroCode));
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) {
      const Vec weight = in_register(load(weights + r * kTileKeys + j));
      store(hn::Mul(weight, scale), scaled + r * kTileKeys + j);
      biases[r] = hn::MulAdd(weight, bias, biases[r]);
    }
  }
  if constexpr (kHasOffset<F>) {
    store_four_sums(add_pairs(biases[0], biases[1 % Rows]), add_pairs(biases[2 % Rows], biases[3 % Rows]),
                    bias_sums);
  }
}

template <Format F, int Rows>
HWY_NOINLINE void mix_grouped_rows(const TileRows& tile, const MixTarget& target, Prefetcher& prefetcher) {
  constexpr int kGroupVectors = int{kGroupSize} / kLanes;
  constexpr int kVectors = min_of(kRegisters == 32 || Rows <= 2 ? 4 : 2, kGroupVectors);

  const int64_t groups = ceil_div(tile.dim, kGroupSize);
  PrefetchPass ahead(prefetcher, groups * (kGroupVectors / kVectors));
  GroupHeaders headers;
  HWY_ALIGN float scaled[size_t{Rows} * kTileKeys];
  float bias_sums[4];
  for (int64_t g = 0; g < groups; ++g) {
    if (g % kGatherGroups == 0) gather_headers<F>(tile, g, min_of(groups - g, kGatherGroups), headers);
    scale_weights<F, Rows>(headers, g % kGatherGroups, tile.count, target.weights, scaled, bias_sums);
    HWY_UNROLL(kUnitUnroll)
    for (int v = 0; v < kGroupVectors; v += kVectors) {
      ahead.burst();
      mix_columns<Rows, kVectors, 0>(CodeColumns<F>{tile.rows, g, v, bias_sums}, tile.count,
                                     {scaled, target.rescales, target.out}, groups * kGroupSize, ahead);
    }
  }
}

/// For 1 to kNarrowRows rows. The weights past the tile's last key, up to a whole vector, must be 0.
template <FormatSet Set>
void mix_tile(const TileRows& tile, int rows, const MixTarget& target, Prefetcher& prefetcher) {
  Tails tails;
  with_narrow_shape<Set>(tile, rows, tails, [&](auto format, auto count) {
    constexpr Format kFormat = decltype(format)::value;
    if constexpr (group_bytes(kFormat) != 0) {
      mix_grouped_rows<kFormat, decltype(count)::value>(tile, target, prefetcher);
    } else {
      mix_plain_rows<kFormat, decltype(count)::value>(tile, tails, target, prefetcher);
    }
  });
}
