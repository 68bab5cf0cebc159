// The narrow kernel's second product for Precision::fast: bytes of weights against the codes of V, with four
// keys of one channel in each lane. The groups' scales go into the weights before those are rounded.
//
// A block is four vectors of weights. Lane l of each makes quad l, so a quad's keys are kGroupLanes apart.

inline constexpr int64_t kBlockKeys = int64_t{4} * kGroupLanes;
static_assert(kFastKeyBlock % kBlockKeys == 0 && kTileKeys % kFastKeyBlock == 0);

/// Weights are the unsigned operand where the codes are signed, and so must not be negative.
template <Format F>
inline constexpr bool kUnsignedWeights = Codec<F>::kSigned&& kFirstIsUnsigned;

/// The scales and biases of the groups that share their weights' units.
inline constexpr int64_t kUnitGroups = 4;
struct FastHeaders {
  HWY_ALIGN float scales[kUnitGroups][kTileKeys];
  HWY_ALIGN float biases[kUnitGroups][kTileKeys];
  HWY_ALIGN float magnitudes[kTileKeys];  ///< Of each key's largest scale.
  bool has_negative_scale;
};

/// One row's weights.
struct FastWeights {
  HWY_ALIGN float in_units[kTileKeys];
  HWY_ALIGN int32_t quads[kTileKeys / 4];    ///< Those times one group's scales, rounded.
  HWY_ALIGN int32_t negated[kTileKeys / 4];  ///< With kUnsignedWeights, those for negative scales.
  float unit, bias_sum;
};

HWY_INLINE void load_block(const float* from, GroupVec (&to)[4]) {
  HWY_UNROLL(4)
  for (int64_t b = 0; b < 4; ++b) to[b] = hn::LoadU(GroupFloats(), from + b * kGroupLanes);
}

template <Format F>
HWY_INLINE void gather_fast_headers(const Byte* const* rows, int64_t keys, int64_t first_group,
                                    int64_t groups, FastHeaders& to, PrefetchPass& ahead) {
  const GroupFloats d;
  GroupVec signs = hn::Zero(d);
  for (int64_t j = 0; j < keys; j += kGroupLanes) {
    if (j % kBlockKeys == 0) ahead.burst();
    const Byte* some[kGroupLanes];
    HWY_UNROLL(8)
    for (int k = 0; k < kGroupLanes; ++k) some[k] = rows[j + k];
    GroupVec magnitude = hn::Zero(d);
    for (int64_t g = 0; g < groups; ++g) {
      const int64_t offset = (first_group + g) * group_bytes(F);
      const auto [scale, bias] = load_headers(some, offset);
      hn::StoreU(scale, d, to.scales[g] + j);
      if constexpr (is_affine(F)) hn::StoreU(bias, d, to.biases[g] + j);
      magnitude = max_or_nan(magnitude, hn::Abs(scale));
      signs = hn::Or(signs, scale);
    }
    hn::StoreU(magnitude, d, to.magnitudes + j);
  }
  to.has_negative_scale =
      !hn::AllFalse(GroupInts(), hn::Lt(hn::BitCast(GroupInts(), signs), hn::Zero(GroupInts())));
}

/// A row's unit depends only on the keys that it sees, since the others have a weight of 0. It is NaN if a
/// scale is. Nibbles are too small to overflow a short sum.
template <Format F>
HWY_INLINE void choose_unit(const float* magnitudes, int64_t keys, const float* weights, FastWeights& to) {
  constexpr float kSteps = Codec<F>::kSigned ? kWeightSteps : 127.0F;
  const GroupFloats d;
  GroupVec span = hn::Set(d, kLeastSpan);
  for (int64_t j = 0; j < keys; j += kBlockKeys) {
    GroupVec w[4], m[4];
    load_block(weights + j, w);
    load_block(magnitudes + j, m);
    if constexpr (Codec<F>::kSigned && kShortSums) {  // a run is the quads of a 128-bit block
      const GroupVec low = hn::MulAdd(w[0], m[0], hn::Mul(w[1], m[1]));
      const GroupVec high = hn::MulAdd(w[2], m[2], hn::Mul(w[3], m[3]));
      const GroupVec pairs = hn::Add(hn::InterleaveLower(d, low, high), hn::InterleaveUpper(d, low, high));
      span = max_or_nan(span, hn::Add(pairs, hn::Shuffle1032(pairs)));
    } else {
      HWY_UNROLL(4)
      for (int b = 0; b < 4; ++b) span = max_or_nan(span, hn::Mul(w[b], m[b]));
    }
  }
  span = max_or_nan_of_lanes(span);
  to.unit = hn::GetLane(span) * (1.0F / kSteps);
  const GroupVec inverse = hn::Div(hn::Set(d, kSteps), span);
  HWY_UNROLL(4)
  for (int64_t j = 0; j < keys; j += kGroupLanes)
    hn::StoreU(hn::Mul(hn::LoadU(d, weights + j), inverse), d, to.in_units + j);
}

