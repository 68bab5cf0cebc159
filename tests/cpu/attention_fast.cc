// Precision::fast stays within the error that it states, and keeps the promises about bits and edges.
#include <algorithm>
#include <cmath>

#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

constexpr Format kFastFormats[] = {Format::q8_0, Format::q4_0, Format::q4_1};

Scenario fast_decode(const Sizes& sizes, Format k, Format v, uint64_t seed = 1) {
  Scenario scenario = make_scenario(sizes, {Format::f32, k, v}, seed);
  scenario.options.precision = Precision::fast;
  return scenario;
}

double largest_of(const double* values, int64_t count) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  return largest;
}

/// How far a score can move if each element of q is off by 1/125 of its group's largest and 2^-18 of the
/// row's.
double score_bound(const reference::AttentionInput& input, int64_t head, int64_t query) {
  const int64_t dim = input.q.width();
  const double* q = &input.q(head, query, 0);
  const double floor = 0x1p-18 * largest_of(q, dim);
  double bound = 0;
  for (int64_t key = 0; key < input.k.shape[1]; ++key) {
    double sum = 0;
    for (int64_t i = 0; i < dim; ++i) {
      const int64_t group = i - i % 32;
      sum += std::abs(input.k(0, key, i)) *
             (largest_of(q + group, std::min<int64_t>(32, dim - group)) / 125 + floor);
    }
    bound = std::max(bound, sum);
  }
  return bound * input.scale + 1e-5;
}

Sizes decode_sizes(Random& random) {
  return {{{random.integer(1, 2), random.pick({1, 2, 47, 500})}},
          random.integer(1, 5),
          1,
          random.pick({1, 32, 40, 128, 576})};
}

TEST(FastPrecision, ScoresAreWithinTheStatedError) {
  for (uint64_t seed = 0; seed < 45; ++seed) {
    Random random(seed);
    Scenario scenario = fast_decode(decode_sizes(random), random.pick(kFastFormats), Format::f32, seed);
    Values q = scenario.first().q.values();
    q[0] *= random.pick({1, 30});  // an outlier channel
    scenario.first().q.assign(q);
    const reference::AttentionInput input = reference_input(scenario, scenario.first());
    const Values want = attention(input).log_sum_exp;
    Values tolerance = want;
    for (int64_t row = 0; row < want.size(); ++row)
      tolerance[row] = score_bound(input, row / q.shape[1], row % q.shape[1]);
    EXPECT_TRUE(near(run(scenario, {Route::paged, 16, seed})[0].log_sum_exp, want, tolerance))
        << describe(scenario);
  }
}

// The stated bound is for 48 roundings that all add up. Those of random weights mostly cancel.
TEST(FastPrecision, ValuesAreWithinThreePercent) {
  for (uint64_t seed = 0; seed < 45; ++seed) {
    Random random(seed);
    Scenario scenario = fast_decode(decode_sizes(random), Format::f32, random.pick(kFastFormats), seed);
    scenario.options.scale = random.pick({0.01F, 1.0F});
    const reference::AttentionInput input = reference_input(scenario, scenario.first());
    const Values want = attention(input).out, got = run(scenario, {Route::paged, 16, seed})[0].out.values();
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < want.size(); ++i)
      errors += (got[i] - want[i]) * (got[i] - want[i]), squares += want[i] * want[i];
    const double unit = 0.1 * largest_of(input.v.data.data(), input.v.size());  // for outputs that cancel
    EXPECT_LT(std::sqrt(errors), 0.03 * std::sqrt(squares + unit * unit)) << describe(scenario);
  }
}

TEST(FastPrecision, NegativeScalesOfSignedCodesWork) {
  Scenario scenario = fast_decode({{{1, 2}}, 1, 1, 32}, Format::f32, Format::q8_0);
  scenario.first().q.fill(0);
  scenario.first().v[0].fill(127);
  scenario.first().v[0].row(1)[1] ^= 0x80U;
  EXPECT_TRUE(near(run(scenario)[0].out, Values({32}, 0), 0));
}

TEST(FastPrecision, BitsDependOnNoThreadsRouteOrBatch) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const Sizes sizes{{{3, 900}, {1, 77}}, 2 * random.integer(1, 3), 2, random.pick({64, 160})};
    Scenario scenario = fast_decode(sizes, random.pick(kFastFormats), random.pick(kFastFormats), seed);
    scenario.options.causal = true;
    if (seed % 2 == 0) add_random_masks(scenario, Format::boolean, true, random);
    backend::settings().threads = 1;
    const Results want = run(scenario);
    backend::settings().threads = 5;
    scenario.sequences.pop_back();
    EXPECT_TRUE(same_bits(run(scenario, random_placement(random))[0], want[0])) << describe(scenario);
  }
}

TEST(FastPrecision, OnlyAVisibleNanReachesARow) {
  for (const Format format : kFastFormats) {
    Scenario scenario = fast_decode({{{1, 100}}, 2, 1, 64}, format, format);
    scenario.first().mask = filled(Format::boolean, {2, 1, 100}, 1);
    scenario.first().mask.slice(0, 0, 1).slice(2, 60, 1).fill(0);
    const Array want = run(scenario)[0].out;
    for (const Array& spoiled : {scenario.first().v[0], scenario.first().k[0]}) {
      spoiled.slice(1, 60, 1).fill_bytes(0xFF);
      const Array got = run(scenario)[0].out;
      EXPECT_TRUE(same_bits(got.at(0, 0), want.at(0, 0)));
      EXPECT_TRUE(near(got.at(0, 1), Values({64}, kNan), 0));
    }
  }
}

TEST(FastPrecision, ExtremeQueriesAndCodesWork) {
  for (const Format format : kFastFormats) {
    Scenario scenario = fast_decode({{{1, 96}}, 6, 1, 1024, 1}, format, format);
    const double queries[] = {0, 1e-38, 1e30, 1, -1, kNan};
    for (int head = 0; head < 6; ++head) scenario.first().q.at(0, head).fill(queries[head]);
    scenario.first().k[0].fill(0);
    scenario.first().k[0].slice(1, 0, 48).fill(127);
    scenario.first().v[0].fill(254);
    scenario.first().v[0].slice(1, 0, 48).fill(-127);
    EXPECT_TRUE(near(run(scenario)[0].out, {63.5, 63.5, -127, -127, 254, kNan}, 1));
  }
}

}  // namespace
}  // namespace tkern::test
