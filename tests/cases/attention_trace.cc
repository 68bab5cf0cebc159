// What attention reports about its own work: the trace and the mass of each page.
#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

constexpr int64_t kKeys = 6400;
constexpr uint64_t kKvHeads = 2;
constexpr uint64_t kPages = kKvHeads * kKeys / 16;
/// Of one key with a q8_0 K and a q4_1 V of 64 channels.
constexpr uint64_t kPayload = kKvHeads * (64 + 32);
constexpr uint64_t kMetadata = kKvHeads * (4 + 8);
/// No back end's key tile is longer.
constexpr uint64_t kTile = 256;

Scenario decode_step() {
  Scenario scenario =
      make_scenario({{{1, kKeys}}, 8, kKvHeads, 64}, {Format::f16, Format::q8_0, Format::q4_1});
  scenario.options.causal = true;
  return scenario;
}

Trace trace_of(Scenario scenario, Route route = Route::paged) {
  Trace trace;
  scenario.options.trace = &trace;
  run(scenario, {route, 16});
  return trace;
}

TEST(Trace, DecodeReadsEachByteOnceForAWholeGroup) {
  if (backend::is_device()) GTEST_SKIP() << "a device refuses a trace";
  const Scenario scenario = decode_step();
  for (const Route route : {Route::dense, Route::paged, Route::listed, Route::blocks}) {
    for (const int threads : {1, 7}) {
      backend::settings().threads = threads;
      const Trace trace = trace_of(scenario, route);
      EXPECT_EQ(trace.payload_bytes, kKeys * kPayload);
      EXPECT_EQ(trace.metadata_bytes, kKeys * kMetadata);
      EXPECT_TRUE(route == Route::dense || trace.pages_visited == kPages) << trace.pages_visited;
      EXPECT_EQ(trace.pages_skipped, 0U);
      EXPECT_GT(trace.peak_scratch_bytes, 0U);
      EXPECT_LE(trace.peak_scratch_bytes,
                backend::attention_scratch_bytes({1, 1, kKeys, 8, 64, 64, kKeys / 16}));
    }
  }
}

void expect_skips_all_but(const Scenario& scenario, uint64_t keys) {
  const Trace trace = trace_of(scenario);
  EXPECT_GE(trace.payload_bytes, keys * kPayload);
  EXPECT_LE(trace.payload_bytes, (keys + 2 * kTile) * kPayload);
  EXPECT_LE(trace.pages_visited, kKvHeads * (keys + 2 * kTile) / 16);
  EXPECT_EQ(trace.pages_visited + trace.pages_skipped, kPages);
}

TEST(Trace, WindowsChunksAndMasksSkipThePagesThatTheyHide) {
  if (backend::is_device()) GTEST_SKIP() << "a device refuses a trace";
  const Scenario whole = decode_step();
  Scenario scenario = whole;
  scenario.options.window = 500;
  expect_skips_all_but(scenario, 500);
  scenario.options.window = 0;
  scenario.options.chunk = 1000;
  expect_skips_all_but(scenario, 400);
  scenario.options.query_start = -1;
  expect_skips_all_but(scenario, 0);
  for (const Format format : {Format::boolean, Format::f16}) {
    scenario = whole;
    scenario.first().mask = filled(format, {1, 1, kKeys}, format == Format::boolean ? 0 : -kInf);
    scenario.first().mask.slice(2, 3000, 300).fill(1);
    expect_skips_all_but(scenario, 300);
  }
}

TEST(Trace, AddsUpAcrossCallsAndKeepsThePeak) {
  if (backend::is_device()) GTEST_SKIP() << "a device refuses a trace";
  Scenario scenario = decode_step();
  const Trace once = trace_of(scenario);
  Trace trace = once;
  scenario.options.trace = &trace;
  run(scenario, {Route::paged, 16});
  EXPECT_EQ(trace.payload_bytes, 2 * once.payload_bytes);
  EXPECT_EQ(trace.metadata_bytes, 2 * once.metadata_bytes);
  EXPECT_EQ(trace.pages_visited, 2 * once.pages_visited);
  EXPECT_EQ(trace.peak_scratch_bytes, once.peak_scratch_bytes);
}

TEST(PageMass, IsEachPagesShareWithTheSinkTakingTheRest) {
  for (const int64_t queries : {1, 130}) {
    Scenario scenario = make_scenario({{{queries, 11}, {1, 20}}});
    scenario.first().q.fill(0);
    scenario.sinks = filled(Format::f32, {1}, 0);
    scenario.options.mass_page_size = 4;
    scenario.first().mask =
        array(Format::boolean, {1, 11}, {0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1}).with_axis(1, queries);
    scenario.sequences[1].mask = filled(Format::boolean, {1, 1, 20}, 1);
    for (const Route route : {Route::ragged, Route::paged, Route::blocks}) {
      const Array mass = run(scenario, {route, 4})[0].page_mass;
      for (int64_t query = 0; query < queries; ++query)
        EXPECT_TRUE(near(mass.at(1, query), {0, 0.5, 0.375, 0, 0}, 0, 1e-6));
    }
  }
}

}  // namespace
}  // namespace tkern::test