/// Nibbles count from their middle code, so that the rounding of a weight meets small numbers of either sign.
template <Format F>
HWY_INLINE void round_weights(const float* scales, const float* biases, int64_t keys, FastWeights& to,
                              int32_t* rounded) {
  const GroupFloats d;
  const GroupInts ints;
  const GroupVec middle = hn::Set(d, 8.0F);
  QuadSums<GroupInts> total{hn::Zero(ints), hn::Zero(ints)};
  GroupVec middles = hn::Zero(d);
  for (int64_t j = 0, quad = 0; j < keys; j += kBlockKeys, quad += kGroupLanes) {
    GroupVec w[4], s[4];
    load_block(to.in_units + j, w);
    load_block(scales + j, s);
    const GroupQuads quads = round_to_quads<!kUnsignedWeights<F>>(w, s);
    hn::StoreU(quads, ints, rounded + quad);
    if constexpr (!Codec<F>::kSigned) total.add_alone(hn::Set(ints, 0x08080808), quads);
    HWY_UNROLL(4)
    for (int64_t b = 0; b < (is_affine(F) ? 4 : 0); ++b) {
      const GroupVec value = hn::MulAdd(s[b], middle, hn::LoadU(d, biases + j + b * kGroupLanes));
      middles = hn::MulAdd(hn::Mul(w[b], hn::Set(d, to.unit)), value, middles);
    }
  }
  if constexpr (!Codec<F>::kSigned)
    to.bias_sum =
        hn::ReduceSum(d, hn::NegMulAdd(hn::ConvertTo(d, total.total), hn::Set(d, to.unit), middles));
}

/// No encoder gives signed codes a negative scale, so such keys may take their time.
template <Format F>
HWY_NOINLINE void round_by_sign(const float* scales, int64_t keys, FastWeights* rows, int64_t count) {
  const GroupFloats d;
  HWY_ALIGN float part[kTileKeys];
  for (const bool negated : {false, true}) {
    for (int64_t j = 0; j < keys; j += kGroupLanes) {
      const GroupVec scale = hn::LoadU(d, scales + j);
      hn::Store(hn::ZeroIfNegative(negated ? hn::Neg(scale) : scale), d, part + j);
    }
    for (int64_t r = 0; r < count; ++r)
      round_weights<F>(part, part, keys, rows[r], negated ? rows[r].negated : rows[r].quads);
  }
}

/// One group of a tile of V as [quad][channel]. A vector's first 128 bits have four channels in a row, and
/// any second those 16 further.
struct ValueQuads {
  HWY_ALIGN int32_t codes[kTileKeys / 4][kGroupSize];
};

/// Interleaves the codes at `offset` of the four keys of one quad.
template <Format F>
HWY_INLINE void store_value_quads(const Byte* const* rows, int64_t offset, int32_t* to) {
  const hn::Repartition<uint8_t, GroupInts> d;
  const hn::Repartition<int16_t, GroupInts> shorts;
  const hn::RebindToUnsigned<GroupInts> words;
  HWY_ALIGN static constexpr uint32_t kShifts[] = {0, 0, 0, 0, 4, 4, 4, 4};
  HWY_UNROLL(2)
  for (int64_t half = 0; half < 8 / kGroupLanes; ++half) {
    hn::Vec<decltype(d)> keys[4];
    HWY_UNROLL(4)
    for (int64_t k = 0; k < 4; ++k) {
      const Byte* codes = rows[k * kGroupLanes] + offset;
      if constexpr (Codec<F>::kSigned) {
        keys[k] = in_register(hn::LoadU(d, codes + 16 * half));
      } else {
        const auto both = hn::BitCast(words, hn::LoadDup128(d, codes));
        keys[k] = hn::And(hn::BitCast(d, hn::Shr(both, hn::Load(words, kShifts + 4 * half))), hn::Set(d, 15));
      }
    }
    const auto store_eight = [&](hn::Vec<decltype(d)> front, hn::Vec<decltype(d)> back) TKERN_VECTOR_LAMBDA {
      const auto a = hn::BitCast(shorts, front), b = hn::BitCast(shorts, back);
      hn::Store(hn::BitCast(GroupInts(), hn::InterleaveLower(shorts, a, b)), GroupInts(), to);
      hn::Store(hn::BitCast(GroupInts(), hn::InterleaveUpper(shorts, a, b)), GroupInts(), to + kGroupLanes);
      to += int64_t{2} * kGroupLanes;
    };
    store_eight(hn::InterleaveLower(d, keys[0], keys[1]), hn::InterleaveLower(d, keys[2], keys[3]));
    store_eight(hn::InterleaveUpper(d, keys[0], keys[1]), hn::InterleaveUpper(d, keys[2], keys[3]));
  }
}

inline constexpr int kValueVectors = kGroupSize / kGroupLanes;

