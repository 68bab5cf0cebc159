// The edges at which attention kernels go wrong, each with its exact answer, on every route. With q = 0 the
// output is the mean of the visible V rows, so V[j] = j shows which keys were seen.
#include <cmath>
#include <numeric>

#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

using Numbers = std::vector<double>;

/// One count for the decode kernel and one for the prefill kernel.
constexpr int64_t kQueryCounts[] = {1, 130};

Numbers counting(int64_t count) {
  Numbers numbers(static_cast<size_t>(count));
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Array column(const Numbers& numbers, Format format = Format::f32) {
  return array(format, {1, static_cast<int64_t>(numbers.size()), 1}, numbers);
}

/// One head of size 1 and q = 1, so that K holds the logits.
Scenario with_logits(int64_t queries, const Numbers& logits, const Numbers& values) {
  Scenario scenario;
  scenario.sequences = {
      {filled(Format::f32, {1, queries, 1}, 1), {column(logits)}, {column(values)}, {}, {}, {}, {}}};
  return scenario;
}

Scenario with_equal_logits(int64_t queries, const Numbers& values) {
  return with_logits(queries, Numbers(values.size(), 0), values);
}

/// The same additive mask for every query, or its boolean form.
void set_mask(Scenario& scenario, Numbers mask, Format format = Format::f32) {
  if (format == Format::boolean) {
    for (double& entry : mask) entry = entry == 0 ? 1 : 0;
  }
  const Array row = array(format, {1, static_cast<int64_t>(mask.size())}, mask);
  scenario.first().mask = row.with_axis(1, scenario.first().queries());
}

void set_position(Scenario& scenario, int64_t position) {
  scenario.explicit_positions = true;
  scenario.first().positions.assign(static_cast<size_t>(scenario.first().queries()), position);
}

/// A single wanted number stands for all of them.
void expect_values(const Array& got, const Numbers& want, double tolerance) {
  const Values all = want.size() == 1 ? Values(got.shape(), want[0]) : Values(got.shape(), want);
  EXPECT_TRUE(near(got, all, 0, tolerance));
}

void expect_on_every_route(const Scenario& scenario, const Numbers& out, const Numbers& log_sum_exp = {},
                           double tolerance = 1e-6) {
  for (const Route route : kRoutes) {
    const Placement placement{route, scenario.sequences[0].keys() > 10000 ? 512 : 16, 5};
    SCOPED_TRACE(describe(scenario) + "; " + describe(placement));
    const Result result = run(scenario, placement)[0];
    expect_values(result.out, out, tolerance);
    if (!log_sum_exp.empty()) expect_values(result.log_sum_exp, log_sum_exp, tolerance);
  }
}

constexpr Format kMaskFormats[] = {Format::f32, Format::f16, Format::bf16, Format::boolean};

TEST(Attention, RowWithNoVisibleKeyIsZero) {
  for (const int64_t queries : kQueryCounts) {
    for (const Format format : kMaskFormats) {
      Scenario scenario = with_equal_logits(queries, {1, 3});
      set_mask(scenario, {-kInf, -kInf}, format);
      expect_on_every_route(scenario, {0}, {-kInf});
    }
    expect_on_every_route(with_equal_logits(queries, {}), {0}, {-kInf});
  }
}

TEST(Attention, WhollyMaskedTilesAtTheStartMiddleOrEndChangeNothing) {
  const std::pair<std::vector<int>, double> cases[] = {
      {{630}, 634.5}, {{0, 630}, 319.5}, {{0}, 4.5}, {{300}, 304.5}};
  for (const int64_t queries : kQueryCounts) {
    for (const Format format : kMaskFormats) {
      for (const auto& [starts, mean] : cases) {
        Numbers mask(640, -kInf);
        for (const int start : starts) std::fill_n(mask.begin() + start, 10, 0);
        Scenario scenario = with_equal_logits(queries, counting(640));
        set_mask(scenario, mask, format);
        expect_on_every_route(scenario, {mean}, {std::log(10.0 * static_cast<double>(starts.size()))});
      }
    }
  }
}

TEST(Attention, MaskedKeyMayHoldNanOrInfinity) {
  for (const int64_t queries : kQueryCounts) {
    for (const Format format : kMaskFormats) {
      for (const double junk : {kNan, kInf, -kInf}) {
        Scenario scenario = with_logits(queries, {0, junk}, {5, backend::is_device() ? 7 : junk});
        set_mask(scenario, {0, -kInf}, format);
        expect_on_every_route(scenario, {5}, {0});
      }
    }
  }
}

TEST(Attention, FiniteMaskValuesAreAddedAndNeverAThreshold) {
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = with_equal_logits(queries, {1, 0});
    set_mask(scenario, {0, -1});
    expect_on_every_route(scenario, {0.7310585786});
    set_mask(scenario, {-60000, -60001});
    expect_on_every_route(scenario, {0.7310585786});
    set_mask(scenario, {-3.4028234e38, -3.4028234e38});
    expect_on_every_route(scenario, {0.5}, {-3.4028234e38});
    set_mask(scenario, {0, -3.4028234e38});
    expect_on_every_route(scenario, {1}, {0});
  }
}

