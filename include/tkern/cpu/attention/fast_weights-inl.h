// The weights of the narrow kernel as bytes, for Precision::fast. The scales of V's groups go into them
// before they are rounded.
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

template <class V>
HWY_INLINE void load_block(const float* from, V (&to)[4]) {
  HWY_UNROLL(4)
  for (int64_t b = 0; b < 4; ++b) to[b] = hn::LoadU(hn::DFromV<V>(), from + b * kGroupLanes);
}

template <Format F>
HWY_INLINE void gather_fast_headers(const Byte* const* rows, int64_t keys, int64_t first_group,
                                    int64_t groups, FastHeaders& to, PrefetchPass& ahead) {
  const KeyFloats d;
  KeyVec signs = hn::Zero(d);
  for (int64_t j = 0; j < keys; j += kKeyLanes) {
    if (j % kBlockKeys == 0) ahead.burst();
    const Byte* some[kKeyLanes];
    HWY_UNROLL(16)
    for (int k = 0; k < kKeyLanes; ++k) some[k] = rows[j + k];
    KeyVec magnitude = hn::Zero(d);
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
      !hn::AllFalse(KeyInts(), hn::Lt(hn::BitCast(KeyInts(), signs), hn::Zero(KeyInts())));
}

/// A row's unit depends only on the keys that it sees, since the others have a weight of 0. It is NaN if a
/// scale is. Nibbles are too small to overflow a short sum.
template <Format F>
HWY_INLINE void choose_unit(const float* magnitudes, int64_t keys, const float* weights, FastWeights& to) {
  constexpr float kSteps = Codec<F>::kSigned ? kWeightSteps : 127.0F;
  const KeyFloats d;
  KeyVec span = hn::Set(d, kLeastSpan);
  for (int64_t j = 0; j < keys; j += kBlockKeys) {
    if constexpr (Codec<F>::kSigned && kShortSums) {  // a run is the quads of a 128-bit block
      KeyVec w[4], m[4];
      load_block(weights + j, w);
      load_block(magnitudes + j, m);
      const KeyVec low = hn::MulAdd(w[0], m[0], hn::Mul(w[1], m[1]));
      const KeyVec high = hn::MulAdd(w[2], m[2], hn::Mul(w[3], m[3]));
      const KeyVec pairs = hn::Add(hn::InterleaveLower(d, low, high), hn::InterleaveUpper(d, low, high));
      span = max_or_nan(span, hn::Add(pairs, hn::Shuffle1032(pairs)));
    } else {
      HWY_UNROLL(4)
      for (int64_t k = j; k < j + kBlockKeys; k += kKeyLanes)
        span = max_or_nan(span, hn::Mul(hn::LoadU(d, weights + k), hn::LoadU(d, magnitudes + k)));
    }
  }
  span = max_or_nan_of_lanes(span);
  to.unit = hn::GetLane(span) * (1.0F / kSteps);
  const KeyVec inverse = hn::Div(hn::Set(d, kSteps), span);
  HWY_UNROLL(4)
  for (int64_t j = 0; j < keys; j += kKeyLanes)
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
