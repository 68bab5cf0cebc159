// What must not change a single bit of attention's result.
#include <algorithm>

#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

/// Calls `body(scenario, random)` on random scenarios, a third of them long enough to be split.
template <class Body>
void for_random_scenarios(uint64_t first_seed, uint64_t count, const Body& body) {
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    Random random(seed);
    Scenario scenario = random_scenario(random_sizes(seed % 3 == 0 ? 6000 : 300, random), random);
    scenario.options.integer_query = random.chance(0.5);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + describe(scenario));
    body(scenario, random);
  }
}

TEST(AttentionBits, DoNotDependOnTheThreadCount) {
  if (backend::is_device()) GTEST_SKIP() << "a device has no thread count";
  Scenario scenario = make_scenario({{{1, 9000}, {150, 400}, {4, 2500}, {1, 3}}, 4, 2, 16},
                                    {Format::f32, Format::f16, Format::q8_0});
  scenario.options.causal = true;
  backend::settings().threads = 1;
  const Results want = run(scenario, {Route::ragged});
  for (int threads = 2; threads <= 64; ++threads) {
    backend::settings().threads = threads;
    EXPECT_TRUE(same_bits(run(scenario, {Route::ragged}), want)) << threads << " threads";
  }
  for_random_scenarios(1000, 30, [](const Scenario& mixed, Random& random) {
    const Placement placement = random_placement(random);
    backend::settings().threads = 1;
    const Results alone = run(mixed, placement);
    backend::settings().threads = random.pick({2, 7, 64});
    EXPECT_TRUE(same_bits(run(mixed, placement), alone)) << describe(placement);
  });
}

/// Whether a token of `got` has the bits of a dense call that has that query alone.
AssertionResult is_a_decode_step(const Scenario& scenario, size_t s, int64_t token, const Result& got) {
  const SequenceData& whole = scenario.sequences[s];
  Scenario step = scenario;
  step.sequences = {whole};
  step.first().q = whole.q.slice(1, token, 1);
  if (whole.mask.present()) step.first().mask = whole.mask.slice(1, token, 1);
  step.first().positions = {query_positions(scenario, whole).begin()[token]};
  step.explicit_positions = true;
  step.options.query_start.reset();
  return same_bits(got.out.slice(1, token, 1), run(step)[0].out);
}

/// A device runs a token as a decode step of its own, unless enough of its neighbors name the same list.
void expect_same_bits_from_blocks(const Scenario& scenario, const Placement& placement,
                                  const Results& dense) {
  const Results got = run(scenario, placement);
  for (size_t s = 0; s < got.size(); ++s) {
    const SequenceData& sequence = scenario.sequences[s];
    const bool is_prompt = placement.share_lists && sequence.queries() > 16 &&
                           std::max(sequence.q.width(), sequence.v[0].width()) <= 128;
    const AssertionResult same = same_bits(got[s], dense[s]);
    if (same || !backend::is_device() || sequence.queries() <= 1 || scenario.options.chunk_invariant ||
        is_prompt) {
      EXPECT_TRUE(same) << "sequence " << s << ", " << describe(placement);
      continue;
    }
    for (const int64_t token : {int64_t{0}, sequence.queries() / 2, sequence.queries() - 1})
      EXPECT_TRUE(is_a_decode_step(scenario, s, token, got[s]))
          << "token " << token << ", " << describe(placement);
  }
}

TEST(AttentionBits, DoNotDependOnTheRoutePageSizeOrPlacement) {
  for_random_scenarios(2000, 45, [](const Scenario& scenario, Random& random) {
    const Results want = run(scenario);
    for (const Route route : kRoutes) {
      Placement placement = random_placement(random);
      placement.route = route;
      if (route == Route::blocks) {
        expect_same_bits_from_blocks(scenario, placement, want);
      } else {
        EXPECT_TRUE(same_bits(run(scenario, placement), want)) << describe(placement);
      }
    }
  });
}

