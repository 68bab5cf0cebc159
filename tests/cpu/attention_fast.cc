// Precision::fast stays within the error that it states, and keeps the promises about bits and edges.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "support/scenario.h"
#include "support/test.h"
#include "tkern/simd.h"

namespace tkern::test {
namespace {

constexpr Format kFastFormats[] = {Format::q8_0, Format::q4_0, Format::q4_1};

Scenario fast_scenario(const Sizes& sizes, Format k, Format v, uint64_t seed = 1) {
  Scenario scenario = make_scenario(sizes, {Format::f32, k, v}, seed);
  scenario.options.precision = Precision::fast;
  return scenario;
}

double largest_of(const double* values, int64_t count) {
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
  return largest;
}

double sum_of_eight_largest(const double* values, int64_t count) {
  std::vector<double> sizes(values, values + count);
  for (double& size : sizes) size = std::abs(size);
  std::sort(sizes.rbegin(), sizes.rend());
  return std::accumulate(sizes.begin(), sizes.begin() + std::min<int64_t>(count, 8), 0.0);
}

/// How far a score can move if q is off by 1/248 of the sum of its group's eight largest, and in prefill K by
/// 1/254 of its group's largest.
double score_bound(const reference::AttentionInput& input, int64_t head, int64_t query, bool rounds_keys) {
  const int64_t dim = input.q.width();
  std::vector<double> sums(static_cast<size_t>(input.k.shape[1]));
  for (int64_t group = 0; group < dim; group += 32) {
    const int64_t count = std::min<int64_t>(32, dim - group);
    const double* q = &input.q(head, query, group);
    const double q_error = sum_of_eight_largest(q, count) / 248;
    for (size_t key = 0; key < sums.size(); ++key) {
      const double* k = &input.k(0, static_cast<int64_t>(key), group);
      const double k_error = rounds_keys ? largest_of(k, count) / 254 : 0;
      for (int64_t i = 0; i < count; ++i)
        sums[key] += std::abs(k[i]) * q_error + (std::abs(q[i]) + q_error) * k_error;
    }
  }
  return *std::max_element(sums.begin(), sums.end()) * input.scale + 1e-5;
}

/// Rows enough for the wide kernel on every target.
constexpr int64_t kPrefillRows = 32;

bool is_prefill(uint64_t seed) { return seed % 3 == 0; }

Sizes some_sizes(uint64_t seed, Random& random) {
  if (is_prefill(seed))
    return {{{kPrefillRows / 2 - 1, random.pick({1, 5, 97, 130})}}, 2, 1, random.pick({1, 40, 64, 161})};
  return {{{random.integer(1, 2), random.pick({1, 2, 47, 500})}},
          random.integer(1, 3),
          1,
          random.pick({1, 32, 40, 128, 576})};
}

Format some_format(uint64_t seed, Random& random) {
  return is_prefill(seed) && random.chance(0.5) ? random.pick({Format::f16, Format::bf16, Format::fp8_e4m3})
                                                : random.pick(kFastFormats);
}

TEST(FastPrecision, IsUsedInDecodeAndPrefill) {
  const std::string target = simd_target();
  if (target == "SSE2" || target == "NEON") GTEST_SKIP() << "this target need not multiply bytes";
  for (const int64_t queries : {int64_t{1}, kPrefillRows}) {
    Scenario scenario = fast_scenario({{{queries, 50}}, 1, 1, 64}, Format::q8_0, Format::q4_0);
    const Results fast = run(scenario);
    EXPECT_FALSE(accurate(scenario, fast));
  }
}

TEST(FastPrecision, ScoresAreWithinTheStatedError) {
  for (uint64_t seed = 0; seed < 45; ++seed) {
    Random random(seed);
    Scenario scenario = fast_scenario(some_sizes(seed, random), some_format(seed, random), Format::f32, seed);
    Values q = scenario.first().q.values();
    q[0] *= random.pick({1, 30});  // an outlier channel
    scenario.first().q.assign(q);
    const reference::AttentionInput input = reference_input(scenario, scenario.first());
    const Values want = attention(input).log_sum_exp;
    Values tolerance = want;
    for (int64_t row = 0; row < want.size(); ++row)
      tolerance[row] = score_bound(input, row / q.shape[1], row % q.shape[1], is_prefill(seed));
    EXPECT_TRUE(near(run(scenario, {Route::paged, 16, seed})[0].log_sum_exp, want, tolerance))
        << describe(scenario);
  }
}

// The stated bound is for 96 roundings that all add up. Those of random weights mostly cancel.
TEST(FastPrecision, ValuesAreWithinThreePercent) {
  for (uint64_t seed = 0; seed < 45; ++seed) {
    Random random(seed);
    Scenario scenario = fast_scenario(some_sizes(seed, random), Format::f32, some_format(seed, random), seed);
    scenario.options.scale = random.pick({0.01F, is_prefill(seed) ? 0.2F : 1.0F});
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
  Scenario scenario = fast_scenario({{{1, 2}}, 1, 1, 32}, Format::f32, Format::q8_0);
  scenario.first().q.fill(0);
  scenario.first().v[0].fill(127);
  scenario.first().v[0].row(1)[1] ^= 0x80U;
  EXPECT_TRUE(near(run(scenario)[0].out, Values({32}, 0), 0));
}

TEST(FastPrecision, BitsDependOnNoThreadsRouteOrBatch) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const Lengths first = is_prefill(seed) ? Lengths{3 * kPrefillRows, 450} : Lengths{3, 900};
    const Sizes sizes{{first, {1, 77}}, 2 * random.integer(1, 3), 2, random.pick({64, 160})};
    Scenario scenario = fast_scenario(sizes, some_format(seed, random), some_format(seed, random), seed);
    scenario.options.causal = true;
    if (seed % 2 == 0) add_random_masks(scenario, Format::boolean, true, random);
    backend::settings().threads = 1;
    const Results want = run(scenario);
    backend::settings().threads = 5;
    scenario.sequences.pop_back();
    EXPECT_TRUE(same_bits(run(scenario, random_placement(random))[0], want[0])) << describe(scenario);
  }
}

// Blocks of keys reach past the end of a tile, where its rows must still be valid.
TEST(FastPrecision, KeyIndicesGiveTheBitsOfTheSameKeysAlone) {
  for (const Format format : kFastFormats) {
    for (const int64_t count : {1, 24, 40, 70, 130}) {
      Scenario named = fast_scenario({{{1, 260}}, 4, 2, 64}, format, format), alone = named;
      Values& keys = named.first().key_indices = Values({1, 1, count});
      alone.first().k.clear(), alone.first().v.clear();
      for (int64_t i = 0; i < count; ++i) {
        keys[i] = static_cast<double>(2 * i);
        alone.first().k.push_back(named.first().k[0].slice(1, 2 * i, 1));
        alone.first().v.push_back(named.first().v[0].slice(1, 2 * i, 1));
      }
      for (uint64_t seed = 0; seed < 4; ++seed)
        EXPECT_TRUE(same_bits(run(named, {Route::paged, 16, seed}), run(alone))) << describe(named);
    }
  }
}

// 0xFF is NaN in every format, and 0xB3 finite with a negative scale.
TEST(FastPrecision, OnlyAVisibleKeyReachesARow) {
  for (const Format format : {Format::q8_0, Format::q4_0, Format::q4_1, Format::f16}) {
    for (const int64_t queries : {int64_t{1}, kPrefillRows}) {
      for (const int64_t key : {60, 98}) {
        Scenario scenario = fast_scenario({{{queries, 99}}, 2, 1, 64}, format, format);
        scenario.first().mask = filled(Format::boolean, {2, queries, 99}, 1);
        scenario.first().mask.slice(0, 0, 1).slice(2, key, 1).fill(0);
        const Array want = run(scenario)[0].out;
        for (const Array& spoiled : {scenario.first().v[0], scenario.first().k[0]}) {
          spoiled.slice(1, key, 1).fill_bytes(0xB3);
          EXPECT_TRUE(same_bits(run(scenario)[0].out.at(0, 0), want.at(0, 0)));
          spoiled.slice(1, key, 1).fill_bytes(0xFF);
          const Array got = run(scenario)[0].out;
          EXPECT_TRUE(same_bits(got.at(0, 0), want.at(0, 0)));
          EXPECT_TRUE(near(got.at(0, 1), Values({queries, 64}, kNan), 0));
        }
      }
    }
  }
}

TEST(FastPrecision, ANanInALaterKeyLeavesEarlierRowsAlone) {
  Scenario scenario = fast_scenario({{{kPrefillRows, kPrefillRows}}, 1, 1, 32}, Format::f16, Format::f16);
  scenario.options.causal = true;
  const Array want = run(scenario)[0].out;
  scenario.first().v[0].slice(1, 18, 1).fill(kNan);
  EXPECT_TRUE(same_bits(run(scenario)[0].out.slice(1, 0, 18), want.slice(1, 0, 18)));
}

// Equal elements of the largest size are the most that can meet in a sum of 16 bits.
TEST(FastPrecision, ExtremeQueriesAndCodesWork) {
  for (const Format format : kFastFormats) {
    for (const int64_t tokens : {1, 5}) {
      Scenario scenario = fast_scenario({{{tokens, 192}}, 6, 1, 1024, 1}, format, format);
      const double queries[] = {0, 1e-38, 1e30, 1, -1, kNan};
      for (int head = 0; head < 6; ++head) scenario.first().q.at(0, head).fill(queries[head]);
      scenario.first().k[0].fill(0);
      scenario.first().k[0].slice(1, 0, 96).fill(127);
      scenario.first().v[0].fill(254);
      scenario.first().v[0].slice(1, 0, 96).fill(-127);
      const Array last = run(scenario)[0].out.at(1, tokens - 1);
      EXPECT_TRUE(near(last, {63.5, 63.5, -127, -127, 254, kNan}, 4));
    }
  }
}

}  // namespace
}  // namespace tkern::test
