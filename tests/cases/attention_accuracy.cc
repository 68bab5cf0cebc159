// Attention against float64, over shapes, formats, options and routes.
#include <algorithm>
#include <cmath>

#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

void expect_accurate(const Scenario& scenario, const Placement& placement) {
  EXPECT_TRUE(accurate(scenario, run(scenario, placement))) << describe(placement);
}

void expect_random_mixes_accurate(uint64_t first_seed, uint64_t count, int64_t max_keys) {
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Scenario scenario = random_scenario(random_sizes(max_keys, random), random);
    Placement placement = random_placement(random);
    placement.share_lists = random.chance(0.7);
    backend::settings().threads = random.pick({1, 2, 5});
    expect_accurate(scenario, placement);
  }
}

TEST(Attention, RandomMixesOfOptionsAgreeWithFloat64) { expect_random_mixes_accurate(0, 400, 300); }

TEST(Attention, RandomMixesOnLongSequencesAgreeWithFloat64) {
  expect_random_mixes_accurate(100'000, 60, 5000);
}

TEST(Attention, EveryPairOfKvFormatsEqualsAttentionOnTheDecodedValues) {
  Random random(1);
  for (const Format k : kKvFormats) {
    for (const Format v : kKvFormats) {
      Scenario scenario = make_scenario({{{1, 150}, {70, 75}}, 4, 2, 64, 40}, {Format::f32, k, v});
      scenario.options.causal = true;
      scenario.k_scales = array(Format::f32, {2}, {0.3, 1.7});
      scenario.v_scales = array(Format::f32, {1}, {0.01});
      expect_accurate(scenario, random_placement(random));
    }
  }
}

// One chain of f32 additions, which is what plain_attention has, is less accurate than a BLAS.
TEST(Attention, WideHeadsAreMoreAccurateThanOneChainOfAdditions) {
  if (backend::is_device()) GTEST_SKIP() << "this is the CPU's order of additions";
  for (const int64_t queries : {3, 64}) {
    Scenario scenario = make_scenario({{{queries, 64}}, 192 / queries, 192 / queries, 1024, 8});
    scenario.options.scale = 0.125F;
    const reference::AttentionInput input = reference_input(scenario, scenario.first());
    const Values want = reference::attention(input).out;
    const auto error_of = [&](const Values& got) {
      double squares = 0;
      for (int64_t i = 0; i < want.size(); ++i) squares += (got[i] - want[i]) * (got[i] - want[i]);
      return std::sqrt(squares);
    };
    EXPECT_LT(error_of(run(scenario)[0].out.values()),
              0.65 * error_of(reference::plain_attention(input, reference::Encoding::f32).out));
  }
}

TEST(Attention, OddHeadSizesWorkBetweenMarkersAndGuardPages) {
  Random random(2);
  for (const int64_t dim : {1, 7, 33, 40, 59, 72, 80, 111, 256, 769, 1024}) {
    for (const Format format : kKvFormats) {
      const Sizes sizes{{{1, 37}, {dim > 200 ? 9 : 66, 21}}, 2, 1, dim};
      expect_accurate(make_scenario(sizes, {random.pick(kFloatFormats), format, format}),
                      random_placement(random));
    }
  }
}

TEST(Attention, EveryGroupSizeAndQueryCountWorks) {
  Random random(3);
  for (int64_t group = 1; group <= 17; ++group) {
    Scenario scenario = make_scenario({{{1, 70}, {2, 70}, {3, 9}, {5, 70}, {33, 40}}, 2 * group, 2, 16});
    scenario.options.causal = true;
    expect_accurate(scenario, random_placement(random));
  }
  Sizes sizes{{}, 3, 1, 8};
  for (int64_t queries = 1; queries <= 70; ++queries) sizes.lengths.push_back({queries, queries + 60});
  Scenario scenario = make_scenario(sizes, {Format::f32, Format::f16, Format::f16});
  scenario.options.causal = true;
  expect_accurate(scenario, {Route::paged});
}

TEST(Attention, EveryCountOfKvHeadsWorks) {
  Random random(8);
  for (const int64_t kv_heads : {4, 5, 7, 9, 16, 17, 33, 70}) {
    for (const int threads : {1, 3}) {
      backend::settings().threads = threads;
      const Sizes sizes{{{1, 450}, {3, 60}}, kv_heads * random.integer(1, 4), kv_heads, 8};
      expect_accurate(random_scenario(sizes, random), random_placement(random));
    }
  }
}

TEST(Attention, KeyCountsAroundEveryPowerOfTwoWork) {
  Sizes sizes{{}, 2, 1, 4};
  for (int64_t power = 2; power <= 16384; power *= 2) {
    for (const int64_t keys : {power - 1, power, power + 1}) sizes.lengths.push_back({2, keys});
  }
  Scenario scenario = make_scenario(sizes);
  scenario.options.causal = true;
  expect_accurate(scenario, {Route::csr_last_page, 32, 1});
  scenario.options.window = 1025;
  expect_accurate(scenario, {Route::ragged, 32, 2});
}

TEST(Attention, ValuesMayLieInsideTheKeysAsInMla) {
  for (const Format format : {Format::bf16, Format::q8_0}) {
    Scenario scenario = make_scenario({{{1, 90}, {5, 40}}, 16, 1, 576}, {Format::bf16, format, format});
    put_v_inside_k(scenario, 512);
    scenario.options.causal = true;
    for (const Route route : {Route::dense, Route::paged}) expect_accurate(scenario, {route, 16, 3});
  }
}

TEST(Attention, LongPrefillAndDecodeAgreeWithFloat64) {
  Scenario scenario = make_scenario({{{600, 600}, {144, 6500}, {1, 110000}}, 2, 1, 8},
                                    {Format::f32, Format::f16, Format::f16});
  scenario.options.causal = true;
  scenario.options.scale = 0.5F;
  scenario.options.mass_page_size = 16;
  expect_accurate(scenario, {Route::paged, 16, 4});
}

TEST(Attention, DecodeOverAMillionKeysAgreesWithFloat64) {
  Scenario scenario = make_scenario({{{1, 1 << 20}}, 1, 1, 1});
  scenario.first().v[0].assign(Random(7).uniform({1 << 20}, 1, 2));
  const Results results = run(scenario);
  // Plain f32 sums drift at this length, so they are no measure.
  EXPECT_TRUE(near(results[0].out, attention(reference_input(scenario, scenario.first())).out, 0, 1e-6));
}

TEST(Attention, EachPageMayHaveItsOwnFormat) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Scenario scenario = random_scenario(random_sizes(700, random), random);
    const Placement placement{random.pick({Route::listed, Route::blocks}), random.pick({3, 16, 48, 128}),
                              seed + 1};
    scenario.v_inside_k = false;
    for (SequenceData& sequence : scenario.sequences) {
      const int64_t keys = sequence.keys();
      for (std::vector<Array>* runs : {&sequence.k, &sequence.v}) {
        const Array whole = runs->front();
        if (keys > 0) runs->clear();
        for (int64_t first = 0; first < keys; first += runs->back().extents[1]) {
          const int64_t length = std::min(keys - first, placement.page_size * random.integer(1, 3));
          runs->emplace_back(random.pick(kKvFormats), whole.slice(1, first, length).values());
        }
      }
    }
    expect_accurate(scenario, placement);
  }
}

