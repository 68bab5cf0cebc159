// The decode kernels' ways of loading tiles and of dividing heads and tasks.
#include <utility>

#include "cuda/same_bits.h"

namespace tkern::test {
namespace {

TEST(Decode, HasTheSameBitsOnEachWayOfLoadingATile) {
  for (const int64_t dim : {64, 96, 128, 256}) {
    for (const Format stored : kKvFormats) {
      const Format format = dim % 128 == 0 ? Format::bf16 : Format::f16;
      const Scenario scenario = make_scenario({{{1, 1100}, {3, 277}}, 6, 2, dim}, {format, stored, stored});
      const Results dense = run(scenario);
      EXPECT_TRUE(accurate(scenario, dense)) << describe(scenario);
      for (const Placement placement :
           {Placement{Route::listed, 16}, Placement{Route::paged, 5, 1}, Placement{Route::ragged}}) {
        EXPECT_TRUE(same_bits(run(scenario, placement), dense)) << describe(scenario) << describe(placement);
      }
    }
  }
}

TEST(Decode, WideHeadsHaveTheSameBitsWithVInsideKOrApart) {
  for (const Format stored : kKvFormats) {
    const Format format = stored == Format::f16 || stored == Format::q4_0 ? Format::f16 : Format::bf16;
    Scenario scenario = make_scenario({{{1, 530}, {2, 45}, {4, 20}}, 20, 1, 576}, {format, stored, stored});
    put_v_inside_k(scenario, 512);
    scenario.options.causal = true;
    scenario.k_scales = array(Format::f32, {1}, {0.5}), scenario.v_scales = array(Format::f32, {1}, {3});
    const Results inside = run(scenario);
    EXPECT_TRUE(accurate(scenario, inside)) << describe(scenario);
    EXPECT_TRUE(same_bits(run(scenario, {Route::paged, 5, 1}), inside)) << describe(scenario);
    scenario.v_inside_k = false;
    EXPECT_TRUE(same_bits(run(scenario, {Route::listed, 16}), inside)) << describe(scenario);
  }
}

TEST(Decode, WideHeadsNeedNotFillTheirWarps) {
  const std::pair<int64_t, int64_t> sizes[] = {{257, 257}, {512, 512}, {40, 300}, {700, 33}, {768, 768}};
  Random random(5);
  for (const auto& [dim, value_dim] : sizes) {
    for (int done = 0; done < 4;) {
      const Scenario scenario = random_scenario({{{1, 300}, {7, 30}}, 6, 2, dim, value_dim}, random);
      if (scenario.sequences[0].q.format == Format::f32) continue;
      const Placement placement = random_placement(random);
      EXPECT_TRUE(accurate(scenario, run(scenario, placement))) << describe(placement);
      ++done;
    }
  }
}

TEST(Decode, CompressedKeysMayRiseSlowlyOrLeap) {
  for (const Format format : {Format::f16, Format::bf16}) {
    for (const float scale : {0.5F, 3.0F, 1e4F}) {
      Scenario scenario = make_scenario({{{2, 700}}, 4, 1, 64}, {format, Format::q4_1, Format::q4_1});
      scenario.options.scale = scale;
      EXPECT_TRUE(accurate(scenario, run(scenario)));
    }
  }
}

TEST(Decode, LatentHeadsServeDraftsPromptsAndLongContexts) {
  for (const int64_t heads : {16, 128}) {
    Scenario scenario = causal_scenario(
        {{{1, heads == 16 ? 2100 : 300}, {2, 129}, {640 / heads, 64}}, heads, 1, 576}, Format::bf16);
    put_v_inside_k(scenario, 512);
    const Results together =
        expect_right_and_same_bits(scenario, {{Route::paged, 64}, {Route::csr, 16}, {Route::ragged}});
    expect_same_bits_alone(scenario, 0, together);
  }
}

TEST(Decode, APlainLatentStepHasTheBitsOfAnyOtherCall) {
  for (const Format stored : {Format::bf16, Format::fp8_e4m3}) {
    for (const bool causal : {false, true}) {
      Sizes sizes{{{1, 1100}, {0, 70}, {3, 2}, {1, 0}, {5, 1030}}, 20, 1, 576};
      sizes.lengths.resize(170, {1, 3});
      sizes.lengths.push_back({2, 130});
      Scenario scenario = make_scenario(sizes, {Format::bf16, stored, stored});
      put_v_inside_k(scenario, 512);
      scenario.options.causal = causal;
      const Results step = expect_right_and_same_bits(scenario, {{Route::paged, 64}, {Route::csr, 1}});
      scenario.options.window_left = 1 << 20;  // hides nothing, but needs the general scheduler
      EXPECT_TRUE(same_bits(run(scenario, {Route::paged, 64}), step)) << describe(scenario);
    }
  }
}

TEST(Decode, ManyDraftsHaveTheSameBitsInAStepAndInAnyOtherCall) {
  for (const int64_t dim : {64, 128, 256}) {
    Scenario scenario =
        causal_scenario({{{24, 2100}, {1, 700}, {0, 5}, {70, 40}, {9, 1030}}, 8, 2, dim}, Format::bf16);
    const Results step = expect_right_and_same_bits(scenario, {{Route::paged, 16}, {Route::ragged}});
    scenario.options.window_left = 1 << 20;
    EXPECT_TRUE(same_bits(run(scenario, {Route::paged, 16}), step)) << describe(scenario);
  }
}

TEST(Decode, DraftsShareTheirTilesToTheSameBits) {
  for (const int64_t dim : {64, 128}) {
    expect_right_and_same_bits(causal_scenario({{{4, 1500}, {3, 70}, {7, 600}}, 8, 2, dim}, Format::bf16),
                               {{Route::paged, 16}, {Route::paged, 1, 1}, {Route::listed, 16}});
  }
}

TEST(Decode, ASequenceHasTheSameBitsInTheQueueOfALargeCall) {
  for (const Format format : {Format::f32, Format::bf16}) {
    Sizes sizes{{{1, 3000}, {0, 50}, {5, 1100}}, 4, 2, 22};
    sizes.lengths.resize(1100, {1, 3});
    sizes.lengths.push_back({2, 700});
    const Scenario scenario = causal_scenario(sizes, format);
    const Results together = expect_right_and_same_bits(scenario, {{Route::csr}});
    for (const size_t s : {0U, 2U, 1100U}) expect_same_bits_alone(scenario, s, together);
  }
}

TEST(Decode, ABlockCanStepThroughManyTasksOfALongSequenceInALargeBatch) {
  Sizes sizes{{{1, 20000}, {7, 3000}}, 4, 2, 64};
  sizes.lengths.resize(300, {1, 2});
  const Scenario scenario = make_scenario(sizes, {Format::f16, Format::f16, Format::f16});
  const Results paged = run(scenario, {Route::csr});
  EXPECT_TRUE(accurate(scenario, paged));
  EXPECT_TRUE(same_bits(paged, run(scenario)));
}

}  // namespace
}  // namespace tkern::test
