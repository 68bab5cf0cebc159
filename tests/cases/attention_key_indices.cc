// Queries that name their own keys.
#include <algorithm>

#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

constexpr Route kIndexedRoutes[] = {Route::dense, Route::ragged,        Route::paged,
                                    Route::csr,   Route::csr_last_page, Route::listed};

Placement random_indexed_placement(Random& random) {
  Placement placement = random_placement(random);
  if (placement.route == Route::blocks) placement.route = Route::dense;
  placement.free_unseen = random.chance(0.4);
  return placement;
}

/// A GPU decodes listed pages to q's format first.
bool may_change_bits(const Scenario& scenario, const Placement& placement) {
  const SequenceData& first = scenario.sequences.front();
  return backend::is_device() && placement.route == Route::listed &&
         (first.k[0].format != first.q.format || first.v[0].format != first.q.format);
}

TEST(AttentionKeyIndices, AgreesWithFloat64WithAnyOptionsAndHasTheSameBitsAnywhere) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Scenario scenario = random_scenario(random_sizes(900, random), random);
    add_random_key_indices(scenario, random.pick({0, 1, 7, 50, 50, 200, 1100}), random.chance(0.3), random);
    for (SequenceData& each : scenario.sequences) {
      if (seed % 5 == 0)
        each.tree = Array(Format::boolean, random.uniform({each.queries(), each.queries()}, 0, 1));
    }
    const Results plain = run(scenario);
    ASSERT_TRUE(accurate(scenario, plain));
    backend::settings().threads = random.pick({1, 2, 7});
    const Placement placement = random_indexed_placement(random);
    const Results placed = run(scenario, placement);
    EXPECT_TRUE(may_change_bits(scenario, placement) ? accurate(scenario, placed) : same_bits(placed, plain))
        << describe(scenario) << "; " << describe(placement);
  }
}

TEST(AttentionKeyIndices, ARowIsASetAndHasTheBitsOfThoseKeysAlone) {
  for (const Format stored : {Format::bf16, Format::q8_0}) {
    Scenario scenario = make_scenario({{{1, 3000}}, 8, 2, 64}, {Format::bf16, stored, stored});
    Random random(1);
    std::vector<int64_t> keys = random.permutation(3000);
    keys.resize(900);
    Values& named = scenario.first().key_indices = Values({1, 1, 2000}, -1);
    const std::vector<int64_t> places = random.permutation(2000);
    for (size_t i = 0; i < 1500; ++i) named[places[i]] = static_cast<double>(keys[i % keys.size()]);

    Scenario alone = scenario;
    alone.first().key_indices = {};
    std::sort(keys.begin(), keys.end());
    for (std::vector<Array>* runs : {&alone.first().k, &alone.first().v}) {
      const Array all = runs->front();
      runs->clear();
      for (const int64_t key : keys) runs->push_back(all.slice(1, key, 1));
    }
    for (const Route route : {Route::dense, Route::paged})
      EXPECT_TRUE(same_bits(run(scenario, {route}), run(alone)));
  }
}

TEST(AttentionKeyIndices, MlaWithManyHeadsDecodesAndPrefills) {
  for (const Format stored : {Format::bf16, Format::fp8_e4m3}) {
    Scenario scenario = make_scenario({{{1, 900}, {3, 70}}, 128, 1, 576}, {Format::bf16, stored, stored});
    put_v_inside_k(scenario, 512);
    scenario.options.causal = true;
    Random random(2);
    add_random_key_indices(scenario, 64, false, random);
    EXPECT_TRUE(accurate(scenario, run(scenario, {Route::paged, 64})));
  }
}

