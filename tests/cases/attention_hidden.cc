// What attention does with keys that no query sees: freed pages, long holes, and masks of whole rows.
#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

void expect_freeing_changes_nothing(const Scenario& scenario, Placement placement) {
  const Results kept = run(scenario, placement);
  placement.free_unseen = true;
  const Results freed = run(scenario, placement);
  EXPECT_TRUE(accurate(scenario, freed)) << describe(placement);
  EXPECT_TRUE(same_bits(kept, freed)) << describe(placement);
}

TEST(FreedPages, ThoseThatNoQuerySeesChangeNothing) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Scenario scenario = random_scenario(random_sizes(700, random), random);
    if (seed % 2 == 0) scenario.options.window = random.integer(1, 150);
    backend::settings().threads = random.pick({1, 3});
    const Route route = random.pick({Route::paged, Route::csr, Route::listed});
    expect_freeing_changes_nothing(scenario, {route, random.pick({1, 5, 16, 64}), seed});
  }
}

struct CachedMask {
  static constexpr int64_t kQueries = 40, kKeys = 300, kWords = 128 + 5 * kQueries * 5;
  Random random{3};
  Array mask = filled(Format::boolean, {kQueries, kKeys}, 1), cache = filled(Format::i32, {kWords}, 0);

  /// Whether a call with the cache has the bits of one without.
  AssertionResult changes_no_bit(int64_t dim) {
    const Array q(Format::f16, random.normal({1, 2, kQueries, dim})),
        kv(Format::f16, random.normal({1, 1, kKeys, dim}));
    const Array want(Format::f16, q.shape()), got(Format::f16, q.shape());
    AttentionOptions options;
    options.mask = mask;
    EXPECT_OK(backend::attention(q, kv, kv, want, options));
    options.mask_cache = cache;
    EXPECT_OK(backend::attention(q, kv, kv, got, options));
    return same_bits(got, want);
  }
};

TEST(MaskCache, ServesLayersOfAnyHeadSizeUntilItsFirstWordIsCleared) {
  CachedMask layers;
  layers.mask.slice(1, 100, 170).fill(0);
  for (const int64_t dim : {64, 64, 256, 128, 128}) EXPECT_TRUE(layers.changes_no_bit(dim)) << dim;
  layers.mask.slice(1, 0, 50).fill(0);
  if (backend::is_device()) {
    EXPECT_FALSE(layers.changes_no_bit(128)) << "the mask was read again";
  }
  layers.cache.slice(0, 0, 1).fill(0);
  EXPECT_TRUE(layers.changes_no_bit(128));
}

TEST(MaskCache, MustFitAMaskAndLieApart) {
  const CachedMask layers;
  const Array q = filled(Format::f32, {1, 1, CachedMask::kQueries, 8}, 1), out(Format::f32, q.shape());
  const Array kv = filled(Format::f32, {1, 1, CachedMask::kKeys, 8}, 1);
  AttentionOptions options;
  options.mask_cache = layers.cache;
  EXPECT_REJECTED("mask_cache: needs a mask", backend::attention(q, kv, kv, out, options));
  options.mask = layers.mask;
  options.mask_cache = layers.cache.slice(0, 1, CachedMask::kWords - 1);
  EXPECT_REJECTED("this mask needs 1128", backend::attention(q, kv, kv, out, options));
  options.mask_cache = layers.cache;
  options.kv_lens = layers.cache.slice(0, 0, 1);
  EXPECT_REJECTED("mask_cache", backend::attention(q, kv, kv, out, options));
}

TEST(FreedPages, MayLieBetweenTheWindowsOfTwoQueries) {
  Scenario scenario = make_scenario({{{2, 2000}}, 4, 2, 64}, {Format::f16, Format::f16, Format::f16});
  scenario.options.window = 20;
  scenario.explicit_positions = true;
  scenario.first().positions = {1900, 30};
  for (const Route route : {Route::paged, Route::listed})
    expect_freeing_changes_nothing(scenario, {route, 16});
}

TEST(FreedPages, EntriesBehindTheWindowAreNeverRead) {
  const Array v = array(Format::f32, {2, 1, 2, 1}, {0, 1, 2, 3});
  const Array q = filled(Format::f32, {1, 1, 1}, 0), out(Format::f32, q.shape());
  const Array pages = array(Format::i32, {1, 4}, {1e9, -5, 0, 1}), lengths = indices({8});
  AttentionOptions options;
  options.window = 3;
  ASSERT_OK(backend::paged_attention(q, v, v, {pages, lengths}, out, options));
  EXPECT_TRUE(near(out, std::vector<double>{2}, 1e-6));
}

