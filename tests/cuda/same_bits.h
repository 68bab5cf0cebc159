// What the tests of the attention kernels share.
#pragma once

#include <vector>

#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {

inline constexpr Format kHalves[] = {Format::f16, Format::bf16};

inline Scenario causal_scenario(const Sizes& sizes, Format format, uint64_t seed = 1) {
  Scenario scenario = make_scenario(sizes, {format, format, format}, seed);
  scenario.options.causal = true;
  return scenario;
}

inline Results expect_right_and_same_bits(const Scenario& scenario,
                                          const std::vector<Placement>& placements) {
  Results first = run(scenario, placements[0]);
  EXPECT_TRUE(accurate(scenario, first)) << describe(scenario);
  for (size_t i = 1; i < placements.size(); ++i) {
    EXPECT_TRUE(same_bits(run(scenario, placements[i]), first))
        << describe(scenario) << describe(placements[i]);
  }
  return first;
}

inline Results run_with_scratch(const Scenario& scenario, const Placement& placement, size_t bytes) {
  backend::settings().scratch_bytes = bytes;
  Results results = run(scenario, placement);
  backend::settings().scratch_bytes.reset();
  return results;
}

inline void expect_same_bits_alone(const Scenario& scenario, size_t s, const Results& together) {
  Scenario alone = scenario;
  alone.sequences = {scenario.sequences[s]};
  EXPECT_TRUE(same_bits(run(alone)[0], together[s])) << "sequence " << s << " of " << describe(scenario);
}

}  // namespace tkern::test
