#include <cmath>

#include "reference/rope.h"
#include "support/rows.h"

namespace tkern::test {
namespace {

RopeConfig scaled_config(RopeScaling scaling, double theta, double factor, int64_t original) {
  RopeConfig config;
  config.scaling = scaling;
  config.theta = theta;
  config.factor = factor;
  config.original_max_positions = original;
  return config;
}

void expect_tables(const RopeConfig& config, const reference::Frequencies& frequencies,
                   double magnitude = 1) {
  const std::vector<int64_t> positions = {0, 1, 2, 257, -300, 8191, 131071, (1 << 24) + 1};
  const reference::RopeTables want = reference::rope_tables(frequencies, positions, magnitude);
  const Array cos(Format::f32, want.cos.shape, {3, 1}), sin(Format::f32, want.cos.shape, {0, 0, true});
  ASSERT_OK(backend::rope_table(config, indices(positions), cos, sin));
  EXPECT_TRUE(near(cos, want.cos, 1e-7 * magnitude));
  EXPECT_TRUE(near(sin, want.sin, 1e-7 * magnitude));
}

TEST(RopeTable, PlainAndLinearAgreeWithFloat64) {
  for (const int64_t dim : {2, 14, 64, 90, 1024}) expect_tables({}, reference::plain_frequencies(dim, 10000));
  reference::Frequencies quarter = reference::plain_frequencies(64, 5e5);
  for (double& frequency : quarter) frequency /= 4;
  expect_tables(scaled_config(RopeScaling::linear, 5e5, 4, 0), quarter);
}

TEST(RopeTable, DynamicRaisesThetaOnlyPastTheModelsMaximum) {
  RopeConfig config = scaled_config(RopeScaling::dynamic, 1e4, 2, 0);
  config.max_positions = 2048;
  config.length = 100;
  expect_tables(config, reference::plain_frequencies(64, 1e4));
  config.length = 8192;
  expect_tables(config, reference::plain_frequencies(64, 1e4 * std::pow(7.0, 64.0 / 62)));
}

TEST(RopeTable, Llama3AgreesWithFloat64EvenWithoutARamp) {
  RopeConfig config = scaled_config(RopeScaling::llama3, 5e5, 8, 8192);
  expect_tables(config, reference::llama3_frequencies(128, 5e5, 8, 8192, 1, 4));
  config.high_freq_factor = 1;
  expect_tables(config, reference::llama3_frequencies(128, 5e5, 8, 8192, 1, 1));
}

TEST(RopeTable, YarnHasTheKnownFrequenciesAndMagnitudes) {
  RopeConfig config = scaled_config(RopeScaling::yarn, 150000, 32, 4096);
  for (const bool truncate : {true, false}) {
    config.truncate = truncate;
    RopeFrequencies frequencies;
    ASSERT_OK(rope_frequencies(config, 64, frequencies));
    EXPECT_NEAR(frequencies.values[17], truncate ? 2.279478e-4 : 1.293187e-4, 1e-10);
    EXPECT_NEAR(frequencies.magnitude, 1.3465736, 1e-7);
    expect_tables(config, reference::yarn_frequencies(64, 150000, 32, 4096, truncate),
                  0.1 * std::log(32) + 1);
  }
  const reference::Frequencies want = reference::yarn_frequencies(64, 150000, 32, 4096, false);
  config.factor = 0;
  config.max_positions = 131072;
  config.mscale = 1;
  config.mscale_all_dim = 0.5;
  expect_tables(config, want, (0.1 * std::log(32) + 1) / (0.05 * std::log(32) + 1));
  config.attention_factor = 1.25;
  expect_tables(config, want, 1.25);
}

TEST(RopeTable, LongropeTakesTheLongFactorsPastTheOriginalLength) {
  const float short_factors[] = {1, 2}, long_factors[] = {4, 8};
  RopeConfig config = scaled_config(RopeScaling::longrope, 1e4, 0, 4096);
  config.max_positions = 131072;
  config.short_factors = view(short_factors, 2);
  config.long_factors = view(long_factors, 2);
  config.length = 4096;
  expect_tables(config, {1, 0.01 / 2}, std::sqrt(1 + 5.0 / 12));
  config.length = 4097;
  expect_tables(config, {0.25, 0.01 / 8}, std::sqrt(1 + 5.0 / 12));
  config.short_mscale = 1.25;
  config.long_mscale = 1.5;
  expect_tables(config, {0.25, 0.01 / 8}, 1.5);
  config.length = 4096;
  expect_tables(config, {1, 0.01 / 2}, 1.25);
  config.long_mscale = 0;
  RopeFrequencies frequencies;
  EXPECT_REJECTED("long_mscale", rope_frequencies(config, 4, frequencies));
}

TEST(RopeTable, ProportionalTurnsOnlyTheFirstPairsAtTheWholeHeadsRates) {
  RopeConfig config = scaled_config(RopeScaling::proportional, 1e4, 0, 0);
  config.partial_rotary_factor = 0.7;
  expect_tables(config, {1, 0.1, 0, 0});
  config.factor = 4;
  expect_tables(config, {0.25, 0.025, 0, 0});
  config.partial_rotary_factor = 1.5;
  RopeFrequencies frequencies;
  EXPECT_REJECTED("partial_rotary_factor", rope_frequencies(config, 8, frequencies));
}

TEST(RopeTable, AlphaRaisesThetaAtEveryLength) {
  RopeConfig config = scaled_config(RopeScaling::dynamic, 1e4, 2, 0);
  config.alpha = 1000;
  config.max_positions = 2048;
  for (const int64_t length : {1, 8192}) {
    config.length = length;
    expect_tables(config, reference::plain_frequencies(64, 1e4 * std::pow(1000.0, 64.0 / 62)));
  }
  config.alpha = -1;
  RopeFrequencies frequencies;
  EXPECT_REJECTED("alpha", rope_frequencies(config, 8, frequencies));
}

TEST(RopeTable, CallersFrequenciesAreExactAtFarPositions) {
  RopeFrequencies frequencies{17};
  for (int64_t i = 0; i < frequencies.pairs; ++i) frequencies.values[i] = 1;
  const Array cos(Format::f32, Shape{3, 17}), sin(Format::f32, cos.shape());
  ASSERT_OK(backend::rope_table(frequencies, indices({257, 131071, (1 << 24) + 1}), cos, sin));
  Values x({3, 34});
  for (int64_t token = 0; token < 3; ++token) x(token, 0) = 1;
  const Array y(Format::f32, x);
  ASSERT_OK(backend::rope(y, cos, sin, {}, y));
  EXPECT_TRUE(near(y.slice(1, 0, 1), {0.8193055, -0.8179835, 0.9943840}, 1e-7));
  EXPECT_TRUE(near(y.slice(1, 17, 1), {-0.5733572, -0.5752417, 0.1058326}, 1e-7));

  const std::vector<int64_t> far = {(1 << 30) - 1, -(int64_t{1} << 33) - 1, (int64_t{1} << 50) + 1};
  ASSERT_OK(backend::rope_table(frequencies, indices(far, Format::i64), cos, sin));
  const reference::RopeTables want = reference::rope_tables(reference::Frequencies(17, 1), far);
  EXPECT_TRUE(near(cos, want.cos, 1e-7));
  EXPECT_TRUE(near(sin, want.sin, 1e-7));
}

TEST(RopeTable, WithoutPositionsEachRowIsItsOwn) {
  std::vector<int64_t> positions(300);
  for (size_t i = 0; i < positions.size(); ++i) positions[i] = static_cast<int64_t>(i);
  const reference::RopeTables want = reference::rope_tables(reference::plain_frequencies(64, 1e4), positions);
  const Array cos(Format::f32, want.cos.shape), sin(Format::f32, want.cos.shape);
  ASSERT_OK(backend::rope_table(RopeConfig{}, {}, cos, sin));
  EXPECT_TRUE(near(cos, want.cos, 1e-7));
  EXPECT_TRUE(near(sin, want.sin, 1e-7));
}

TEST(RopeTable, RejectsBadArguments) {
  const Array cos(Format::f32, Shape{3, 4}), sin(Format::f32, cos.shape());
  const auto table = [&](const RopeConfig& config) { return backend::rope_table(config, {}, cos, sin); };
  EXPECT_REJECTED("theta", table({0}));
  EXPECT_REJECTED("theta: yarn needs more than 1", table(scaled_config(RopeScaling::yarn, 1, 2, 64)));
  EXPECT_REJECTED("factor", table(scaled_config(RopeScaling::linear, 1e4, 0, 0)));
  EXPECT_REJECTED("factor: is not set", table(scaled_config(RopeScaling::yarn, 1e4, 0, 64)));
  EXPECT_REJECTED("max_positions", table(scaled_config(RopeScaling::dynamic, 1e4, 2, 0)));
  EXPECT_REJECTED("original_max_positions", table(scaled_config(RopeScaling::llama3, 1e4, 2, 0)));
  EXPECT_REJECTED("short_factors", table(scaled_config(RopeScaling::longrope, 1e4, 2, 64)));
  EXPECT_REJECTED("scaling", table(scaled_config(static_cast<RopeScaling>(7), 1e4, 2, 64)));
  EXPECT_REJECTED("cos: must have shape [2, 4]",
                  backend::rope_table(RopeConfig{}, indices({0, 1}), cos, sin));
  EXPECT_REJECTED("cos: must be f32",
                  backend::rope_table(RopeConfig{}, {}, Array(Format::f16, cos.shape()), sin));
  EXPECT_REJECTED("sin: overlaps cos", backend::rope_table(RopeConfig{}, {}, cos, cos));
  EXPECT_REJECTED("cos: must have shape [3, 5]", backend::rope_table(RopeFrequencies{5}, {}, cos, sin));
  EXPECT_REJECTED("frequencies: must have 0 to 512", backend::rope_table(RopeFrequencies{513}, {}, cos, sin));
  EXPECT_REJECTED("frequencies: value 0", backend::rope_table(RopeFrequencies{4, 1, {kNan}}, {}, cos, sin));
  EXPECT_REJECTED("frequencies: the magnitude", backend::rope_table(RopeFrequencies{4, kNan}, {}, cos, sin));
  RopeConfig crossed = scaled_config(RopeScaling::llama3, 1e4, 2, 64);
  crossed.high_freq_factor = crossed.low_freq_factor / 2;
  EXPECT_REJECTED("high_freq_factor: must be at least", table(crossed));
  RopeFrequencies frequencies;
  EXPECT_REJECTED("rotary_dim: must be even", rope_frequencies({}, 7, frequencies));
}

}  // namespace
}  // namespace tkern::test