TEST(FreedPages, OneThatAQuerySeesIsAnError) {
  if (backend::is_device()) GTEST_SKIP() << "a device does not check its tables";
  const Array v = filled(Format::f32, {1, 1, 2, 1}, 1);
  const Array q = filled(Format::f32, {1, 2, 1}, 0), out(Format::f32, q.shape());
  const Array pages = array(Format::i32, {1, 4}, {0, -1, -1, 0}), lengths = indices({8});
  const Array mask = filled(Format::boolean, {1, 2, 8}, 0);
  mask.slice(1, 1, 1).slice(2, 4, 1).fill(1);
  AttentionOptions options;
  options.mask = mask;
  EXPECT_REJECTED("page -1 at entry 2, but a query sees its key 4",
                  backend::paged_attention(q, v, v, {pages, lengths}, out, options));
  options = {};
  options.window = 3;
  EXPECT_REJECTED("page -1 at entry 2, but a query sees its key 5",
                  backend::paged_attention(q, v, v, {pages, lengths}, out, options));
}

TEST(Masks, LongHolesAreRightAndKeepTheBitsOfOneThread) {
  constexpr int64_t kKeys = 13'000;
  for (const Format format : {Format::boolean, Format::f32, Format::f16, Format::bf16}) {
    for (const int64_t queries : {1, 24}) {
      Scenario scenario = make_scenario({{{queries, kKeys}}, 4, 2, 16});
      scenario.options.mass_page_size = format == Format::f16 ? 100 : 0;
      const bool boolean = format == Format::boolean;
      const Array mask = filled(format, {4, queries, kKeys}, boolean ? 0 : -kInf);
      mask.slice(2, 1001, 300).fill(boolean ? 1 : 0);
      mask.slice(0, 3, 1).slice(2, 5000, 1).fill(2);
      mask.slice(1, 0, 1).slice(2, 12'100, 37).fill(boolean ? 255 : -0.5);
      scenario.first().mask = mask;
      backend::settings().threads = 1;
      const Results alone = run(scenario);
      EXPECT_TRUE(accurate(scenario, alone));
      backend::settings().threads = 5;
      EXPECT_TRUE(same_bits(alone, run(scenario, {Route::paged, 16})));
    }
  }
}

TEST(Masks, OneEntryStandsForEveryKey) {
  constexpr int64_t kKeys = 500;
  Random random(1);
  for (const Format format : {Format::boolean, Format::f32, Format::f16}) {
    for (const int64_t queries : {3, 60}) {
      const Array q(Format::f16, random.normal({1, 2, queries, 64})),
          kv(Format::f16, random.normal({1, 2, kKeys, 64}));
      Values entries({queries, 1}), rows({queries, kKeys});
      const double kinds[] = {0, format == Format::boolean ? 1 : -kInf, 2.5};
      for (int64_t i = 0; i < rows.size(); ++i) rows[i] = entries[i / kKeys] = kinds[i / kKeys % 3];
      const Array column(format, entries), expanded = column.at(1, 0).with_axis(1, kKeys);
      const Array want(Format::f16, q.shape()), want_sums(Format::f32, Shape{1, 2, queries}),
          whole(format, rows);
      AttentionOptions options;
      options.mask = whole, options.log_sum_exp = want_sums;
      ASSERT_OK(backend::attention(q, kv, kv, want, options));
      for (const Array& mask : {column, expanded}) {
        const Array out(Format::f16, q.shape()), sums(Format::f32, want_sums.shape());
        options.mask = mask, options.log_sum_exp = sums;
        ASSERT_OK(backend::attention(q, kv, kv, out, options));
        EXPECT_TRUE(same_bits(out, want) && same_bits(sums, want_sums));

        const Array starts = indices({0, queries}), key_starts = indices({0, kKeys});
        const Array ragged(Format::f16, q.shape()), keys = kv.at(0, 0).transposed(0, 1);
        options.log_sum_exp = {};
        ASSERT_OK(backend::ragged_attention(q.at(0, 0).transposed(0, 1), keys, keys, {starts, key_starts},
                                            ragged.at(0, 0).transposed(0, 1), options));
        EXPECT_TRUE(same_bits(ragged, want));
      }
    }
  }
}

}  // namespace
}  // namespace tkern::test
