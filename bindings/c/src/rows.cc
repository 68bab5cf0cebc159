#include "call.h"

namespace tkern::c {

Status translate(const tkern_layer_norm_options& given, LayerNormOptions& options) {
  options = {given.eps, given.weight_offset};
  return {};
}

Status translate(const tkern_gate_options& given, GateOptions& options) {
  options = {static_cast<Activation>(given.activation), given.alpha, given.limit, given.interleaved != 0};
  return {};
}

Status translate(const tkern_softmax_options& given, SoftmaxOptions& options) {
  options = {given.scale, from(given.mask), given.causal != 0};
  return {};
}

Status translate(const tkern_rope_config& given, RopeConfig& config) {
  config.scaling = static_cast<RopeScaling>(given.scaling);
  config.truncate = given.truncate != 0;
  config.theta = given.theta;
  config.factor = given.factor;
  config.max_positions = given.max_positions;
  config.original_max_positions = given.original_max_positions;
  config.length = given.length;
  config.low_freq_factor = given.low_freq_factor;
  config.high_freq_factor = given.high_freq_factor;
  config.beta_fast = given.beta_fast;
  config.beta_slow = given.beta_slow;
  config.attention_factor = given.attention_factor;
  config.mscale = given.mscale;
  config.mscale_all_dim = given.mscale_all_dim;
  config.short_factors = from(given.short_factors);
  config.long_factors = from(given.long_factors);
  if (given.partial_rotary_factor != 0.0) config.partial_rotary_factor = given.partial_rotary_factor;
  config.alpha = given.alpha;
  config.short_mscale = given.short_mscale;
  config.long_mscale = given.long_mscale;
  return {};
}

Status translate(const tkern_linear_options& given, LinearOptions& options) {
  options.bias = from(given.bias);
  return {};
}

}  // namespace tkern::c

using namespace tkern;
using namespace tkern::c;

void tkern_norm_options_init(tkern_norm_options* options, size_t size) {
  const NormOptions defaults;
  init(options, size, {0, defaults.eps, defaults.weight_offset});
}

tkern_status tkern_rms_norm(tkern_view x, tkern_view weight, tkern_view y, const tkern_norm_options* options,
                            const tkern_executor* executor) {
  return call<NormOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::rms_norm(backend, from(x), from(weight), from(y), settings);
  });
}

tkern_status tkern_add_rms_norm(tkern_view x, tkern_view update, tkern_view weight, tkern_view sum,
                                tkern_view y, const tkern_norm_options* options,
                                const tkern_executor* executor) {
  return call<NormOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::add_rms_norm(backend, from(x), from(update), from(weight), from(sum), from(y), settings);
  });
}

tkern_status tkern_gated_rms_norm(tkern_view x, tkern_view gate, tkern_view weight, tkern_view y,
                                  const tkern_norm_options* options, const tkern_executor* executor) {
  return call<NormOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::gated_rms_norm(backend, from(x), from(gate), from(weight), from(y), settings);
  });
}

tkern_status tkern_add(tkern_view x, tkern_view update, tkern_view sum, const tkern_executor* executor) {
  return call(executor,
              [&](const auto& backend) { return seam::add(backend, from(x), from(update), from(sum)); });
}

void tkern_layer_norm_options_init(tkern_layer_norm_options* options, size_t size) {
  const LayerNormOptions defaults;
  init(options, size, {0, defaults.eps, defaults.weight_offset});
}

tkern_status tkern_layer_norm(tkern_view x, tkern_view weight, tkern_view bias, tkern_view y,
                              const tkern_layer_norm_options* options, const tkern_executor* executor) {
  return call<LayerNormOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::layer_norm(backend, from(x), from(weight), from(bias), from(y), settings);
  });
}

tkern_status tkern_add_layer_norm(tkern_view x, tkern_view update, tkern_view weight, tkern_view bias,
                                  tkern_view sum, tkern_view y, const tkern_layer_norm_options* options,
                                  const tkern_executor* executor) {
  return call<LayerNormOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::add_layer_norm(backend, from(x), from(update), from(weight), from(bias), from(sum), from(y),
                                settings);
  });
}

tkern_status tkern_activate(tkern_view x, tkern_view y, int32_t activation, const tkern_executor* executor) {
  return call(executor, [&](const auto& backend) {
    return seam::activate(backend, from(x), from(y), static_cast<Activation>(activation));
  });
}

void tkern_gate_options_init(tkern_gate_options* options, size_t size) {
  const GateOptions defaults;
  init(options, size, {0, TKERN_SILU, defaults.alpha, defaults.limit, 0});
}

