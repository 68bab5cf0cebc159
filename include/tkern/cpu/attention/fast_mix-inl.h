// The narrow kernel's second product for Precision::fast: bytes of weights against the codes of V, with four
// keys of one channel in each lane. The groups' scales go into the weights before those are rounded.

#if HWY_TARGET == HWY_AVX2

inline constexpr int kTileVectors = kNarrowTileKeys / kLanes;

/// Products with nibbles add up over a whole tile in 16 bits: 24 x 15 x 91 is under 2^15.
template <Format F>
inline constexpr float kLargestWeight = Codec<F>::kSigned ? 127.0F : 91.0F;

/// The weights times one group's scales, as bytes that are to be multiplied by their row's unit. One operand
/// must be unsigned, so for signed codes these are magnitudes, and the codes take the scales' signs.
template <int Rows>
struct FastWeights {
  HWY_ALIGN int8_t bytes[size_t{Rows}][64];
  HWY_ALIGN int8_t signs[64];
  HWY_ALIGN float in_units[size_t{Rows}][kNarrowTileKeys];  ///< The weights alone, over the unit.
  float units[size_t{Rows}];
  float bias_sums[4];
};

/// A row's unit depends only on the keys that it sees, since the others have a weight of 0. It is NaN if a
/// scale is: as unsigned integers, the bits of a NaN are the largest.
template <Format F, int Rows>
HWY_INLINE void choose_units(GroupHeaders& headers, int64_t groups, int64_t keys, const float* weights,
                             FastWeights<Rows>& to) {
  const int64_t end = round_up(keys, kLanes);
  hn::Vec<Words> largest[size_t{Rows}];
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) largest[r] = hn::BitCast(Words(), splat(0x1p-100F));
  for (int64_t j = 0; j < end; j += kLanes) {
    auto magnitude = hn::Zero(Halves());
    for (int64_t g = 0; g < groups; ++g) {
      magnitude =
          hn::Max(magnitude, hn::And(hn::LoadU(Halves(), headers.scales[g] + j), hn::Set(Halves(), 0x7FFF)));
    }
    const Vec scale = widen<Format::f16>(magnitude);
    HWY_UNROLL(4)
    for (int64_t r = 0; r < Rows; ++r) {
      largest[r] =
          hn::Max(largest[r], hn::BitCast(Words(), hn::Mul(load(weights + r * kTileKeys + j), scale)));
    }
  }
  HWY_UNROLL(4)
  for (int64_t r = 0; r < Rows; ++r) {
    const Vec top = hn::BitCast(Floats(), hn::MaxOfLanes(Words(), largest[r]));
    to.units[r] = hn::GetLane(top) * (1.0F / kLargestWeight<F>);
    const Vec inverse = hn::Div(splat(kLargestWeight<F>), top);
    HWY_UNROLL(6)
    for (int64_t j = 0; j < kNarrowTileKeys; j += kLanes) {
      store(j < end ? hn::Mul(load(weights + r * kTileKeys + j), inverse) : zeros(), to.in_units[r] + j);
    }
  }
  for (int64_t j = end; j < kNarrowTileKeys; j += kLanes) {
    for (int64_t g = 0; g < groups; ++g) {
      hn::StoreU(hn::Zero(Halves()), Halves(), headers.scales[g] + j);
      hn::StoreU(hn::Zero(Halves()), Halves(), headers.biases[g] + j);
    }
  }
}

HWY_INLINE void store_as_bytes(const IntVec (&values)[kTileVectors], int8_t* to) {
  const auto shorts = [&](int v) HWY_ATTR __attribute__((always_inline)) {
    return hn::OrderedDemote2To(Shorts(), values[v], values[v + 1]);
  };
  hn::Store(hn::OrderedDemote2To(SignedCodes(), shorts(0), shorts(2)), SignedCodes(), to);
  hn::Store(hn::OrderedDemote2To(SignedCodes(), shorts(4), shorts(4)), SignedCodes(), to + 32);
}