TEST(AttentionKeyIndices, KeysMayLieAnywhereInALongContextAndBeMany) {
  Scenario scenario = make_scenario({{{2, 600'000}}, 2, 1, 2});
  Random random(3);
  add_random_key_indices(scenario, 5000, false, random);
  Values& named = scenario.first().key_indices;
  for (int64_t i = 0; i < 5000; ++i) named[i] = static_cast<double>(random.integer(0, 599'999));
  std::copy_n(std::vector<double>{599'999, 0, 262'144, 262'143}.begin(), 4, named.data.begin());
  EXPECT_TRUE(accurate(scenario, run(scenario)));
}

TEST(AttentionKeyIndices, KeysThatAreNotNamedMayHoldAnyBytes) {
  Scenario scenario = make_scenario({{{3, 200}}, 4, 2, 32}, {Format::f16, Format::f16, Format::f16});
  scenario.first().key_indices = Values({1, 3, 3}, {199, 100, -1, -1, -1, -1, 101, 100, 199});
  const Results clean = run(scenario);
  EXPECT_TRUE(near(clean[0].out.at(1, 1), Values({4, 32}), 0));
  for (const Array& rows : {scenario.first().k[0], scenario.first().v[0]}) {
    rows.slice(1, 0, 100).fill_bytes(0xFF);
    rows.slice(1, 102, 97).fill_bytes(0xFF);
  }
  for (const Route route : kIndexedRoutes) EXPECT_TRUE(same_bits(run(scenario, {route}), clean));
}

TEST(AttentionKeyIndices, PagesMayDifferInFormat) {
  Scenario scenario = make_scenario({{{2, 0}}, 4, 2, 64});
  Random random(4);
  for (std::vector<Array>* runs : {&scenario.first().k, &scenario.first().v}) {
    runs->clear();
    for (int page = 0; page < 20; ++page)
      runs->emplace_back(random.pick(kKvFormats), random.normal({2, 16, 64}));
  }
  add_random_key_indices(scenario, 150, false, random);
  EXPECT_TRUE(accurate(scenario, run(scenario, {Route::listed, 16})));
}

TEST(AttentionKeyIndices, NegativeStridesAndOneListForTheWholeBatchWork) {
  Random random(5);
  const Array q(Format::f16, random.normal({2, 2, 1, 16})), kv(Format::f16, random.normal({2, 1, 9, 16}));
  const Array want(q.format, q.shape()), got(q.format, q.shape());
  const Array each = array(Format::i32, {2, 1, 3}, {8, 0, 3, 8, 0, 3});
  AttentionOptions options;
  options.key_indices = each;
  ASSERT_OK(backend::attention(q, kv, kv, want, options));
  options.key_indices = each.at(0, 0);
  for (const Shape& strides : {Shape{-160, 0, 16, 1}, Shape{160, 0, -16, 1}, Shape{-16, 0, -32, 1}}) {
    const Array moved = kv.copy({0, 0, false, strides});
    ASSERT_OK(backend::attention(q, moved, moved, got, options));
    EXPECT_TRUE(same_bits(got, want)) << to_string(strides);
  }
}

TEST(AttentionKeyIndices, OnlyTheNamedKeysAreRead) {
  if (backend::is_device()) GTEST_SKIP() << "a device refuses a trace";
  Scenario scenario = make_scenario({{{1, 1600}}, 8, 2, 64}, {Format::f16, Format::f16, Format::f16});
  scenario.first().key_indices = Values({1, 1, 5}, {1599, 17, 30, 17, 800});
  Trace trace;
  scenario.options.trace = &trace;
  run(scenario, {Route::paged, 16});
  EXPECT_EQ(trace.payload_bytes, 2U * 4 * 256);
  EXPECT_EQ(trace.pages_visited, 2U * 3);
  EXPECT_EQ(trace.pages_skipped, 2U * 97);
}

TEST(AttentionKeyIndices, RejectsBadArguments) {
  const Array q = filled(Format::f32, {2, 4, 3, 8}, 1), kv = filled(Format::f32, {2, 2, 9, 8}, 1);
  const Array out(Format::f32, q.shape()), lengths = indices({9, 5}), mass(Format::f32, Shape{2, 4, 3, 1});
  AttentionOptions options;
  const auto attend = [&](const Array& lists) {
    options.key_indices = lists;
    return backend::attention(q, kv, kv, out, options);
  };
  const Array fives = filled(Format::i32, {3, 2}, 5), nines = filled(Format::i64, {3, 2}, 9);
  EXPECT_REJECTED("key_indices: token 0 names key 9, but sequence 0 has 9 keys", attend(nines));
  EXPECT_REJECTED("key_indices: token 0 names key -2", attend(filled(Format::i32, {3, 2}, -2)));
  EXPECT_REJECTED("key_indices: must be i32 or i64", attend(filled(Format::f32, {3, 2}, 1)));
  EXPECT_REJECTED("key_indices: must have rank 2 to 4", attend(indices({1, 2, 3})));
  EXPECT_REJECTED("one row to each query token", attend(fives.slice(0, 0, 2)));
  EXPECT_REJECTED("one row to each query token", attend(fives.with_axis(0, 3)));
  EXPECT_REJECTED("has 4 heads, but needs 1 or the 2 KV heads", attend(fives.with_axis(0, 4).with_axis(0)));
  Array inside_out = out.at(0, 0).at(0, 0);
  inside_out.format = Format::i32;
  EXPECT_REJECTED("out: overlaps key_indices", attend(inside_out));
  options.kv_lens = lengths;
  EXPECT_REJECTED("names key 5, but sequence 1 has 5 keys", attend(fives));
  options.page_mass = mass, options.mass_page_size = 16;
  EXPECT_REJECTED("key_indices: cannot be given together with page_mass", attend(fives));
}

TEST(AttentionKeyIndices, OnlyThePagesOfKeysThatAreSeenMustExist) {
  const Array q = filled(Format::f32, {1, 1, 8}, 1), pool = filled(Format::f32, {2, 1, 4, 8}, 3),
              out(q.format, q.shape());
  const Array pages = array(Format::i32, {1, 4}, {1, -1, 77, 0}), lengths = indices({16});
  AttentionOptions options;
  const auto attend = [&](double key) {
    const Array lists = array(Format::i32, {1, 2}, {15, key});
    options.key_indices = lists;
    return backend::paged_attention(q, pool, pool, {pages, lengths}, out, options);
  };
  EXPECT_REJECTED("names page -1 at entry 1, but a query sees its key 5", attend(5));
  EXPECT_REJECTED("names page 77 at entry 2", attend(9));
  EXPECT_REJECTED("names key 16, but sequence 0 has 16 keys", attend(16));
  EXPECT_OK(attend(2));
  options.window = 4;
  EXPECT_OK(attend(9));
  EXPECT_TRUE(near(out, Values({8}, 3), 1e-6));
  const BlockList<void> no_blocks;
  const Array lists = filled(Format::i32, {1, 2}, -1);
  options.key_indices = lists;
  EXPECT_REJECTED("key_indices: is not for block lists",
                  backend::block_attention(q, &no_blocks, 1, 1, out, options));
}

}  // namespace
}  // namespace tkern::test
