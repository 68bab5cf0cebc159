// The option that rounds q to 16-bit integers stays within the error that it states.
#include <algorithm>
#include <cmath>

#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

Scenario integer_decode(const Sizes& sizes, Format k_format, uint64_t seed) {
  Scenario scenario = make_scenario(sizes, {Format::f32, k_format, Format::f32}, seed);
  scenario.options.integer_query = true;
  return scenario;
}

/// How far a score can move if each element of q is off by 2^-16 of its row's largest, and four roundings.
double score_bound(const reference::AttentionInput& input, int64_t head, int64_t query) {
  const int64_t dim = input.q.width();
  double largest_q = 0;
  for (int64_t i = 0; i < dim; ++i) largest_q = std::max(largest_q, std::abs(input.q(head, query, i)));
  double largest_k = 0;
  for (int64_t key = 0; key < input.k.shape[1]; ++key) {
    const double* k = &input.k(0, key, 0);
    double sum = 0;
    for (int64_t i = 0; i < dim; ++i) sum += std::abs(k[i]);
    largest_k = std::max(largest_k, sum);
  }
  return (0x1p-16 + 0x1p-22) * largest_q * largest_k * input.scale;
}

TEST(IntegerQuery, ScoresAreWithinTheStatedError) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const Sizes sizes{{{random.integer(1, 3), random.pick({1, 1, 50, 500})}},
                      random.integer(1, 7),
                      1,
                      random.pick({1, 2, 32, 40, 128, 576})};
    Scenario scenario = integer_decode(sizes, random.pick({Format::q8_0, Format::q4_0}), seed);
    Values q = scenario.first().q.values();
    q[0] *= random.pick({1, 30});  // an outlier channel
    scenario.first().q.assign(q);
    const reference::AttentionInput input = reference_input(scenario, scenario.first());
    const reference::AttentionOutput want = attention(input);

    // Scores that move by at most b move the log-sum-exp by b, and each weight by a factor of e^2b.
    Values log_tolerance = want.log_sum_exp;
    Values out_tolerance = want.out;
    for (int64_t row = 0; row < log_tolerance.size(); ++row) {
      const double bound = score_bound(input, row / q.shape[1], row % q.shape[1]) + 1e-6;
      log_tolerance[row] = bound;
      std::fill_n(&out_tolerance[row * sizes.dim], sizes.dim, std::expm1(2 * bound) * want.value_size[row]);
    }
    const Result got = run(scenario, {Route::paged, 16, seed})[0];
    EXPECT_TRUE(near(got.log_sum_exp, want.log_sum_exp, log_tolerance)) << describe(scenario);
    EXPECT_TRUE(near(got.out, want.out, out_tolerance)) << describe(scenario);
  }
}

TEST(IntegerQuery, LargestCodesAndQueriesDoNotOverflow) {
  for (const Format format : {Format::q8_0, Format::q4_0}) {
    for (const double sign : {1, -1}) {
      Scenario scenario = integer_decode({{{1, 1}}, 1, 1, 1024}, format, 1);
      scenario.first().q.fill(sign);
      scenario.first().k[0].fill(-127);
      EXPECT_TRUE(near(run(scenario)[0].log_sum_exp, {sign * -127 * 32}, 0, 0x1p-15));
    }
  }
}

TEST(IntegerQuery, ZeroTinyHugeAndNanQueriesWork) {
  for (const Format format : {Format::q8_0, Format::q4_0}) {
    Scenario scenario = integer_decode({{{1, 2}}, 5, 1, 32, 1}, format, 1);
    const double queries[] = {0, 1e-38, 1e30, 1, 1};
    for (int head = 0; head < 5; ++head) scenario.first().q.at(0, head).fill(queries[head]);
    scenario.first().q.at(0, 3).slice(1, 17, 1).fill(kNan);
    scenario.first().k[0].fill(0);
    scenario.first().k[0].at(1, 1).fill(127);
    scenario.first().v[0].assign({{2}, {1, 3}});
    EXPECT_TRUE(near(run(scenario)[0].out, {2, 2, 3, kNan, 3}, 1e-6));
  }
}

TEST(IntegerQuery, LeavesOtherKeyFormatsExactEvenInTheSameSequence) {
  for (const Format format : {Format::f16, Format::q4_1, Format::fp8_e4m3}) {
    Scenario scenario = integer_decode({{{1, 96}}, 4, 1, 64}, format, 1);
    EXPECT_TRUE(accurate(scenario, run(scenario)));
    // Keys of zeros score 0 however q is rounded.
    scenario.first().k = {filled(Format::q8_0, {1, 32, 64}, 0), scenario.first().k[0].slice(1, 0, 32),
                          filled(Format::q4_0, {1, 32, 64}, 0)};
    EXPECT_TRUE(accurate(scenario, run(scenario, {Route::listed})));
  }
}

}  // namespace
}  // namespace tkern::test