/// Nibbles count from their middle code, so that the rounding of a weight meets small numbers of either sign.
template <Format F, int Rows>
HWY_INLINE void round_weights(const GroupHeaders& headers, int64_t g, FastWeights<Rows>& to) {
  constexpr float kMiddle = 8.0F;
  Vec scales[kTileVectors];
  IntVec rounded[kTileVectors];
  HWY_UNROLL(6)
  for (int64_t v = 0; v < kTileVectors; ++v) {
    scales[v] = widen<Format::f16>(hn::LoadU(Halves(), headers.scales[g] + v * kLanes));
    rounded[v] = hn::BitCast(Ints(), scales[v]);
    if (Codec<F>::kSigned) scales[v] = hn::Abs(scales[v]);
  }
  if constexpr (Codec<F>::kSigned) store_as_bytes(rounded, to.signs);
  Vec biases[size_t{Rows}];
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    IntVec total = hn::Zero(Ints());
    Vec middles = zeros();
    HWY_UNROLL(6)
    for (int64_t v = 0; v < kTileVectors; ++v) {
      const Vec weight = load(to.in_units[r] + v * kLanes);
      // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
      const Vec rounder = splat(0x1.8p23F);
      rounded[v] =
          hn::Sub(hn::BitCast(Ints(), hn::MulAdd(weight, scales[v], rounder)), hn::BitCast(Ints(), rounder));
      total = hn::Add(total, rounded[v]);
      if constexpr (is_affine(F)) {
        const Vec bias = widen<Format::f16>(hn::LoadU(Halves(), headers.biases[g] + v * kLanes));
        middles = hn::MulAdd(hn::Mul(weight, splat(to.units[r])), hn::MulAdd(scales[v], splat(kMiddle), bias),
                             middles);
      }
    }
    store_as_bytes(rounded, to.bytes[r]);
    biases[r] = hn::MulAdd(hn::ConvertTo(Floats(), total), splat(-kMiddle * to.units[r]), middles);
  }
  if constexpr (!Codec<F>::kSigned) {
    store_four_sums(add_pairs(biases[0], biases[1 % Rows]), add_pairs(biases[2 % Rows], biases[3 % Rows]),
                    to.bias_sums);
  }
}

/// quads[i] holds four keys' codes in each lane, for the channels c + 0..3 and c + 16..19, c = 8 * Half + 4 *
/// i.
template <Format F, int Half>
HWY_INLINE void interleave_keys(const Byte* const* rows, int64_t offset, hn::Vec<Words> (&quads)[2]) {
  const UnsignedCodes d;
  const auto two_keys = [&](int k) HWY_ATTR __attribute__((always_inline)) {
    const Byte *first = rows[k] + offset, *second = rows[k + 1] + offset;
    const auto a = Codec<F>::kSigned ? hn::LoadU(d, first) : hn::LoadDup128(d, first);
    const auto b = Codec<F>::kSigned ? hn::LoadU(d, second) : hn::LoadDup128(d, second);
    return hn::BitCast(Shorts(), Half == 0 ? hn::InterleaveLower(d, a, b) : hn::InterleaveUpper(d, a, b));
  };
  const auto front = two_keys(0), back = two_keys(2);
  quads[0] = hn::BitCast(Words(), hn::InterleaveLower(Shorts(), front, back));
  quads[1] = hn::BitCast(Words(), hn::InterleaveUpper(Shorts(), front, back));
  const auto shifts = hn::ConcatLowerLower(Words(), hn::Set(Words(), 4), hn::Zero(Words()));
  for (int i = 0; !Codec<F>::kSigned && i < 2; ++i)
    quads[i] = hn::And(hn::Shr(quads[i], shifts), hn::Set(Words(), 0x0F0F0F0F));
}