TEST(Attention, BlocksMayLeaveGaps) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Scenario scenario = random_scenario(random_sizes(seed % 4 == 0 ? 3000 : 300, random), random);
    for (SequenceData& sequence : scenario.sequences) {
      int64_t position = random.pick({0, 5, 1000});
      for (int64_t key = 0; key < sequence.keys(); ++key) {
        position += random.chance(0.03) ? random.pick({1, 20, 700}) : 0;
        sequence.key_positions.push_back(position++);
      }
      for (int64_t& query : sequence.positions) query = random.integer(-2, position + 2);
    }
    expect_accurate(scenario, {Route::blocks, random.pick({5, 64}), seed + 1, false, random.chance(0.7)});
  }
}

TEST(Attention, NanSpoilsExactlyTheRowsThatSeeIt) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Scenario scenario = random_scenario(random_sizes(seed % 4 == 0 ? 3000 : 200, random), random);
    scenario.options.mass_page_size = 0;
    for (const SequenceData& sequence : scenario.sequences) {
      // A device needs finite V in the keys that any row of a tile does not see.
      const Array& spoiled = backend::is_device() || random.chance(0.5) ? sequence.k[0] : sequence.v[0];
      if (sequence.keys() == 0 || scenario.v_inside_k) continue;
      spoiled.at(0, random.integer(0, spoiled.extents[0] - 1))
          .at(0, random.integer(0, sequence.keys() - 1))
          .fill_bytes(0xFF);
      if (sequence.queries() > 0)
        sequence.q.at(0, 0).at(0, random.integer(0, sequence.queries() - 1)).slice(0, 0, 1).fill(kNan);
    }
    expect_accurate(scenario, random_placement(random));
  }
}

