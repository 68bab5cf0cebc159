// The activation functions, on a Vec or a Batch. Each keeps NaN, and its relative accuracy far into the
// negative tail.

/// value * e^z for z below kLowestExponent, where the product may be normal though e^z is not.
HWY_MAYBE_UNUSED HWY_NOINLINE Vec far_tail_or(Vec usual, Vec value, Vec z) {
  const Vec root = exp_nonpositive(hn::Mul(z, splat(0.5F)));
  const Vec finite = hn::IfThenElse(hn::Eq(value, splat(-kInfinity)), splat(-kLargestFloat), value);
  return hn::IfThenElse(hn::Lt(z, splat(kLowestExponent)), hn::Mul(hn::Mul(finite, root), root), usual);
}

/// Replaces `usual` by value * e^z in the rare lanes where z is below kLowestExponent.
template <class X>
HWY_INLINE X with_far_tail(const X& usual, const X& value, const X& z) {
  const auto is_far = [](Vec x) TKERN_VECTOR_LAMBDA {
    return hn::VecFromMask(Floats(), hn::Lt(x, splat(kLowestExponent)));
  };
  const Vec any = folded([](Vec a, Vec b) TKERN_VECTOR_LAMBDA { return hn::Or(a, b); }, lockstep(is_far, z));
  if (HWY_LIKELY(hn::AllFalse(Floats(), hn::MaskFromVec(any)))) return usual;
  return lockstep(far_tail_or, usual, value, z);
}

/// The smaller of the two, and NaN if x is.
template <class X>
HWY_INLINE X at_most(const X& x, Vec limit) {
  const auto one = [](Vec value, Vec most) TKERN_VECTOR_LAMBDA {
    if constexpr (HWY_ARCH_X86) return hn::Min(most, value);  // minps returns its second operand for NaN
    return hn::IfThenElse(hn::Gt(value, most), most, value);
  };
  return lockstep(one, x, limit);
}

template <class X>
HWY_INLINE X magnitude_of(const X& x) {
  return lockstep([](Vec value) TKERN_VECTOR_LAMBDA { return hn::Abs(value); }, x);
}

/// value * sigmoid(z).
template <class X>
HWY_INLINE X times_sigmoid(const X& value, const X& z) {
  const Exponential<X> e = exponential_of<-1>(at_most(z, splat(-kLowestExponent)));
  return with_far_tail(quotient(value, product_plus(e.mantissa, e.power, splat(1.0F))), value, z);
}

template <class X>
HWY_INLINE X silu_of(const X& x) {
  return times_sigmoid(x, x);
}

template <class X>
HWY_INLINE X relu_of(const X& x) {
  return lockstep(
      [](Vec value) TKERN_VECTOR_LAMBDA { return hn::IfThenZeroElse(hn::Lt(value, zeros()), value); }, x);
}

/// (1 + tanh z) / 2 is sigmoid(2z), which does not cancel.
template <class X>
HWY_INLINE X gelu_tanh_of(const X& x) {
  return times_sigmoid(
      x, product(x, product_plus(product(x, x), splat(1.595769122F * 0.044715F), splat(1.595769122F))));
}

/// max(x, 0) - |x| * Q(|x|), where Q is the upper tail of the normal distribution.
template <class X>
HWY_INLINE X gelu_erf_of(const X& x) {
  const X magnitude = at_most(magnitude_of(x), splat(16.0F));
  const X t = quotient(splat(1.0F), product_plus(magnitude, splat(0.3125F), splat(1.0F)));
  // Minimax fit of Q(a) * e^(a^2 / 2) / t for a in [0, 16], relative error 3e-7.
  const X fit = polynomial(t, splat(0.0354561588F), -0.136357512F, 0.141354602F, -0.00548215954F, 0.10593311F,
                           0.109503913F, 0.124931562F, 0.124660431F);
  const X weight = product(product(magnitude, t), fit);
  const X z = product(product(x, splat(-0.5F)), x);
  const Exponential<X> e = exponential_of<1>(z);
  return minus(relu_of(x), with_far_tail(product(product(weight, e.mantissa), e.power), weight, z));
}
