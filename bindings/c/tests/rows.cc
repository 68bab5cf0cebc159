#include "twin.h"

namespace tkern::c_test {
namespace {

TEST(CRows, NormsMatchCpp) {
  Array x(3, 33), other(3, 33), weight(33), sum(3, 33), y(3, 33);
  auto options = initialized(tkern_norm_options_init);
  EXPECT_SAME(tkern_rms_norm(x.c, weight.c, y.c, &options, nullptr), rms_norm(x.cpp, weight.cpp, y.cpp), &y);
  options.eps = 0.25F, options.weight_offset = 1.0F;
  const NormOptions same{0.25F, 1.0F};
  EXPECT_SAME(tkern_add_rms_norm(x.c, other.c, weight.c, sum.c, y.c, &options, nullptr),
              add_rms_norm(x.cpp, other.cpp, weight.cpp, sum.cpp, y.cpp, same), &sum, &y);
  EXPECT_SAME(tkern_gated_rms_norm(x.c, other.c, weight.c, y.c, &options, nullptr),
              gated_rms_norm(x.cpp, other.cpp, weight.cpp, y.cpp, same), &y);
  EXPECT_SAME(tkern_add(x.c, other.c, y.c, nullptr), add(x.cpp, other.cpp, y.cpp), &y);
}

TEST(CRows, LayerNormsAndNormsWithoutAWeightMatchCpp) {
  Array x(3, 33), other(3, 33), weight(33), bias(33), sum(3, 33), y(3, 33);
  auto options = initialized(tkern_layer_norm_options_init);
  EXPECT_SAME(tkern_layer_norm(x.c, {}, {}, y.c, &options, nullptr), layer_norm(x.cpp, {}, {}, y.cpp), &y);
  options.eps = 0.25F, options.weight_offset = 1.0F;
  const LayerNormOptions same{0.25F, 1.0F};
  EXPECT_SAME(tkern_layer_norm(x.c, weight.c, bias.c, y.c, &options, nullptr),
              layer_norm(x.cpp, weight.cpp, bias.cpp, y.cpp, same), &y);
  EXPECT_SAME(tkern_add_layer_norm(x.c, other.c, weight.c, bias.c, sum.c, y.c, &options, nullptr),
              add_layer_norm(x.cpp, other.cpp, weight.cpp, bias.cpp, sum.cpp, y.cpp, same), &sum, &y);
  EXPECT_SAME(tkern_rms_norm(x.c, {}, y.c, nullptr, nullptr), rms_norm(x.cpp, {}, y.cpp), &y);
}

TEST(CRows, GatesMatchCpp) {
  Array gate(3, 33), up(3, 33), fused(3, 66), y(3, 33);
  EXPECT_SAME(tkern_swiglu(gate.c, up.c, y.c, nullptr), swiglu(gate.cpp, up.cpp, y.cpp), &y);
  EXPECT_SAME(tkern_swiglu(fused.c, {}, y.c, nullptr), swiglu(fused.cpp, y.cpp), &y);
  EXPECT_SAME(tkern_activate(gate.c, y.c, TKERN_QUICK_GELU, nullptr),
              activate(gate.cpp, y.cpp, Activation::quick_gelu), &y);
  EXPECT_SAME(tkern_activate(gate.c, y.c, TKERN_RELU_SQUARED, nullptr),
              activate(gate.cpp, y.cpp, Activation::relu_squared), &y);
  auto options = initialized(tkern_gate_options_init);
  options.activation = TKERN_CLAMPED_SILU;
  EXPECT_SAME(tkern_gated_activation(gate.c, up.c, y.c, &options, nullptr),
              gated_activation(gate.cpp, up.cpp, y.cpp, {Activation::clamped_silu}), &y);
  options.alpha = 2.0F, options.limit = 0.75F, options.interleaved = 1;
  const GateOptions same{Activation::clamped_silu, 2.0F, 0.75F, true};
  EXPECT_SAME(tkern_gated_activation(fused.c, {}, y.c, &options, nullptr),
              gated_activation(fused.cpp, y.cpp, same), &y);
}

TEST(CRows, SoftmaxHadamardAndLinearMatchCpp) {
  Array x(3, 32), row(32), weight(32, 32), y(3, 32);
  auto options = initialized(tkern_softmax_options_init);
  EXPECT_SAME(tkern_softmax(x.c, y.c, &options, nullptr), softmax(x.cpp, y.cpp), &y);
  options.scale = 3.0F, options.causal = 1, options.mask = row.c;
  EXPECT_SAME(tkern_softmax(x.c, y.c, &options, nullptr), softmax(x.cpp, y.cpp, {3.0F, row.cpp, true}), &y);
  EXPECT_SAME(tkern_hadamard(x.c, y.c, nullptr), hadamard(x.cpp, y.cpp), &y);
  auto biased = initialized(tkern_linear_options_init);
  biased.bias = row.c;
  EXPECT_SAME(tkern_linear(x.c, weight.c, y.c, &biased, nullptr), linear(x.cpp, weight.cpp, y.cpp, {row.cpp}),
              &y);
}

TEST(CRows, EveryRopeScalingMatchesCpp) {
  Array cos(5, 32), sin(5, 32), short_factors(32), long_factors(32);
  const Array positions({0, 7, 100, 5000, 9000}, 5);
  auto config = initialized(tkern_rope_config_init);
  RopeConfig same;
  config.factor = same.factor = 8.0;
  config.max_positions = same.max_positions = 8192;
  config.original_max_positions = same.original_max_positions = 4096;
  config.length = same.length = 9001;
  config.short_factors = short_factors.c, same.short_factors = short_factors.cpp;
  config.long_factors = long_factors.c, same.long_factors = long_factors.cpp;
  const auto compare_scalings = [&] {
    for (config.scaling = TKERN_ROPE_UNSCALED; config.scaling <= TKERN_ROPE_LONGROPE; ++config.scaling) {
      same.scaling = static_cast<RopeScaling>(config.scaling);
      EXPECT_SAME(tkern_rope_table(&config, positions.c, cos.c, sin.c, nullptr),
                  rope_table(same, positions.cpp, cos.cpp, sin.cpp), &cos, &sin);
      double frequencies[32], magnitude = 0;
      ASSERT_EQ(tkern_rope_frequencies(&config, 64, frequencies, &magnitude).code, TKERN_OK);
      EXPECT_SAME(
          tkern_rope_table_from_frequencies(frequencies, 32, magnitude, positions.c, cos.c, sin.c, nullptr),
          rope_table(same, positions.cpp, cos.cpp, sin.cpp), &cos, &sin);
    }
  };
  compare_scalings();
  config.theta = same.theta = 150000.0;
  config.length = same.length = 100;
  config.truncate = 0, same.truncate = false;
  config.low_freq_factor = same.low_freq_factor = 2.0;
  config.high_freq_factor = same.high_freq_factor = 9.0;
  config.beta_fast = same.beta_fast = 16.0;
  config.beta_slow = same.beta_slow = 3.0;
  config.mscale = same.mscale = 0.7;
  config.mscale_all_dim = same.mscale_all_dim = 1.3;
  compare_scalings();
  config.attention_factor = same.attention_factor = 1.5;
  compare_scalings();
}

TEST(CRows, RopeMatchesCpp) {
  Array q(4, 3, 16), k(2, 3, 16), cos(9, 6), sin(9, 6), q_out(4, 3, 16), k_out(2, 3, 16);
  const Array positions({1, 2, 3, 8, 0, 5}, 2, 3);
  EXPECT_SAME(tkern_rope(q.c, cos.c, sin.c, {}, q_out.c, nullptr, nullptr),
              rope(q.cpp, cos.cpp, sin.cpp, {}, q_out.cpp), &q_out);
  const tkern_rope_options options{sizeof(options), TKERN_ROPE_NEIGHBORS, 1, {3, 3}};
  const RopeOptions same{RopePairing::neighbors, {3, 3}, true};
  EXPECT_SAME(tkern_rope_qk(q.c, k.c, cos.c, sin.c, positions.c, q_out.c, k_out.c, &options, nullptr),
              rope_qk(q.cpp, k.cpp, cos.cpp, sin.cpp, positions.cpp, q_out.cpp, k_out.cpp, same), &q_out,
              &k_out);
}

}  // namespace
}  // namespace tkern::c_test
