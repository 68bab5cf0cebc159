// The tensor-core prefill kernels: their tiles, loaders, scheduler and hard
// cases.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cuda/same_bits.h"

namespace tkern::test {
namespace {

using Numbers = std::vector<double>;

constexpr int64_t kQueries = 40;

/// One head of size 1 and q = 1, so that K holds the logits.
Scenario with_logits(Format format, const Numbers& logits, const Numbers& values) {
  const Shape keys = {1, static_cast<int64_t>(logits.size()), 1};
  Scenario scenario;
  SequenceData& sequence = scenario.sequences.emplace_back();
  sequence.q = filled(format, {1, kQueries, 1}, 1);
  sequence.k = {array(format, keys, logits)}, sequence.v = {array(format, keys, values)};
  return scenario;
}

void set_mask(Scenario& scenario, const Numbers& mask) {
  scenario.first().mask =
      array(Format::f32, {1, static_cast<int64_t>(mask.size())}, mask).with_axis(1, kQueries);
}

void expect_every_row(const Scenario& scenario, double out, double log_sum_exp, double tolerance = 1e-5) {
  for (const Route route : {Route::dense, Route::paged}) {
    const Result result = run(scenario, {route, 64})[0];
    EXPECT_TRUE(near(result.out, Values(result.out.shape(), out), 0, tolerance)) << describe(scenario);
    EXPECT_TRUE(near(result.log_sum_exp, Values(result.log_sum_exp.shape(), log_sum_exp), 1e-4, 1e-6))
        << describe(scenario);
  }
}

TEST(Prefill, CopiedAndGatheredTilesGiveTheSameBits) {
  for (const int64_t dim : {64, 80, 96, 128, 256}) {
    for (const Format format : kHalves) {
      expect_right_and_same_bits(causal_scenario({{{150, 411}, {70, 256}}, 6, 2, dim}, format),
                                 {{Route::dense},
                                  {Route::ragged},
                                  {Route::paged, 16},
                                  {Route::csr, 8, 1},
                                  {Route::paged, 640, 2},
                                  {Route::paged, 1, 3},
                                  {Route::listed, 16}});
    }
  }
}

TEST(Prefill, EveryStoredFormatIsDecodedATileAtATime) {
  for (const Format stored : kKvFormats) {
    for (const Format format : kHalves) {
      const int64_t dim = format == Format::f16 ? 72 : 128;
      const Scenario scenario = make_scenario({{{33, 200}}, 4, 2, dim}, {format, stored, stored});
      expect_right_and_same_bits(scenario, {{Route::dense}, {Route::paged, 5, 1}, {Route::listed, 16}});
    }
  }
}

TEST(Prefill, GroupsNeedNotDivideATile) {
  for (const int64_t group : {1, 7, 48, 71, 200}) {
    for (const int64_t dim : {64, 128}) {
      expect_right_and_same_bits(causal_scenario({{{19, 30}, {21, 21}}, group, 1, dim}, Format::bf16),
                                 {{Route::ragged}, {Route::paged, 16, 1, true}});
    }
  }
}

TEST(Prefill, WindowsChunksCapsAndSinksWorkAcrossTiles) {
  for (const int64_t dim : {64, 128, 256}) {
    for (const int64_t span : {1, 129, 200}) {
      Scenario scenario = causal_scenario({{{260, 700}}, 2, 1, dim}, Format::f16);
      scenario.options.causal = dim != 128;
      (span == 200 ? scenario.options.chunk : scenario.options.window) = span;
      scenario.options.softcap = span == 200 ? 30.0F : 1.5F;
      scenario.sinks = array(Format::f32, {2}, {-1, 4});
      expect_right_and_same_bits(scenario, {{Route::dense}, {Route::paged, 16}});
    }
  }
}

TEST(Prefill, RandomMixesOfOptionsAgreeWithFloat64) {
  Random random(7);
  for (int done = 0; done < 40;) {
    const int64_t dim = 24 + 29 * (done % 9);
    const Scenario scenario = random_scenario({{{70, 300}, {1, 40}, {35, 20}}, 4, 2, dim}, random);
    if (scenario.sequences[0].q.format == Format::f32) continue;
    expect_right_and_same_bits(scenario, {{Route::paged, 16, static_cast<uint64_t>(done++)}, {Route::dense}});
  }
}

TEST(Prefill, BlocksWorkThroughManyTasksAmongDecodeSequences) {
  Sizes sizes{{}, 16, 8, 8};
  for (int64_t s = 0; s < 150; ++s)
    sizes.lengths.push_back({s % 5 == 0 ? 1 : 17 + s * 37 % 100, s * 53 % 200});
  expect_right_and_same_bits(causal_scenario(sizes, Format::f16), {{Route::csr}, {Route::ragged}});
}

TEST(Prefill, ALongSequenceIsCutIntoSectionsOfHeads) {
  // 19 MB of K and V, which makes sections of four heads and one.
  Scenario scenario = causal_scenario({{{20, 40}, {130, 15000}, {20, 40}}, 5, 5, 64}, Format::bf16);
  scenario.options.window = 100;
  expect_right_and_same_bits(scenario, {{Route::ragged}});
}

TEST(Prefill, KeysAndValuesArePaddedApart) {
  for (const Format format : {Format::f32, Format::bf16}) {
    for (const auto& [dim, value_dim] : {std::pair{192, 128}, {136, 40}, {72, 72}, {24, 88}, {192, 136}}) {
      expect_right_and_same_bits(causal_scenario({{{140, 300}}, 4, 2, dim, value_dim}, format),
                                 {{Route::dense}, {Route::paged, 16, 1}, {Route::paged, 3}});
    }
  }
}

TEST(Prefill, FewRowsOverManyKeysAreSplitByTheirOwnShape) {
  for (const Format format : {Format::f32, Format::f16, Format::bf16}) {
    Scenario scenario =
        causal_scenario({{{20, 5000}, {1, 3000}, {70, 9000}, {17, 90}}, 4, 2, 36, 34}, format);
    if (format != Format::bf16) scenario.sinks = array(Format::f32, {4}, {-1, 4, 0, 9});
    if (format == Format::f16) scenario.options.window = 4500;
    const Results together = expect_right_and_same_bits(scenario, {{Route::paged}, {Route::ragged, 16, 1}});
    expect_same_bits_alone(scenario, 0, together);
    scenario.sequences.resize(1);
    EXPECT_TRUE(same_bits(run(scenario, {Route::blocks, 100})[0], together[0]));
  }
}

TEST(Prefill, APromptInABatchThatLooksLikeADecodeStepKeepsItsBits) {
  Sizes sizes{{{20, 2500}}, 8, 2, 64};
  sizes.lengths.resize(20, {0, 600});
  sizes.lengths.resize(24, {1, 600});
  const Scenario scenario = causal_scenario(sizes, Format::bf16);
  expect_same_bits_alone(scenario, 0, expect_right_and_same_bits(scenario, {{Route::paged}}));
}

TEST(Prefill, RowWithNoVisibleKeyIsZero) {
  for (const Format format : kHalves) {
    expect_every_row(with_logits(format, {}, {}), 0, -kInf);
    Scenario scenario = with_logits(format, {0, 0}, {1, 3});
    scenario.options.causal = true;
    scenario.options.query_start = -100;
    expect_every_row(scenario, 0, -kInf);
    scenario.sinks = filled(Format::f32, {1}, 2.5);
    expect_every_row(scenario, 0, 2.5);
    scenario = with_logits(format, {0, 0}, {1, 3});
    set_mask(scenario, {-kInf, -kInf});
    expect_every_row(scenario, 0, -kInf);
  }
}

TEST(Prefill, AnyFiniteScoreWorks) {
  const double big = 0x1.8p127;
  expect_every_row(with_logits(Format::bf16, {big, -big, big}, {1, 100, 3}), 2, big);
  expect_every_row(with_logits(Format::bf16, {-big, -big}, {1, 3}), 2, -big);
  for (const Format format : kHalves) {
    Numbers logits(600), values(600, 9);
    for (size_t key = 0; key < 600; ++key) logits[key] = std::floor(static_cast<double>(key) / 3) - 100;
    values[0] = 4, values[1] = 5, values[2] = 6, values[597] = 1, values[598] = 2, values[599] = 3;
    for (const float scale : {3e3F, 1e12F, 1e30F, -1e12F}) {
      Scenario scenario = with_logits(format, logits, values);
      scenario.options.scale = scale;
      expect_every_row(scenario, scale > 0 ? 2 : 5, (scale > 0 ? 99.0 : -100.0) * scale + std::log(3.0));
    }
    Scenario flat = with_logits(format, {5, -7}, {1, 3});
    flat.options.scale = 0.0F;
    expect_every_row(flat, 2, std::log(2.0));
  }
}

TEST(Prefill, MaskValuesAreAddedAndHiddenKeysMayHoldNan) {
  for (const Format format : kHalves) {
    Scenario scenario = with_logits(format, {0, 0, kNan}, {1, 3, 7});
    set_mask(scenario, {-0x1.fffffep127, -0x1.fffffep127, -kInf});
    expect_every_row(scenario, 2, -0x1.fffffep127);
    set_mask(scenario, {0, -1, -kInf});
    expect_every_row(scenario, 1.5378828, 0.3132617, 0x1p-8);
    Numbers mask(640, -kInf), values(640);
    for (size_t key = 0; key < 640; ++key) values[key] = static_cast<double>(key % 10);
    std::fill_n(mask.begin() + 300, 10, 0);
    scenario = with_logits(format, Numbers(640, 0), values);
    set_mask(scenario, mask);
    expect_every_row(scenario, 4.5, std::log(10.0));
  }
}

TEST(Prefill, NanInAKeySpoilsExactlyTheRowsThatSeeIt) {
  Numbers logits(kQueries, 0), want(kQueries, 3);
  logits[25] = kNan;
  std::fill(want.begin() + 25, want.begin() + 30, kNan);
  for (const Format format : kHalves) {
    Scenario scenario = with_logits(format, logits, Numbers(kQueries, 3));
    scenario.options.causal = true;
    scenario.options.window = 5;
    EXPECT_TRUE(near(run(scenario)[0].out, want, 1e-5));
  }
}

TEST(Prefill, KeysThatNoQuerySeesMayHoldNanInKAndV) {
  Numbers logits(600, kNan), values(600, kNan);
  std::fill_n(logits.begin() + 191, 9 + kQueries, 0);
  std::fill_n(values.begin() + 191, 9 + kQueries, 3);
  for (const Format format : kHalves) {
    Scenario scenario = with_logits(format, logits, values);
    scenario.options.causal = true;
    scenario.options.query_start = 200;
    scenario.options.window = 10;
    expect_every_row(scenario, 3, std::log(10.0));
  }
}

TEST(Prefill, ManySmallWeightsAreNotLost) {
  Numbers logits(131072, -17), values(131072, 0);
  logits[0] = 0, values[0] = 1;
  for (const Format format : kHalves)
    expect_every_row(with_logits(format, logits, values), 0.994603, 0.0054116, 1e-4);
}

}  // namespace
}  // namespace tkern::test