TEST(AttentionBits, DoNotDependOnTheRestOfTheBatch) {
  for_random_scenarios(3000, 45, [](const Scenario& scenario, Random& random) {
    const Placement placement = random_placement(random);
    const Results together = run(scenario, placement);
    for (size_t s = 0; s < together.size(); ++s) {
      Scenario alone = scenario;
      alone.sequences = {scenario.sequences[s]};
      EXPECT_TRUE(same_bits(run(alone, placement)[0], together[s]))
          << "sequence " << s << ", " << describe(placement);
    }
  });
}

TEST(AttentionBits, DoNotDependOnAskingForMassOrATrace) {
  for_random_scenarios(4000, 30, [](Scenario& scenario, Random& random) {
    const Placement placement = random_placement(random);
    scenario.options.mass_page_size = 0;
    const Results plain = run(scenario, placement);
    Trace trace;
    if (!backend::is_device()) scenario.options.trace = &trace;
    EXPECT_TRUE(same_bits(run(scenario, placement), plain)) << "with a trace";
    scenario.options.mass_page_size = 16;
    EXPECT_TRUE(same_bits(run(scenario, placement), plain)) << "with page_mass";
  });
}

/// Overwrites the keys that the first query of the first head does not see.
void spoil_hidden_keys(const Scenario& scenario, const SequenceData& sequence, Random& random) {
  const reference::AttentionInput input = reference_input(scenario, sequence);
  for (int64_t key = 0; key < sequence.keys(); ++key) {
    if (sees(input, 0, 0, key) || random.chance(0.5)) continue;
    const auto junk = random.pick<uint8_t>({0xFF, 0x7C, 0x7F, 0x60});
    sequence.k[0].slice(1, key, 1).fill_bytes(junk);
    if (!backend::is_device()) sequence.v[0].slice(1, key, 1).fill_bytes(junk);
  }
}

TEST(AttentionBits, DoNotDependOnHiddenKeys) {
  for_random_scenarios(5000, 60, [](Scenario& scenario, Random& random) {
    if (backend::is_device() && scenario.v_inside_k) return;
    if (random.chance(0.5))
      add_random_masks(scenario, random.pick({Format::boolean, Format::f16}), false, random);
    const Placement placement = random_placement(random);
    const Results clean = run(scenario, placement);
    for (const SequenceData& sequence : scenario.sequences) {
      if (sequence.queries() > 0) spoil_hidden_keys(scenario, sequence, random);
    }
    const Results spoiled = run(scenario, placement);
    for (size_t s = 0; s < clean.size(); ++s) {
      if (scenario.sequences[s].queries() == 0) continue;
      EXPECT_TRUE(same_bits(spoiled[s].out.at(0, 0).at(0, 0), clean[s].out.at(0, 0).at(0, 0)))
          << "sequence " << s << ", " << describe(placement);
    }
  });
}

TEST(AttentionBits, DoNotDependOnAHiddenNanValueEarlyInALongSequence) {
  if (backend::is_device()) GTEST_SKIP() << "a device needs finite V in masked keys";
  backend::settings().threads = 1;  // so that one task goes on past the NaN
  for (const int64_t queries : {1, 32}) {
    Scenario scenario = make_scenario({{{queries, 2000}}, 4, 1, 8});
    scenario.first().mask = filled(Format::boolean, {1, queries, 2000}, 1);
    scenario.first().mask.slice(2, 5, 1).fill(0);
    const Results clean = run(scenario);
    scenario.first().v[0].slice(1, 5, 1).fill(kNan);
    EXPECT_TRUE(same_bits(run(scenario), clean)) << queries << " queries";
  }
}