template <Format F>
HWY_INLINE void add_value_products(const ValueQuads& values, int64_t quads, const int32_t* weights,
                                   QuadSums<GroupInts> (&sums)[kValueVectors]) {
  constexpr int kRun = Codec<F>::kSigned ? kQuadRun : kGroupLanes;
  const GroupInts ints;
  const int32_t* codes = values.codes[0];
  const int32_t* const end = weights + quads;
  do {
    HWY_UNROLL(8)
    for (int i = 0; i < kRun; ++i, ++weights) {
      const auto four = splat_quad(ints, weights);
      HWY_UNROLL(8)
      for (int v = 0; v < kValueVectors; ++v, codes += kGroupLanes) {
        const auto some = hn::Load(ints, codes);
        sums[v].template add<kRun>(i, Codec<F>::kSigned ? four : some, Codec<F>::kSigned ? some : four);
      }
    }
  } while (weights != end);
}

/// out = out * rescale + weights . values, for one group of one row.
template <Format F, class D>
HWY_INLINE void mix_group(D d, const ValueQuads& values, int64_t quads, const FastWeights& weights,
                          bool by_sign, float rescale, float* out) {
  const hn::RebindToSigned<D> ints;
  QuadSums<hn::RebindToSigned<D>> sums[kValueVectors];
  HWY_UNROLL(8)
  for (auto& sum : sums) sum = {hn::Zero(ints), hn::Zero(ints)};
  if (by_sign) {
    add_value_products<F>(values, quads, weights.negated, sums);
    HWY_UNROLL(8)
    for (auto& sum : sums) sum.total = hn::Neg(sum.total);
  }
  add_value_products<F>(values, quads, weights.quads, sums);
  const float unit = weights.unit, bias = Codec<F>::kSigned ? 0.0F : weights.bias_sum;
  const auto add = [&](auto sum, float* to) TKERN_VECTOR_LAMBDA {
    const auto kept = hn::MulAdd(hn::LoadU(d, to), hn::Set(d, rescale), hn::Set(d, bias));
    hn::StoreU(hn::MulAdd(hn::ConvertTo(d, sum), hn::Set(d, unit), kept), d, to);
  };
  HWY_UNROLL(4)
  for (int64_t v = 0; v < kValueVectors; v += 2) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      add(sums[v].total, out + 4 * v);
      add(sums[v + 1].total, out + 4 * v + 4);
    } else {
      add(hn::ConcatLowerLower(ints, sums[v + 1].total, sums[v].total), out + 4 * v);
      add(hn::ConcatUpperUpper(ints, sums[v + 1].total, sums[v].total), out + 4 * v + 16);
    }
  }
}

template <Format F>
HWY_NOINLINE void mix_fast_rows(const TileRows& tile, int64_t count, const MixTarget& target,
                                Prefetcher& prefetcher) {
  const int64_t groups = ceil_div(tile.dim, kGroupSize), keys = round_up(tile.count, kBlockKeys);
  PrefetchPass ahead(prefetcher, (groups + ceil_div(groups, kUnitGroups)) * (keys / kBlockKeys + count));
  const Byte* const* const key_rows = tile.rows;
  FastHeaders headers;
  FastWeights rows[kNarrowRows];
  ValueQuads values;
  for (int64_t g = 0; g < groups; ++g) {
    if (g % kUnitGroups == 0) {
      gather_fast_headers<F>(key_rows, keys, g, min_of(groups - g, kUnitGroups), headers, ahead);
      for (int64_t r = 0; r < count; ++r) {
        ahead.burst();
        choose_unit<F>(headers.magnitudes, keys, target.weights + r * kTileKeys, rows[r]);
      }
    }
    const int64_t offset = g * group_bytes(F) + Codec<F>::kHeaderBytes;
    for (int64_t j = 0, quad = 0; j < keys; j += kBlockKeys, quad += kGroupLanes) {
      ahead.burst();
      HWY_UNROLL(4)
      for (int64_t l = 0; l < kGroupLanes; ++l)
        store_value_quads<F>(key_rows + j + l, offset, values.codes[quad + l]);
    }
    const float *scales = headers.scales[g % kUnitGroups], *biases = headers.biases[g % kUnitGroups];
    const bool by_sign = kUnsignedWeights<F> && headers.has_negative_scale;
    if constexpr (kUnsignedWeights<F>) {
      if (by_sign) round_by_sign<F>(scales, keys, rows, count);
    }
    for (int64_t r = 0; !by_sign && r < count; ++r)
      round_weights<F>(scales, biases, keys, rows[r], rows[r].quads);
    for (int64_t r = 0; r < count; ++r) {
      ahead.burst();
      mix_group<F>(GroupFloats(), values, keys / 4, rows[r], by_sign, target.rescales[r],
                   target.out + (r * groups + g) * kGroupSize);
    }
  }
}

template <FormatSet Set>
void mix_fast_tile([[maybe_unused]] const TileRows& tile, [[maybe_unused]] int rows,
                   [[maybe_unused]] const MixTarget& target, [[maybe_unused]] Prefetcher& prefetcher) {
  if constexpr (Set != 0) {
    with_format<Set>(tile.format, [&](auto format) {
      mix_fast_rows<decltype(format)::value>(tile, rows, target, prefetcher);
    });
  }
}