TEST(Attention, AnyFiniteScoreWorks) {
  for (const int64_t queries : kQueryCounts) {
    expect_on_every_route(with_logits(queries, {3e38, -3e38, 3e38}, {1, 100, 3}), {2}, {3e38});
    expect_on_every_route(with_logits(queries, {-3e38, -3e38}, {1, 3}), {2}, {-3e38});
    expect_on_every_route(with_logits(queries, {-1e6, -1e6 - 1}, {1, 0}), {0.7310585786});
    Numbers rising = counting(3000);
    for (double& logit : rising) logit = logit * 1000 - 2e6;
    expect_on_every_route(with_logits(queries, rising, counting(3000)), {2999}, {999000});
  }
}

TEST(Attention, SoftCapSaturatesAndComesBeforeTheMask) {
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = with_logits(queries, {3e38, -3e38, 0}, {1, 0, 9});
    scenario.options.softcap = 0.5F;
    set_mask(scenario, {0, 0, -kInf});
    expect_on_every_route(scenario, {0.7310585786});
  }
}

TEST(Attention, SinkCountsOnceInTheDenominator) {
  for (const int64_t queries : kQueryCounts) {
    Numbers mask(5000, -kInf);
    mask[4998] = mask[4999] = 0;
    Scenario scenario = with_equal_logits(queries, Numbers(5000, 1));
    scenario.sinks = filled(Format::f32, {1}, 0);
    expect_on_every_route(scenario, {5000.0 / 5001}, {std::log(5001.0)});
    set_mask(scenario, mask);
    expect_on_every_route(scenario, {2.0 / 3}, {std::log(3.0)});
  }
}

TEST(Attention, RowWithOnlyASinkGivesZerosAndItsUnscaledLogit) {
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = with_equal_logits(queries, {1, 3});
    scenario.sinks = filled(Format::f32, {1}, 2.5);
    scenario.options.scale = 0.125F;
    scenario.options.softcap = 1;
    set_mask(scenario, {-kInf, -kInf});
    expect_on_every_route(scenario, {0}, {2.5});
    scenario.sinks.fill(-kInf);
    expect_on_every_route(scenario, {0}, {-kInf});
  }
}

TEST(Attention, CausalQueriesAreTheLastTokens) {
  Scenario fewer_queries = with_equal_logits(2, counting(5));
  Scenario more_queries = with_equal_logits(5, {1, 3});
  fewer_queries.options.causal = more_queries.options.causal = true;
  expect_on_every_route(fewer_queries, {1.5, 2});
  expect_on_every_route(more_queries, {0, 0, 0, 1, 2}, {-kInf, -kInf, -kInf, 0, std::log(2.0)});
  fewer_queries.options.query_start = 0;
  expect_on_every_route(fewer_queries, {0, 0.5});
}

TEST(Attention, WindowKeepsThatManyKeysWithTheQuerysOwn) {
  const std::pair<int64_t, double> means[] = {{3, 4}, {1, 5}, {5, 3}, {6, 2.5}, {7, 2.5}, {INT64_MAX, 2.5}};
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = with_equal_logits(queries, counting(9));
    set_position(scenario, 5);
    scenario.options.causal = true;
    for (const auto& [window, mean] : means) {
      scenario.options.window = window;
      expect_on_every_route(scenario, {mean});
    }
    scenario.options.causal = false;
    scenario.options.window = 3;
    expect_on_every_route(scenario, {5}, {std::log(5.0)});
  }
}

