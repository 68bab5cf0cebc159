// From a model's RoPE settings to the frequency of each pair. Plain C++, in double.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>

#include "tkern/core/float_environment.h"
#include "tkern/core/status.h"
#include "tkern/core/view.h"
#include "tkern/spec/finite.h"
#include "tkern/spec/tensor.h"

namespace tkern {

/// The numbers are permanent.
enum class RopeScaling : int32_t {
  none = 0,
  linear = 1,
  dynamic = 2,
  llama3 = 3,
  yarn = 4,
  longrope = 5,
  proportional = 6
};

/// The fields of a Hugging Face rope_parameters dict, and the two lengths at the top level of its config.
/// Each scaling reads only its own.
struct RopeConfig {
  double theta = 10000.0;
  RopeScaling scaling = RopeScaling::none;
  /// For yarn and longrope, 0 stands for max_positions / original_max_positions; for proportional, 1.
  double factor = 0.0;
  int64_t max_positions = 0;  ///< dynamic: the model's max_position_embeddings.
  /// llama3, yarn, longrope: the context before it was extended. Where a config has
  /// original_max_position_embeddings at its top level, as Phi-3's does, that one counts.
  int64_t original_max_positions = 0;
  int64_t length = 0;             ///< dynamic, longrope: the sequence length that the table is for.
  double low_freq_factor = 1.0;   ///< llama3
  double high_freq_factor = 4.0;  ///< llama3
  double beta_fast = 32.0;        ///< yarn
  double beta_slow = 1.0;         ///< yarn
  bool truncate = true;           ///< yarn: round the ends of the ramp to whole pairs.
  double attention_factor = 0.0;  ///< yarn, longrope: the magnitude; 0 derives it from the factor.
  double mscale = 0.0;            ///< yarn: if both are set, the magnitude is the ratio of their terms.
  double mscale_all_dim = 0.0;
  ConstAnyView short_factors = {};  ///< longrope: [rotary_dim / 2] in a float format, in host memory.
  ConstAnyView long_factors = {};
  /// proportional: the share of the pairs that turn. rotary_dim is then the whole head.
  double partial_rotary_factor = 1.0;
  /// dynamic: if set, theta is multiplied by alpha^(dim / (dim - 2)) at every length, and `factor` is unused.
  double alpha = 0.0;
  /// Any scaling but none: if set, the magnitude up to original_max_positions, and past it.
  double short_mscale = 0.0;
  double long_mscale = 0.0;
};

inline constexpr int64_t kMaxRopePairs = 512;

/// Pair i turns by position * values[i] radians. rope_frequencies fills it in, or the caller does.
struct RopeFrequencies {
  int64_t pairs = 0;
  double magnitude = 1.0;  ///< Multiplies cos and sin.
  double values[kMaxRopePairs] = {};
};

namespace detail {

inline constexpr double kTwoPi = 6.283185307179586;

TKERN_FN void set_plain_frequencies(double theta, RopeFrequencies& result) {
  for (int64_t i = 0; i < result.pairs; ++i) {
    result.values[i] = ::pow(theta, -static_cast<double>(i) / static_cast<double>(result.pairs));
  }
}

/// Between a frequency divided by `factor` (kept <= 0) and the frequency itself (kept >= 1).
TKERN_FN double blend_frequency(double frequency, double factor, double kept) {
  kept = clamp_to(kept, 0.0, 1.0);
  return kept * frequency + (1.0 - kept) * frequency / factor;
}

/// NTK scaling: the slowest pair turns `growth` times slower, and the fastest as before.
TKERN_FN void raise_theta(double theta, double growth, RopeFrequencies& result) {
  const auto pairs = static_cast<double>(result.pairs);
  if (result.pairs > 1) set_plain_frequencies(theta * ::pow(growth, pairs / (pairs - 1.0)), result);
}

TKERN_FN Status scale_proportional(const RopeConfig& config, RopeFrequencies& result) {
  const double share = config.partial_rotary_factor;
  TKERN_REQUIRE(is_finite(share) && share >= 0.0 && share <= 1.0,
                "partial_rotary_factor: must be 0 to 1, not %g", share);
  const double factor = config.factor == 0.0 ? 1.0 : config.factor;
  TKERN_TRY(check_positive("factor", factor));
  const auto turning = static_cast<int64_t>(share * static_cast<double>(result.pairs));
  for (int64_t i = 0; i < result.pairs; ++i) result.values[i] = i < turning ? result.values[i] / factor : 0.0;
  return {};
}

TKERN_FN Status scale_dynamic(const RopeConfig& config, RopeFrequencies& result) {
  const auto limit = static_cast<double>(config.max_positions);
  TKERN_TRY(check_positive("max_positions", limit));
  if (config.length <= config.max_positions) return {};
  const double growth = config.factor * static_cast<double>(config.length) / limit - (config.factor - 1.0);
  raise_theta(config.theta, growth, result);
  return {};
}

TKERN_FN Status scale_llama3(const RopeConfig& config, RopeFrequencies& result) {
  const double low = config.low_freq_factor;
  const double high = config.high_freq_factor;
  TKERN_TRY(check_positive("low_freq_factor", low));
  TKERN_REQUIRE(is_finite(high) && high >= low, "high_freq_factor: must be at least low_freq_factor, not %g",
                high);
  for (int64_t i = 0; i < result.pairs; ++i) {
    const double turns = static_cast<double>(config.original_max_positions) * result.values[i] / kTwoPi;
    const double step = turns < low ? 0.0 : 1.0;  // Llama 4 has no ramp
    result.values[i] =
        blend_frequency(result.values[i], config.factor, high > low ? (turns - low) / (high - low) : step);
  }
  return {};
}

TKERN_FN Status scale_yarn(const RopeConfig& config, RopeFrequencies& result) {
  TKERN_TRY(check_positive("beta_fast", config.beta_fast));
  TKERN_TRY(check_positive("beta_slow", config.beta_slow));
  TKERN_REQUIRE(config.theta > 1.0, "theta: yarn needs more than 1, not %g", config.theta);
  const auto pairs = static_cast<double>(result.pairs);
  const auto pair_that_turns = [&](double turns) {
    return pairs * ::log(static_cast<double>(config.original_max_positions) / (kTwoPi * turns)) /
           ::log(config.theta);
  };
  const double fast = pair_that_turns(config.beta_fast);
  const double slow = pair_that_turns(config.beta_slow);
  const double low = max_of(config.truncate ? ::floor(fast) : fast, 0.0);
  const double high = min_of(config.truncate ? ::ceil(slow) : slow, 2.0 * pairs - 1.0);
  const double ramp = high == low ? 1e-3 : high - low;
  for (int64_t i = 0; i < result.pairs; ++i) {
    result.values[i] =
        blend_frequency(result.values[i], config.factor, 1.0 - (static_cast<double>(i) - low) / ramp);
  }
  const double slope = 0.1 * ::log(max_of(config.factor, 1.0));
  const bool ratio = config.mscale != 0.0 && config.mscale_all_dim != 0.0;
  result.magnitude =
      ratio ? (slope * config.mscale + 1.0) / (slope * config.mscale_all_dim + 1.0) : slope + 1.0;
  return {};
}

TKERN_FN Status scale_longrope(const RopeConfig& config, RopeFrequencies& result) {
  for (const bool is_long : {false, true}) {
    const char* name = is_long ? "long_factors" : "short_factors";
    Tensor factors;
    TKERN_TRY(make_tensor(name, is_long ? config.long_factors : config.short_factors, 1, 1, kFloatFormats,
                          factors));
    TKERN_TRY(check_shape(name, factors, {result.pairs}));
    for (int64_t i = 0; i < result.pairs; ++i) {
      const auto factor = static_cast<double>(float_at(factors, i));
      TKERN_TRY(check_positive(name, factor));
      if (is_long == (config.length > config.original_max_positions)) result.values[i] /= factor;
    }
  }
  if (config.factor > 1.0) {
    result.magnitude =
        ::sqrt(1.0 + ::log(config.factor) / ::log(static_cast<double>(config.original_max_positions)));
  }
  return {};
}

TKERN_FN Status apply_scaling(RopeConfig config, RopeFrequencies& result) {
  const RopeScaling scaling = config.scaling;
  TKERN_REQUIRE(scaling >= RopeScaling::none && scaling <= RopeScaling::proportional,
                "scaling: %d is none of the RopeScaling values", static_cast<int>(scaling));
  if (scaling == RopeScaling::none) return {};
  if (scaling == RopeScaling::proportional) return scale_proportional(config, result);
  if (scaling == RopeScaling::dynamic && config.alpha != 0.0) {
    raise_theta(config.theta, config.alpha, result);
    return check_positive("alpha", config.alpha);
  }
  const bool has_magnitude = scaling == RopeScaling::yarn || scaling == RopeScaling::longrope;
  const auto original = static_cast<double>(config.original_max_positions);
  if (has_magnitude || scaling == RopeScaling::llama3) {
    TKERN_TRY(check_positive("original_max_positions", original));
  }
  if (has_magnitude && config.factor == 0.0) {
    TKERN_REQUIRE(config.max_positions > 0, "factor: is not set, and neither is max_positions");
    config.factor = static_cast<double>(config.max_positions) / original;
  }
  TKERN_TRY(check_positive("factor", config.factor));
  if (scaling == RopeScaling::dynamic) return scale_dynamic(config, result);
  if (scaling == RopeScaling::llama3) return scale_llama3(config, result);
  if (scaling == RopeScaling::linear) {
    for (int64_t i = 0; i < result.pairs; ++i) result.values[i] /= config.factor;
    return {};
  }
  TKERN_TRY(scaling == RopeScaling::yarn ? scale_yarn(config, result) : scale_longrope(config, result));
  if (config.attention_factor == 0.0) return {};
  result.magnitude = config.attention_factor;
  return check_positive("attention_factor", config.attention_factor);
}

TKERN_FN Status apply_length_mscales(const RopeConfig& config, RopeFrequencies& result) {
  if (config.scaling == RopeScaling::none || (config.short_mscale == 0.0 && config.long_mscale == 0.0))
    return {};
  TKERN_TRY(check_positive("short_mscale", config.short_mscale));
  TKERN_TRY(check_positive("long_mscale", config.long_mscale));
  result.magnitude = config.length > config.original_max_positions ? config.long_mscale : config.short_mscale;
  return check_positive("original_max_positions", static_cast<double>(config.original_max_positions));
}

TKERN_FN Status check_frequencies(const RopeFrequencies& frequencies) {
  TKERN_REQUIRE(frequencies.pairs >= 0 && frequencies.pairs <= kMaxRopePairs,
                "frequencies: must have 0 to %lld pairs, not %lld", lld(kMaxRopePairs),
                lld(frequencies.pairs));
  TKERN_REQUIRE(is_finite(frequencies.magnitude), "frequencies: the magnitude is not finite");
  for (int64_t i = 0; i < frequencies.pairs; ++i) {
    TKERN_REQUIRE(is_finite(frequencies.values[i]), "frequencies: value %lld is not finite", lld(i));
  }
  return {};
}

}  // namespace detail

/// The frequencies and magnitude that `config` gives to the first `rotary_dim` channels of a head.
TKERN_FN Status rope_frequencies(const RopeConfig& config, int64_t rotary_dim, RopeFrequencies& frequencies) {
  TKERN_REQUIRE(rotary_dim >= 0 && rotary_dim <= 2 * kMaxRopePairs && rotary_dim % 2 == 0,
                "rotary_dim: must be even and 0 to %lld, not %lld", detail::lld(2 * kMaxRopePairs),
                detail::lld(rotary_dim));
  TKERN_TRY(detail::check_positive("theta", config.theta));
  return detail::in_standard_environment([&]() -> Status {
    RopeFrequencies result;
    result.pairs = rotary_dim / 2;
    detail::set_plain_frequencies(config.theta, result);
    TKERN_TRY(detail::apply_scaling(config, result));
    TKERN_TRY(detail::apply_length_mscales(config, result));
    TKERN_TRY(detail::check_frequencies(result));
    frequencies = result;
    return {};
  });
}

}  // namespace tkern