TEST(Attention, MaskBroadcastsOverAnyLeadingAxes) {
  Random random(4);
  for (const int64_t queries : {3, 70}) {
    const Array q(Format::f32, random.normal({2, 4, queries, 8}));
    const Array kv(Format::f32, random.normal({2, 2, 90, 8}));
    for (int broadcast = 0; broadcast < 8; ++broadcast) {
      Shape shape{2, 4, queries, 90};
      for (size_t axis = 0; axis < 3; ++axis) shape[axis] = (broadcast >> axis & 1) != 0 ? 1 : shape[axis];
      const Array mask(Format::f16, random.normal(shape));
      Array stretched = mask;
      Array shortest = mask;
      for (int axis = 0; axis < 3; ++axis) {
        if (mask.extents[axis] == 1) stretched = stretched.at(axis, 0).with_axis(axis, q.extents[axis]);
        if (shortest.extents[0] == 1) shortest = shortest.at(0, 0);
      }
      const auto attend = [&](const Array& form) {
        const Array out(Format::f32, q.shape());
        AttentionOptions options;
        options.mask = form;
        EXPECT_OK(backend::attention(q, kv, kv, out, options));
        return out;
      };
      const Array want = attend(stretched.copy());
      for (const Array& form : {mask, stretched, shortest}) EXPECT_TRUE(same_bits(attend(form), want));
    }
  }
}

TEST(Attention, SequencesMaySharePages) {
  Random random(5);
  const Array q(Format::f32, random.normal({2, 2, 8}));
  const Array pool(Format::f16, random.normal({3, 1, 4, 8}));
  const Array out(Format::f32, q.shape());
  ASSERT_OK(backend::paged_attention(q, pool, pool,
                                     {array(Format::i32, {2, 2}, {0, 1, 0, 1}), indices({7, 5})}, out));
  for (const int64_t s : {0, 1}) {
    const Array keys = pool.reshaped({1, 1, s == 0 ? 7 : 5, 8});
    const Array want(Format::f32, Shape{1, 2, 1, 8});
    ASSERT_OK(backend::attention(q.slice(0, s, 1).with_axis(2), keys, keys, want));
    EXPECT_TRUE(same_bits(out.at(0, s), want.reshaped({2, 8})));
  }
}

TEST(Attention, TensOfThousandsOfOneKeySequencesWork) {
  constexpr int64_t kSequences = 65536;
  Random random(6);
  const Array q(Format::f16, random.normal({kSequences, 1, 1, 8}));
  const Array v(Format::f16, random.uniform({kSequences, 1, 1, 8}, 1, 2));
  const Array out(Format::f16, v.shape());
  ASSERT_OK(backend::attention(q, q, v, out));
  EXPECT_TRUE(same_bits(out, v));
}

}  // namespace
}  // namespace tkern::test
