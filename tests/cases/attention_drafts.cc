// Tree masks for drafts, and windows whose two sides differ.
#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

/// Each draft sees itself and its ancestors.
Array random_tree(int64_t drafts, Random& random) {
  Values tree({drafts, drafts});
  for (int64_t node = 0; node < drafts; ++node) {
    const int64_t parent = random.integer(-1, node - 1);
    for (int64_t j = 0; j <= parent; ++j) tree(node, j) = tree(parent, j);
    tree(node, node) = 1;
  }
  return {Format::boolean, tree};
}

TEST(TreeMask, HidesOtherBranchesWithAnyOptions) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Random random(seed);
    Scenario scenario = random_scenario(random_sizes(seed % 5 == 0 ? 3000 : 300, random), random);
    for (SequenceData& sequence : scenario.sequences) sequence.tree = random_tree(sequence.queries(), random);
    Placement placement = random_placement(random);
    if (placement.route == Route::blocks) placement.route = Route::paged;
    EXPECT_TRUE(accurate(scenario, run(scenario, placement)))
        << describe(scenario) << "; " << describe(placement);
  }
}

TEST(TreeMask, NanKeyOfASiblingReachesNoOtherDraft) {
  Scenario scenario = make_scenario({{{3, 200}}, 4, 2, 64}, {Format::f16, Format::f16, Format::f16});
  scenario.options.causal = true;
  scenario.first().tree = array(Format::boolean, {3, 3}, {1, 0, 0, 1, 1, 0, 1, 0, 1});
  const Array before = run(scenario, {Route::paged})[0].out;
  scenario.first().k[0].at(1, 198).assign(Values({2, 64}, kNan));
  const Array after = run(scenario, {Route::paged})[0].out;
  EXPECT_TRUE(same_bits(after.at(1, 2), before.at(1, 2)));
  EXPECT_TRUE(near(after.at(1, 1), Values({4, 64}, kNan), 0));
}

TEST(TwoSidedWindow, CountsTheKeysBesideTheQuerysOwn) {
  Scenario scenario = make_scenario({{{5, 5}}});
  scenario.first().q = filled(Format::f32, {1, 5, 1}, 0);
  scenario.first().v = {array(Format::f32, {1, 5, 1}, {0, 1, 2, 3, 4})};
  scenario.options.window_left = 0, scenario.options.window_right = 2;
  EXPECT_TRUE(near(run(scenario)[0].out, {1, 2, 3, 3.5, 4}, 1e-6));
  scenario.options.window_left = INT64_MAX, scenario.options.window_right = 1;
  EXPECT_TRUE(near(run(scenario)[0].out, {0.5, 1, 1.5, 2, 2}, 1e-6));
}

}  // namespace
}  // namespace tkern::test
