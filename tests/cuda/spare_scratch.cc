// What prefill keeps in spare scratch: a mask's digest, and staged tiles. Without room it gives the same
// bits.
#include <cmath>

#include "cuda/same_bits.h"

namespace tkern::test {
namespace {

constexpr size_t kNoSpare = 2048;

/// Documents, a few keys that all queries see, and one entry in `holes` hidden at random.
Array block_mask(Format format, int64_t heads, const Lengths& lengths, int64_t holes, Random& random) {
  Values mask({heads, lengths.queries, lengths.keys});
  for (int64_t i = 0; i < mask.size(); ++i) {
    const int64_t key = i % lengths.keys, row = i / lengths.keys;
    const int64_t own = (row % lengths.queries / 50 + row / lengths.queries) * 300 % lengths.keys;
    const bool keeps =
        (key < 3 || (key >= own && key < own + 400)) && (holes == 0 || random.integer(0, holes) != 0);
    mask[i] = format == Format::boolean ? keeps : keeps ? 0 : -kInf;
  }
  return {format, mask};
}

TEST(PrefillDigest, HiddenPlainAndMixedTilesGiveTheBitsOfReadingEveryEntry) {
  Random random(1);
  int turn = 0;
  for (const int64_t dim : {64, 80, 128, 256, 320}) {
    for (const Format format : {Format::boolean, Format::f32, Format::f16, Format::bf16}) {
      const Lengths lengths{150, ++turn % 2 == 0 ? 1008 : 1001};
      Scenario scenario = causal_scenario({{lengths}, 4, 2, dim}, kHalves[turn % 2]);
      scenario.options.causal = turn % 3 == 0;
      scenario.first().mask =
          block_mask(format, turn % 5 < 2 ? 4 : 1, lengths, turn % 7 < 3 ? 2000 : 0, random);
      const Results digested = expect_right_and_same_bits(scenario, {{Route::dense}, {Route::paged, 16, 1}});
      EXPECT_TRUE(same_bits(run_with_scratch(scenario, {}, kNoSpare), digested)) << describe(scenario);
    }
  }
}

TEST(PrefillDigest, ALongMaskTakesSeveralTilesToABit) {
  const Lengths lengths{20, 70000};
  Scenario scenario = causal_scenario({{lengths}, 2, 1, 8}, Format::f16);
  scenario.options.chunk_invariant = true;  // so that one task has all the keys
  scenario.first().mask = filled(Format::boolean, {1, lengths.queries, lengths.keys}, 0);
  for (const int64_t first : {700, 33000, 69000}) scenario.first().mask.slice(2, first, 900).fill(1);
  expect_right_and_same_bits(scenario, {{Route::dense}});
}

TEST(PrefillStaging, AnyAmountOfScratchGivesTheSameBits) {
  int turn = 0;
  for (const Format stored : kKvFormats) {
    const int64_t dim = ++turn % 3 == 0 ? 192 : turn % 3 == 1 ? 128 : 320;
    Scenario scenario = make_scenario({{{140, 600}, {17, 30}, {150, 1000}}, 4, 2, dim, 128},
                                      {kHalves[turn % 2], stored, stored});
    scenario.options.causal = true;
    if (turn % 4 == 0) scenario.options.window = 300;
    const Placement placement{Route::paged, turn % 2 == 0 ? 1 : 16};
    const Results staged = expect_right_and_same_bits(scenario, {placement, {Route::listed, 16}});
    for (const size_t bytes : {kNoSpare, size_t{300000}, size_t{1500000}})
      EXPECT_TRUE(same_bits(run_with_scratch(scenario, placement, bytes), staged))
          << describe(scenario) << bytes;
  }
}

double relative_error(const Array& got, const Values& want) {
  const Values values = got.values();
  double errors = 0, squares = 0;
  for (int64_t i = 0; i < want.size(); ++i)
    errors += (values[i] - want[i]) * (values[i] - want[i]), squares += want[i] * want[i];
  return std::sqrt(errors / squares);
}

// Rounding q and the weights to fp8 costs each about 2.7% in the 2-norm.
TEST(PrefillInFp8, IsWithinItsStatedErrorAndHasTheSameBitsStagedOrNot) {
  for (const int64_t dim : {128, 80}) {
    Scenario scenario =
        make_scenario({{{200, 700}, {40, 45}}, 4, 2, dim},
                      {dim == 128 ? Format::bf16 : Format::f16, Format::fp8_e4m3, Format::fp8_e4m3});
    scenario.k_scales = array(Format::f32, {2}, {0.5, 1}),
    scenario.v_scales = array(Format::f32, {2}, {3, 0.25});
    scenario.sinks = array(Format::f32, {4}, {-1, 4, 0, 2});
    scenario.options.causal = true;
    scenario.options.precision = Precision::fast;
    const Results staged = run(scenario, {Route::paged});
    for (size_t s = 0; s < staged.size(); ++s) {
      const auto want = reference::attention(reference_input(scenario, scenario.sequences[s]));
      EXPECT_LT(relative_error(staged[s].out, want.out), 0.05);
      EXPECT_TRUE(near(staged[s].log_sum_exp, want.log_sum_exp, 0.15));
    }
    EXPECT_TRUE(same_bits(run_with_scratch(scenario, {Route::paged, 1}, kNoSpare), staged));
  }
}

}  // namespace
}  // namespace tkern::test