template <Format F, int Rows, int Half>
HWY_INLINE void mix_half_group(const TileRows& tile, int64_t g, const FastWeights<Rows>& weights,
                               const MixTarget& target) {
  constexpr bool kSigned = Codec<F>::kSigned;
  using Sums = std::conditional_t<kSigned, Ints, Shorts>;
  const auto widened = [](hn::Vec<Shorts> pairs) HWY_ATTR __attribute__((always_inline)) {
    return hn::WidenMulPairwiseAdd(Ints(), pairs, hn::Set(Shorts(), 1));
  };
  const auto four = [](const int8_t* bytes) HWY_ATTR __attribute__((always_inline)) {
    return hn::BitCast(SignedCodes(), splat(read_as<float>(bytes)));
  };
  hn::Vec<Sums> sums[size_t{Rows}][2];
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) sums[r][0] = sums[r][1] = hn::Zero(Sums());
  const Byte* const* rows = tile.rows;
  for (int64_t first = 0, keys = tile.count; first < keys; first += 12) {
    HWY_UNROLL(3)
    for (int64_t step = 0; step < 3; ++step) {
      const int64_t j = first + 4 * step;
      hn::Vec<Words> quads[2];
      interleave_keys<F, Half>(rows + j, g * group_bytes(F) + Codec<F>::kHeaderBytes, quads);
      hn::Vec<SignedCodes> codes[] = {hn::BitCast(SignedCodes(), quads[0]),
                                      hn::BitCast(SignedCodes(), quads[1])};
      for (int i = 0; kSigned && i < 2; ++i)
        codes[i] = hn::IfNegativeThenNegOrUndefIfZero(four(weights.signs + j), codes[i]);
      HWY_UNROLL(4)
      for (int r = 0; r < Rows; ++r) {
        const auto bytes = four(weights.bytes[r] + j);
        HWY_UNROLL(2)
        for (int i = 0; i < 2; ++i) {
          if constexpr (kSigned) {
            sums[r][i] =
                in_order(hn::Add(sums[r][i], widened(hn::SatWidenMulPairwiseAdd(
                                                 Shorts(), hn::BitCast(UnsignedCodes(), bytes), codes[i]))));
          } else {
            sums[r][i] =
                in_order(hn::Add(sums[r][i], hn::SatWidenMulPairwiseAdd(
                                                 Shorts(), hn::BitCast(UnsignedCodes(), codes[i]), bytes)));
          }
        }
      }
    }
  }
  const int64_t stride = padded_dim(tile.dim);
  float* const group_out = target.out + g * kGroupSize + int64_t{Half} * kLanes;
  const float* const rescales = target.rescales;
  HWY_UNROLL(4)
  for (int r = 0; r < Rows; ++r) {
    const auto total = [&](int i) HWY_ATTR __attribute__((always_inline)) {
      if constexpr (kSigned) {
        return sums[r][i];
      } else {
        return widened(sums[r][i]);
      }
    };
    const Vec rescale = splat(rescales[r]);
    const IntVec by_channel[] = {hn::ConcatLowerLower(Ints(), total(1), total(0)),
                                 hn::ConcatUpperUpper(Ints(), total(1), total(0))};
    HWY_UNROLL(2)
    for (int64_t v = 0; v < 2; ++v) {
      float* out = group_out + r * stride + 16 * v;
      const Vec kept = hn::MulAdd(load(out), rescale, kSigned ? zeros() : splat(weights.bias_sums[r]));
      store(hn::MulAdd(hn::ConvertTo(Floats(), by_channel[v]), splat(weights.units[r]), kept), out);
    }
  }
}

template <Format F, int Rows>
HWY_NOINLINE void mix_fast_rows(const TileRows& tile, const MixTarget& target, Prefetcher& prefetcher) {
  const int64_t groups = ceil_div(tile.dim, kGroupSize);
  Prefetcher ahead = prefetcher.next_pass_in_bursts(2 * groups);
  GroupHeaders headers;
  FastWeights<Rows> weights;
  for (int64_t g = 0; g < groups; ++g) {
    if (g % kGatherGroups == 0) {
      gather_headers<F>(tile, g, min_of(groups - g, kGatherGroups), headers);
      choose_units<F, Rows>(headers, min_of(groups - g, kGatherGroups), tile.count, target.weights, weights);
    }
    round_weights<F, Rows>(headers, g % kGatherGroups, weights);
    ahead.burst();
    mix_half_group<F, Rows, 0>(tile, g, weights, target);
    ahead.burst();
    mix_half_group<F, Rows, 1>(tile, g, weights, target);
  }
}

#endif

/// As mix_tile, for at most kNarrowTileKeys keys in one of kFastFormats.
template <FormatSet Set>
void mix_fast_tile([[maybe_unused]] const TileRows& tile, [[maybe_unused]] int rows,
                   [[maybe_unused]] const MixTarget& target, [[maybe_unused]] Prefetcher& prefetcher) {
#if HWY_TARGET == HWY_AVX2
  if constexpr ((Set & kFastFormats) != 0) {
    Tails unused;
    with_narrow_shape<Set & kFastFormats>(tile, rows, unused, [&](auto format, auto count) {
      mix_fast_rows<decltype(format)::value, decltype(count)::value>(tile, target, prefetcher);
    });
  }
#endif
}
