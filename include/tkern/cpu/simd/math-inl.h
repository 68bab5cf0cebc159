// Vector math. Highway's Exp turns NaN into 0 and keeps subnormals, so we have our own.

/// Minimax polynomial for 2^f on [-0.5, 0.5], lowest power first. Its relative error is 9e-8.
inline constexpr float kExp2Fit[] = {
    1.0F, 0.6931470037F, 0.2402224243F, 5.550733581e-2F, 9.671512991e-3F, 1.326472731e-3F};

/// e^x for x <= 0, -inf or NaN, within about 2 + |x| / 8 units in the last place. e^0 is exactly 1, NaN stays
/// NaN, and the result is exactly 0 below e^Lowest, where Lowest >= -87.
template <int Lowest = -87>
HWY_INLINE Vec exp_nonpositive(Vec x) {
  const Vec log2e = splat(1.442695041F);
  // Adding 1.5 * 2^23 leaves the nearest integer n in the low bits; with 127 more, they are 2^n's exponent.
  const Vec rounder = splat(0x1.8p23F + 127.0F);
  const Vec shifted = hn::MulAdd(x, log2e, rounder);
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Ints(), shifted)));
  Vec fraction;
  if constexpr (HWY_NATIVE_FMA) {
    fraction = hn::MulAdd(x, log2e, hn::Sub(rounder, shifted));
  } else {  // n * ln 2 in two parts, the first exact
    const Vec n = hn::Sub(shifted, rounder);
    fraction = hn::Mul(hn::MulAdd(n, splat(2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x)), log2e);
  }
  Vec p = hn::MulAdd(splat(kExp2Fit[5]), fraction, splat(kExp2Fit[4]));
  p = hn::MulAdd(p, fraction, splat(kExp2Fit[3]));
  p = hn::MulAdd(p, fraction, splat(kExp2Fit[2]));
  p = hn::MulAdd(p, fraction, splat(kExp2Fit[1]));
  p = hn::MulAdd(p, fraction, splat(kExp2Fit[0]));
  return hn::IfThenZeroElse(hn::Lt(x, splat(static_cast<float>(Lowest))), hn::Mul(p, power));
}

/// tanh x for any x, within 3 units in the last place.
HWY_INLINE Vec tanh_of(Vec x) {
  const Vec magnitude = hn::Abs(x);
  const Vec e = exp_nonpositive(hn::Mul(magnitude, splat(-2.0F)));
  const Vec large = hn::Div(hn::Sub(splat(1.0F), e), hn::Add(splat(1.0F), e));
  // Near 0 that quotient cancels; this minimax fit on [0, 0.625] has relative error 5e-9.
  const Vec square = hn::Mul(x, x);
  Vec p = hn::MulAdd(splat(-5.704946816e-3F), square, splat(2.063905261e-2F));
  p = hn::MulAdd(p, square, splat(-5.373970419e-2F));
  p = hn::MulAdd(p, square, splat(0.1333144158F));
  p = hn::MulAdd(p, square, splat(-0.3333328068F));
  const Vec small = hn::MulAdd(hn::Mul(p, square), x, x);
  return hn::IfThenElse(hn::Lt(magnitude, splat(0.625F)), small, hn::CopySignToAbs(large, x));
}
