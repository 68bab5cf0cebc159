// RoPE's tables, in vectors of double. Highway's Sin and Cos hold only for small angles, so we have our own.

using Doubles = hn::ScalableTag<double>;
using Angles = hn::Vec<Doubles>;

inline constexpr int64_t kAngleLanes = kLanes / 2;
/// Up to here the quarter turns fit in 30 bits, so their products with 23-bit parts of pi / 2 are exact.
inline constexpr double kLargestVectorAngle = 0x1p30;

HWY_INLINE Angles angles_of(double value) { return hn::Set(Doubles(), value); }

/// The Taylor series of sin(r) / r if First is 3, of cos(r) if it is 2: within 2e-10 for |r| <= pi / 4.
template <int First, int Terms = 5>
HWY_INLINE Angles taylor_series(Angles square) {
  if constexpr (Terms == 0) {
    return angles_of(1.0);
  } else {
    const Angles ratio = hn::Mul(square, angles_of(-1.0 / (First * (First - 1))));
    return hn::MulAdd(ratio, taylor_series<First + 2, Terms - 1>(square), angles_of(1.0));
  }
}

HWY_INLINE void cos_and_sin(Angles angle, Angles& cos, Angles& sin) {
  // Adding 1.5 * 2^52 leaves the nearest number of quarter turns in the low bits.
  const Angles shifted = hn::MulAdd(angle, angles_of(4.0 / kTwoPi), angles_of(0x1.8p52));
  const Angles quarters = hn::Sub(shifted, angles_of(0x1.8p52));
  Angles rest = hn::NegMulAdd(quarters, angles_of(0x1.921fb4p0), angle);
  rest = hn::NegMulAdd(quarters, angles_of(0x1.4442dp-24), rest);
  rest = hn::NegMulAdd(quarters, angles_of(0x1.8469898cc517p-48), rest);
  const Angles square = hn::Mul(rest, rest);
  const Angles near_cos = taylor_series<2>(square);
  const Angles near_sin = hn::Mul(rest, taylor_series<3>(square));

  const hn::RebindToUnsigned<Doubles> words;
  const auto turns = hn::BitCast(words, shifted);
  const auto odd = hn::RebindMask(Doubles(), hn::TestBit(turns, hn::Set(words, 1)));
  const Angles half_turn_sign = hn::BitCast(Doubles(), hn::ShiftLeft<63>(hn::ShiftRight<1>(turns)));
  cos = hn::Xor(hn::IfThenElse(odd, hn::Neg(near_sin), near_cos), half_turn_sign);
  sin = hn::Xor(hn::IfThenElse(odd, near_cos, near_sin), half_turn_sign);
}

HWY_INLINE void fill_table_row(const RopeFrequencies& frequencies, double position, bool is_far, float* cos,
                               float* sin) {
  const hn::Rebind<float, Doubles> floats;
  const Angles magnitude = angles_of(frequencies.magnitude);
  int64_t i = 0;
  for (; !is_far && i + kAngleLanes <= frequencies.pairs; i += kAngleLanes) {
    Angles cosines, sines;
    cos_and_sin(hn::Mul(angles_of(position), hn::LoadU(Doubles(), frequencies.values + i)), cosines, sines);
    hn::StoreU(hn::DemoteTo(floats, hn::Mul(cosines, magnitude)), floats, cos + i);
    hn::StoreU(hn::DemoteTo(floats, hn::Mul(sines, magnitude)), floats, sin + i);
  }
  for (; i < frequencies.pairs; ++i) {
    cos[i] = static_cast<float>(frequencies.magnitude * ::cos(position * frequencies.values[i]));
    sin[i] = static_cast<float>(frequencies.magnitude * ::sin(position * frequencies.values[i]));
  }
}

template <FormatSet Tables, FormatSet Unused>
void run_kernel(Target, Formats<Tables, Unused>, const RopeTableCall& call, const Executor& executor) {
  static_assert(contains(Tables, Format::f32), "rope_table writes f32 tables");
  const RopeFrequencies& frequencies = *call.frequencies;
  double fastest = 0.0;
  for (int64_t i = 0; i < frequencies.pairs; ++i) fastest = max_of(fastest, ::fabs(frequencies.values[i]));
  for_each_row(executor, call.cos, kRowGrain / 8, [&](RowIndex at) HWY_ATTR {
    const auto position =
        static_cast<double>(call.positions.present() ? index_at(call.positions, at.i2) : at.i2);
    fill_table_row(frequencies, position, ::fabs(position) * fastest > kLargestVectorAngle,
                   as<float>(row_at(call.cos, at)), as<float>(row_at(call.sin, at)));
  });
}
