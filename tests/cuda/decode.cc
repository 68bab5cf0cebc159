// The decode kernels' ways of loading tiles and of dividing heads and tasks.
#include <utility>

#include "support/scenario.h"
#include "support/test.h"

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
