// The activation functions on vectors. Each keeps NaN, and its relative accuracy far into the negative tail.

/// Below this, e^x is no normal f32, though its product with the gate may still be.
inline constexpr float kLowestExponent = -87.0F;

/// Replaces `usual` by value * e^z in the lanes where z is below kLowestExponent.
HWY_INLINE Vec with_far_tail(Vec usual, Vec value, Vec z) {
  const Mask far = hn::Lt(z, splat(kLowestExponent));
  if (HWY_LIKELY(hn::AllFalse(Floats(), far))) return usual;
  const Vec root = exp_nonpositive(hn::Mul(z, splat(0.5F)));
  const Vec finite = hn::IfThenElse(hn::Eq(value, splat(-kInfinity)), splat(-kLargestFloat), value);
  return hn::IfThenElse(far, hn::Mul(hn::Mul(finite, root), root), usual);
}

/// value * sigmoid(z).
HWY_INLINE Vec times_sigmoid(Vec value, Vec z) {
  // exp_nonpositive also holds up to -kLowestExponent, and the lanes past that are replaced.
  return with_far_tail(hn::Div(value, hn::Add(splat(1.0F), exp_nonpositive(hn::Neg(z)))), value, z);
}

HWY_INLINE Vec silu_of(Vec x) { return times_sigmoid(x, x); }

HWY_INLINE Vec relu_of(Vec x) { return hn::IfThenZeroElse(hn::Lt(x, zeros()), x); }

HWY_INLINE Vec at_most(Vec x, Vec limit) { return hn::IfThenElse(hn::Gt(x, limit), limit, x); }

/// (1 + tanh z) / 2 is sigmoid(2z), which does not cancel.
HWY_INLINE Vec gelu_tanh_of(Vec x) {
  const Vec slope = hn::MulAdd(hn::Mul(x, x), splat(1.595769122F * 0.044715F), splat(1.595769122F));
  return times_sigmoid(x, hn::Mul(x, slope));
}

/// max(x, 0) - |x| * Q(|x|), where Q is the upper tail of the normal distribution.
HWY_INLINE Vec gelu_erf_of(Vec x) {
  const Vec magnitude = hn::Min(hn::Abs(x), splat(16.0F));
  const Vec t = hn::Div(splat(1.0F), hn::MulAdd(magnitude, splat(0.3125F), splat(1.0F)));
  // Minimax fit of Q(a) * e^(a^2 / 2) / t for a in [0, 16], relative error 3e-7.
  Vec p = hn::MulAdd(splat(0.0354561588F), t, splat(-0.136357512F));
  p = hn::MulAdd(p, t, splat(0.141354602F));
  p = hn::MulAdd(p, t, splat(-0.00548215954F));
  p = hn::MulAdd(p, t, splat(0.10593311F));
  p = hn::MulAdd(p, t, splat(0.109503913F));
  p = hn::MulAdd(p, t, splat(0.124931562F));
  p = hn::MulAdd(p, t, splat(0.124660431F));
  const Vec weight = hn::Mul(hn::Mul(magnitude, t), p);
  const Vec z = hn::Mul(hn::Mul(x, splat(-0.5F)), x);
  return hn::Sub(relu_of(x), with_far_tail(hn::Mul(weight, exp_nonpositive(z)), weight, z));
}