TEST(Attention, ChunkKeepsTheKeysOfTheQuerysChunk) {
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = with_equal_logits(queries, counting(20));
    scenario.options.chunk = 4;
    set_position(scenario, 9);
    expect_on_every_route(scenario, {9.5});
    set_position(scenario, -1);
    expect_on_every_route(scenario, {0}, {-kInf});
    scenario.options.causal = true;
    set_position(scenario, 9);
    expect_on_every_route(scenario, {8.5});
  }
}

TEST(Attention, AlibiUsesTheDistanceOnBothSides) {
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = with_equal_logits(queries, {0, 0, 1});
    scenario.alibi_slopes = filled(Format::f32, {1}, std::log(2.0));
    set_position(scenario, 1);
    expect_on_every_route(scenario, {0.25}, {std::log(2.0)});
  }
}

TEST(Attention, PositionsBeyond32BitsAreExact) {
  constexpr int64_t kFar = (int64_t{1} << 40) + 1;
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = with_equal_logits(queries, {100, 0, 1, 100});
    scenario.first().key_positions = {1, kFar - 1, kFar, kFar + 1};
    scenario.alibi_slopes = filled(Format::f32, {1}, 1);
    scenario.options.causal = true;
    set_position(scenario, kFar);
    expect_values(run(scenario, {Route::blocks})[0].out, {0.7310585786}, 1e-6);

    scenario = with_equal_logits(queries, counting(9));
    scenario.options.window = kFar - 5;
    set_position(scenario, kFar);
    expect_on_every_route(scenario, {7});
  }
}

TEST(Attention, QueryHeadsShareKvHeadsInRuns) {
  for (const int64_t queries : kQueryCounts) {
    Scenario scenario = make_scenario({{{queries, 1}}, 6, 2});
    scenario.first().v[0].assign({{2}, {10, 20}});
    Numbers want(static_cast<size_t>(3 * queries), 10);
    want.resize(2 * want.size(), 20);
    expect_on_every_route(scenario, want);
  }
}

TEST(Attention, ManySmallWeightsAreNotLost) {
  Numbers logits(131072, -17);
  Numbers values(131072, 0);
  logits[0] = 0;
  values[0] = 1;
  for (const int64_t queries : kQueryCounts) {
    const Scenario scenario = with_logits(queries, logits, values);
    for (const Route route : {Route::dense, Route::paged}) {
      expect_values(run(scenario, {route})[0].out, {0.994603}, 1e-5);
    }
  }
}

TEST(Attention, EmptySequenceIsZeroAndLeavesItsNeighborsAlone) {
  const Scenario batch = make_scenario({{{1, 3}, {1, 0}, {1, 2}}, 4, 2, 8});
  for (const Route route : kRoutes) {
    const Results results = run(batch, {route});
    expect_values(results[1].out, {0}, 0);
    for (const size_t s : {0U, 2U}) {
      Scenario alone = batch;
      alone.sequences = {batch.sequences[s]};
      EXPECT_TRUE(same_bits(results[s], run(alone, {route})[0]));
    }
    EXPECT_TRUE(accurate(batch, results));
  }
}

TEST(Attention, EmptyInputSucceeds) {
  for (const Route route : kRoutes) run(make_scenario({{{0, 5}}, 2, 1, 8}), {route});
  const Array none(Format::f32, Shape{0, 2, 3, 8});
  EXPECT_OK(backend::attention(none, none, none, none));
  const Array no_tokens(Format::f32, Shape{0, 2, 8});
  const Array start = indices({0});
  EXPECT_OK(backend::ragged_attention(no_tokens, no_tokens, no_tokens, {start, start}, no_tokens));
  EXPECT_OK(backend::paged_attention(no_tokens, none, none, {Array(Format::i32, Shape{0, 0}), indices({})},
                                     no_tokens));
  EXPECT_OK(backend::block_attention(no_tokens, nullptr, 0, 2, no_tokens));
}

TEST(Attention, TreeMaskShowsEachDraftItsAncestors) {
  // Three cached tokens, then drafts a, b (a's child) and c (a's sibling).
  Scenario scenario = with_equal_logits(3, {0, 0, 0, 4, 16, 40});
  scenario.first().mask =
      array(Format::boolean, {1, 3, 6}, {1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 0, 1, 1, 1, 0, 0, 1});
  scenario.options.causal = true;
  expect_on_every_route(scenario, {1, 4, 10});
}

}  // namespace
}  // namespace tkern::test