tkern_status tkern_gated_activation(tkern_view gate, tkern_view up, tkern_view y,
                                    const tkern_gate_options* options, const tkern_executor* executor) {
  return call<GateOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    if (up.rank == 0) return seam::gated_activation(backend, from(gate), from(y), settings);
    return seam::gated_activation(backend, from(gate), from(up), from(y), settings);
  });
}

tkern_status tkern_swiglu(tkern_view gate, tkern_view up, tkern_view y, const tkern_executor* executor) {
  return tkern_gated_activation(gate, up, y, nullptr, executor);
}

void tkern_softmax_options_init(tkern_softmax_options* options, size_t size) {
  init(options, size, {0, SoftmaxOptions{}.scale, 0, {}});
}

tkern_status tkern_softmax(tkern_view scores, tkern_view y, const tkern_softmax_options* options,
                           const tkern_executor* executor) {
  return call<SoftmaxOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::softmax(backend, from(scores), from(y), settings);
  });
}

void tkern_rope_config_init(tkern_rope_config* config, size_t size) {
  const RopeConfig defaults;
  tkern_rope_config result{};
  result.truncate = defaults.truncate ? 1 : 0;
  result.theta = defaults.theta;
  result.low_freq_factor = defaults.low_freq_factor;
  result.high_freq_factor = defaults.high_freq_factor;
  result.beta_fast = defaults.beta_fast;
  result.beta_slow = defaults.beta_slow;
  init(config, size, result);
}

tkern_status tkern_rope_frequencies(const tkern_rope_config* config, int64_t rotary_dim, double* frequencies,
                                    double* magnitude) {
  return call<RopeConfig>(config, nullptr, [&](const auto& settings, const auto& /*backend*/) -> Status {
    TKERN_REQUIRE(frequencies != nullptr, "frequencies: is null");
    TKERN_REQUIRE(magnitude != nullptr, "magnitude: is null");
    RopeFrequencies result;
    TKERN_TRY(rope_frequencies(settings, rotary_dim, result));
    std::copy_n(result.values, result.pairs, frequencies);
    *magnitude = result.magnitude;
    return {};
  });
}

tkern_status tkern_rope_table(const tkern_rope_config* config, tkern_view positions, tkern_view cos,
                              tkern_view sin, const tkern_executor* executor) {
  return call<RopeConfig>(config, executor, [&](const auto& settings, const auto& backend) {
    return seam::rope_table(backend, settings, from(positions), from(cos), from(sin));
  });
}

tkern_status tkern_rope_table_from_frequencies(const double* frequencies, int64_t pairs, double magnitude,
                                               tkern_view positions, tkern_view cos, tkern_view sin,
                                               const tkern_executor* executor) {
  return call(executor, [&](const auto& backend) {
    TKERN_REQUIRE(pairs >= 0 && pairs <= kMaxRopePairs, "pairs: must be 0 to %lld, not %lld",
                  detail::lld(kMaxRopePairs), detail::lld(pairs));
    TKERN_REQUIRE(frequencies != nullptr || pairs == 0, "frequencies: is null");
    RopeFrequencies given{pairs, magnitude, {}};
    std::copy_n(frequencies, pairs, given.values);
    return seam::rope_table(backend, given, from(positions), from(cos), from(sin));
  });
}

void tkern_rope_options_init(tkern_rope_options* options, size_t size) { init(options, size, {}); }

tkern_status tkern_rope(tkern_view x, tkern_view cos, tkern_view sin, tkern_view positions, tkern_view y,
                        const tkern_rope_options* options, const tkern_executor* executor) {
  return call<RopeOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::rope(backend, from(x), from(cos), from(sin), from(positions), from(y), settings);
  });
}

tkern_status tkern_rope_qk(tkern_view q, tkern_view k, tkern_view cos, tkern_view sin, tkern_view positions,
                           tkern_view q_out, tkern_view k_out, const tkern_rope_options* options,
                           const tkern_executor* executor) {
  return call<RopeOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::rope_qk(backend, from(q), from(k), from(cos), from(sin), from(positions), from(q_out),
                         from(k_out), settings);
  });
}

tkern_status tkern_hadamard(tkern_view x, tkern_view y, const tkern_executor* executor) {
  return call(executor, [&](const auto& backend) { return seam::hadamard(backend, from(x), from(y)); });
}

void tkern_linear_options_init(tkern_linear_options* options, size_t size) { init(options, size, {}); }

tkern_status tkern_linear(tkern_view x, tkern_view weight, tkern_view y, const tkern_linear_options* options,
                          const tkern_executor* executor) {
  return call<LinearOptions>(options, executor, [&](const auto& settings, const auto& backend) {
    return seam::linear(backend, from(x), from(weight), from(y), settings);
  });
}