TEST(AttentionBits, WithChunkInvariantDoNotDependOnHowTheSequenceIsCut) {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    Random random(seed);
    const int64_t queries = 140;
    const int64_t cached = random.pick({0, 0, 450, 1990, 4050, 8150});
    const Sizes sizes{{{queries, cached + queries}}, 2 * random.integer(1, 4), 2, random.pick({16, 24, 32})};
    Scenario whole = random_scenario(sizes, random);
    whole.options.integer_query = random.chance(0.5);
    whole.explicit_positions = false;
    whole.options.query_start.reset();
    whole.options.causal = whole.options.chunk_invariant = true;
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + describe(whole));
    const Result want = run(whole, random_placement(random))[0];

    const SequenceData& all = whole.first();
    for (int64_t first = 0, count = 0; first < queries; first += count) {
      count = std::min<int64_t>(queries - first, random.pick({1, 1, 2, 13, 70}));
      const int64_t keys = cached + first + count;
      Scenario step = whole;
      step.first().q = all.q.slice(1, first, count);
      step.first().k = {all.k[0].slice(1, 0, keys)};
      step.first().v = {all.v[0].slice(1, 0, keys)};
      if (all.mask.present()) step.first().mask = all.mask.slice(1, first, count).slice(2, 0, keys);
      const Result got = run(step, {Route::paged, 64, seed})[0];
      ASSERT_TRUE(same_bits(got.out, want.out.slice(1, first, count))) << count << " tokens from " << first;
    }
  }
}

// The CPU has a prefill kernel for chunk_invariant on pools of floats, and none for listed pages.
TEST(AttentionBits, OfInvariantPrefillAreThoseOfTheDecodeKernel) {
  Random random(1);
  for (const int64_t dim : {5, 64, 100, 264}) {
    for (const Format format : kFloatFormats) {
      Scenario scenario = make_scenario({{{45, 500}}, 4, 2, dim, 40}, {Format::f32, format, format});
      scenario.options.causal = scenario.options.chunk_invariant = true;
      scenario.options.mass_page_size = 20;
      if (format == Format::f16) add_random_masks(scenario, Format::f32, true, random);
      EXPECT_TRUE(same_bits(run(scenario), run(scenario, {Route::listed}))) << describe(scenario);
    }
  }
}

TEST(AttentionBits, DoNotDependOnHugeOrNegativeStrides) {
  constexpr int64_t kHuge = int64_t{1} << 30;
  Random random(1);
  for (const int64_t queries : {1, 5}) {
    const Array q(Format::f16, random.normal({1, 16, queries, 24}));
    const Array k(Format::f16, random.normal({1, 1, 5, 24}));
    const Array v(Format::f16, random.normal({1, 1, 5, 24}));
    const Array want(Format::f16, q.shape());
    ASSERT_OK(backend::attention(q, k, v, want));
    for (const int64_t stride : {kHuge, int64_t{-1000}}) {
      const Layout far{0, 0, false, {0, 24, stride, 1}};
      const Array out(Format::f16, q.shape(), far);
      ASSERT_OK(backend::attention(q.copy(far), k.copy(far), v, out));
      EXPECT_TRUE(same_bits(out, want));
      ASSERT_OK(backend::attention(q, k, v.copy(far), out));
      EXPECT_TRUE(same_bits(out, want));
    }
  }
}

TEST(AttentionBits, DoNotDependOnAPageOffsetPassing32Bits) {
  Random random(2);
  const Array pool(Format::q8_0, random.normal({5, 2, 4, 32}));
  const Array far = pool.copy({0, 0, false, {(int64_t{1} << 30) + 2, 4 * 34, 34, 1}});
  const Array table = array(Format::i32, {1, 3}, {4, 0, 3});
  for (const int64_t queries : {1, 70}) {
    const Array q(Format::f32, random.normal({queries, 4, 32}));
    const Array want(Format::f32, q.shape());
    const Array out(Format::f32, q.shape());
    ASSERT_OK(backend::paged_attention(q, pool, pool, {table, indices({11}), indices({0, queries})}, want));
    ASSERT_OK(backend::paged_attention(q, far, far, {table, indices({11}), indices({0, queries})}, out));
    EXPECT_TRUE(same_bits(out, want));
  }
}

}  // namespace
}  // namespace tkern::test
