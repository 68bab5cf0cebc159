// Options and argument checks of LayerNorm, and how every back end finds a row's mean and deviation.
#pragma once

#include <cmath>

#include "tkern/spec/norm.h"

namespace tkern {

struct LayerNormOptions {
  float eps = 1e-5F;
  /// The gain is weight_offset + weight: 1 for Nemotron. Without a weight it is 1.
  float weight_offset = 0.0F;
};

namespace detail {

struct LayerNormCall {
  NormCall norm;  ///< Never gated.
  Tensor bias;
};

TKERN_FN Status make_layer_norm_call(const NormArguments& arguments, const ConstAnyView& bias,
                                     const LayerNormOptions& options, NormKind kind, LayerNormCall& call) {
  TKERN_TRY(make_norm_call(arguments, {options.eps, options.weight_offset}, call.norm, kind));
  TKERN_TRY(make_channel_values("bias", bias, call.norm.x, call.bias));
  TKERN_TRY(check_output("sum", call.norm.sum, {{"bias", call.bias}}));
  return check_output("y", call.norm.y, {{"bias", call.bias}});
}

/// Takes x to ((x * prescale - shift) - mean) * inverse, which has mean 0 and variance 1.
///
/// One pass sums a row and its squares, and that settles most rows. The variance is a difference of the two,
/// so where the mean is large beside it, the row is summed again around that mean. `shift` and `mean` then
/// hold it to twice the digits of f32. `prescale` is a power of two that keeps the squares in range.
struct Standardizer {
  /// The second shift is the f32 nearest to the mean, and no element lies nearer to it than that.
  static constexpr int kMostShifts = 2;

  float prescale = 1.0F, shift = 0.0F, mean = 0.0F, inverse = 0.0F;
  int shifts = 0;

  [[nodiscard]] TKERN_MEMBER bool is_plain() const { return prescale == 1.0F && shifts == 0; }

  /// Takes the means of x * prescale - shift and of its square. False if they are to be taken again; once
  /// true, it stays so and changes nothing.
  TKERN_MEMBER bool settle(float mean_value, float mean_square, float eps) {
    const float scaled_eps = eps * prescale * prescale;
    if (is_plain() && mean_square + eps == kInfinity) {
      prescale = 0x1p-80F;
      return false;
    }
    const bool vanishes = mean_square < 0x1p-40F && scaled_eps < 0x1p-60F;
    if (vanishes && shifts == 0 && prescale >= 1.0F && prescale < 0x1p120F) {
      prescale *= 0x1p60F;
      return false;
    }
    if (4.0F * mean_value * mean_value > mean_square && shifts < kMostShifts) {
      shift += mean_value, ++shifts;
      return false;
    }
    mean = mean_value;
    // An eps that prescale took to 0 must still keep a constant row from 0 / 0.
    const float floor = eps > 0.0F ? max_of(scaled_eps, 0x1p-126F) : 0.0F;
    inverse = 1.0F / sqrtf(max_of(mean_square - mean * mean, 0.0F) + floor);
    return true;
  }
};

}  // namespace detail
}  // namespace tkern
