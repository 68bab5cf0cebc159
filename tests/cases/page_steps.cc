#include <cmath>

#include "support/errors.h"
#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

/// The views of some arrays, as the page steps take them.
class Views {
 public:
  explicit Views(const std::vector<Array>& arrays) : views_(arrays.begin(), arrays.end()) {}
  operator PageViews() const { return {views_.data(), static_cast<int64_t>(views_.size())}; }

 private:
  std::vector<ConstAnyView> views_;
};

/// One sequence, not causal, whose runs of keys are pages of any length, format and layout.
Scenario random_pages(Random& random) {
  const int64_t kv_heads = random.integer(1, 3);
  const int64_t dim = random.pick({1, 33, 64, 128, 200});
  const int64_t value_dim = random.pick<int64_t>({dim, 40});
  Scenario scenario;
  SequenceData& sequence = scenario.sequences.emplace_back();
  sequence.q =
      Array(random.pick(kFloatFormats),
            random.normal({random.pick({1, 1, 2, 7}), kv_heads * random.integer(1, 6), dim}), random.layout())
          .transposed(0, 1);
  for (int64_t left = random.pick({1, 3, 12}); left > 0; --left) {
    const int64_t tokens = random.pick({0, 1, 16, 16, 49, 130});
    sequence.k.emplace_back(random.pick(kKvFormats), random.normal({kv_heads, tokens, dim}), random.layout());
    sequence.v.push_back(
        Array(random.pick(kKvFormats), random.normal({tokens, kv_heads, value_dim}), random.layout())
            .transposed(0, 1));
  }
  scenario.k_scales = Array(Format::f32, random.uniform({kv_heads}, 0.5, 2));
  scenario.v_scales = Array(Format::f32, random.uniform({1}, 0.5, 2));
  if (random.chance(0.3)) scenario.options.scale = 0.05F;
  return scenario;
}

PageStepOptions options_of(const Scenario& scenario) {
  return {scenario.options.scale, {scenario.k_scales, scenario.v_scales}};
}

struct Step {
  Array logits, weights, out;  ///< [query, head, ...].
};

Step new_step(const SequenceData& sequence, Random& random) {
  const Shape rows{sequence.queries(), sequence.q.extents[0], sequence.keys()};
  return {Array(Format::f32, rows, random.layout()), Array(Format::f32, rows, random.layout()),
          Array(Format::f32, Shape{rows[0], rows[1], sequence.v[0].width()}, random.layout())};
}

Status decode(const SequenceData& sequence, const Step& step, const PageStepOptions& options) {
  return backend::decode_step(sequence.q.transposed(0, 1), Views(sequence.k), Views(sequence.v), step.logits,
                              step.weights, step.out, options);
}

/// Each logit is within four roundings of the sum of its products' magnitudes.
AssertionResult logits_are_accurate(const Array& logits, const reference::AttentionInput& input) {
  Values want(logits.shape());
  Values tolerance = want;
  const int64_t heads = input.q.shape[0];
  for (int64_t i = 0; i < want.size(); ++i) {
    const int64_t head = i / want.width() % heads;
    const double* q = &input.q(head, i / want.width() / heads, 0);
    const double* k = &input.k(head / (heads / input.k.shape[0]), i % want.width(), 0);
    double sum = 0;
    double magnitude = 0;
    for (int64_t c = 0, dim = input.q.width(); c < dim; ++c)
      sum += q[c] * k[c], magnitude += std::abs(q[c] * k[c]);
    want[i] = input.scale * sum;
    tolerance[i] = 4 * 0x1p-23 * input.scale * magnitude;
  }
  return near(logits, want, tolerance);
}

TEST(PageSteps, DecodeStepAgreesWithFloat64AndWithItsTwoHalves) {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Scenario scenario = random_pages(random);
    const SequenceData& sequence = scenario.first();
    const Step step = new_step(sequence, random);
    ASSERT_OK(decode(sequence, step, options_of(scenario)));
    EXPECT_TRUE(logits_are_accurate(step.logits, reference_input(scenario, sequence)));
    scenario.options.mass_page_size = 1;  // the weights are the mass of pages of one key
    EXPECT_TRUE(accurate(scenario, {{step.out.transposed(0, 1), {}, step.weights.transposed(0, 1)}}));

    backend::settings().threads = random.pick({1, 2, 9});
    const Step halves = new_step(sequence, random);
    halves.out.fill(0);
    ASSERT_OK(backend::score_pages(sequence.q.transposed(0, 1), Views(sequence.k), halves.logits,
                                   options_of(scenario)));
    ASSERT_OK(backend::mix_pages(step.weights, Views(sequence.v), halves.out, options_of(scenario)));
    EXPECT_TRUE(same_bits(halves.logits, step.logits));
    EXPECT_TRUE(near(halves.out, step.out.values(), 0));

    Step in_place = new_step(sequence, random);
    in_place.weights = in_place.logits;
    ASSERT_OK(decode(sequence, in_place, options_of(scenario)));
    EXPECT_TRUE(same_bits(in_place.weights, step.weights));
    EXPECT_TRUE(same_bits(in_place.out, step.out));
  }
}

TEST(PageSteps, KnownLogitsAreUsedAndTheirKeysGoUnread) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Scenario scenario = random_pages(random);
    const SequenceData& sequence = scenario.first();
    const Step want = new_step(sequence, random);
    PageStepOptions options = options_of(scenario);
    ASSERT_OK(decode(sequence, want, options));

    std::vector<Array> known;
    for (const Array& page : sequence.k) {
      known.emplace_back();
      if (random.chance(0.5)) continue;
      known.back() = Array(Format::f32, Shape{sequence.queries(), sequence.q.extents[0], page.extents[1]},
                           random.layout());
      ASSERT_OK(backend::score_pages(sequence.q.transposed(0, 1), Views({page}), known.back(), options));
      page.fill_bytes(0xFF);
    }
    const Views known_views(known);
    options.known_logits = known_views;
    const Step got = new_step(sequence, random);
    ASSERT_OK(decode(sequence, got, options));
    EXPECT_TRUE(same_bits(got.logits, want.logits));
    EXPECT_TRUE(same_bits(got.weights, want.weights));
    EXPECT_TRUE(same_bits(got.out, want.out));
  }
}

TEST(PageSteps, MixAddsToTheAccumulator) {
  const Array out = array(Format::f32, {1, 2, 2}, {100, 200, 300, 400});
  const Array page = array(Format::f16, {1, 2, 2}, {1, 2, 3, 4});
  const Array weights = array(Format::f32, {1, 2, 2}, {1, 0.5, -1, 2});
  ASSERT_OK(backend::mix_pages(weights, Views({page}), out));
  EXPECT_TRUE(near(out, {102.5, 204, 305, 406}, 0));
  ASSERT_OK(backend::mix_pages(weights.slice(2, 0, 0), {}, out));
  EXPECT_TRUE(near(out, {102.5, 204, 305, 406}, 0));
}

/// A decode step of one row over one page whose logits are given.
void expect_step(const Values& logits, const Values& values, double want, double tolerance) {
  const int64_t tokens = logits.size();
  const std::vector<Array> known{array(Format::f32, {1, 1, tokens}, logits.data)};
  const std::vector<Array> pages{array(Format::f32, {1, tokens, 1}, values.data)};
  const Array weights(Format::f32, Shape{1, 1, tokens});
  const Array out(Format::f32, Shape{1, 1, 1});
  ASSERT_OK(backend::decode_step(filled(Format::f32, {1, 1, 1}, 1), Views(pages), Views(pages), weights,
                                 weights, out, {{}, {}, Views(known)}));
  EXPECT_TRUE(near(out, {want}, tolerance));
}

TEST(PageSteps, EdgesAreThoseOfAttention) {
  expect_step(Values({0}), Values({0}), 0, 0);
  expect_step(Values({2}, -kInf), Values({2}, 3), 0, 0);
  expect_step({{3}, {3e38, -3e38, 3e38}}, {{3}, {1, 100, 3}}, 2, 0);
  expect_step({{2}, {0, kNan}}, Values({2}, 3), kNan, 0);
  Values logits({131072}, -17);
  Values values({131072}, 0);
  logits[0] = 0;
  values[0] = 1;
  expect_step(logits, values, 0.994603, 1e-6);
  expect_step(logits, Values({131072}, 1), 1, 1e-5);
}

struct StepArguments {
  Array q = filled(Format::f32, {2, 4, 8}, 1);
  std::vector<Array> keys{filled(Format::f16, {2, 3, 8}, 1), filled(Format::q8_0, {2, 2, 8}, 1)};
  std::vector<Array> values{filled(Format::f32, {2, 3, 6}, 1), filled(Format::q4_0, {2, 2, 6}, 1)};
  std::vector<Array> known;
  Array logits = filled(Format::f32, {2, 4, 5}, 1);
  Array weights = logits.copy();
  Array out = filled(Format::f32, {2, 4, 6}, 1);
};

struct StepCall : StepArguments {
  [[nodiscard]] Status call() const {
    return backend::decode_step(q, Views(keys), Views(values), logits, weights, out, {{}, {}, Views(known)});
  }
};

struct ScoreCall : StepArguments {
  [[nodiscard]] Status call() const {
    return backend::score_pages(q, Views(keys), logits, {{}, {}, Views(known)});
  }
};

struct MixCall : StepArguments {
  [[nodiscard]] Status call() const { return backend::mix_pages(weights, Views(values), out); }
};

TEST(PageSteps, MismatchedPagesTokensAndLogitsAreNamed) {
  ASSERT_OK(StepCall().call());
  expect_errors<StepCall>({
      SPOIL("value_pages: there are 1, but 2 key pages", c.values.pop_back()),
      SPOIL("value_pages: page 0 has 2 tokens, but its key page has 3", std::swap(c.values[0], c.values[1])),
      SPOIL("key_pages: page 1 has shape [1, 2, 8]", c.keys[1] = c.keys[1].slice(0, 0, 1)),
      SPOIL("key_pages: page 0 has shape [2, 3, 7]", c.keys[0] = c.keys[0].slice(2, 0, 7)),
      SPOIL("value_pages: page 0 has shape [1, 3, 6]", c.values[0] = c.values[0].slice(0, 0, 1)),
      SPOIL("key_pages: data is null", c.keys[1].data = nullptr),
      SPOIL("logits: must have shape [2, 4, 5]", c.logits = c.logits.slice(2, 0, 4)),
      SPOIL("weights: must have shape [2, 4, 5]", c.weights = c.weights.slice(2, 0, 4)),
      SPOIL("out: must have shape", c.out = c.out.slice(0, 0, 1)),
      SPOIL("out: must be f32", c.out.format = Format::f16),
      SPOIL("known_logits: there are 1, but 2 pages", c.known = {Array()}),
      SPOIL("known_logits: must have shape [2, 4, 2]",
            c.known = {Array(), filled(Format::f32, {2, 4, 3}, 1)}),
      SPOIL("logits: overlaps known_logits", c.known = {Array(), c.logits.slice(2, 0, 2)}),
      SPOIL("overlaps", c.weights = c.out.slice(2, 0, 5)),
      SPOIL("weights: overlaps key_pages", c.weights = filled(Format::f32, {2, 4, 8}, 1),
            c.keys[0] = c.weights.slice(1, 0, 3), c.weights = c.weights.slice(2, 0, 5)),
      SPOIL("key_pages: their length overflows",
            c.keys[0] = c.keys[0].at(1, 0).with_axis(1, int64_t{1} << 48),
            c.keys.assign(257, Array(c.keys[0])), c.values.resize(257)),
      SPOIL("out: overlaps q", c.out = c.q.slice(2, 0, 6)),
      SPOIL("out: overlaps value_pages", c.values[0] = c.out.slice(1, 0, 3)),
  });
  ASSERT_OK(ScoreCall().call());
  expect_errors<ScoreCall>({
      SPOIL("known_logits: is only for decode_step", c.known.resize(2)),
      SPOIL("q: its 3 heads must be a multiple", c.q = c.q.slice(1, 0, 3),
            c.logits = c.logits.slice(1, 0, 3)),
      SPOIL("logits: must have shape [2, 4, 3]", c.keys.pop_back()),
  });
  ASSERT_OK(MixCall().call());
  expect_errors<MixCall>({
      SPOIL("weights: must have shape [2, 4, 3]", c.values.pop_back()),
      SPOIL("out: overlaps weights", c.weights = c.out.slice(2, 0, 5)),
  });
  const StepCall valid;
  EXPECT_REJECTED("key_pages: views is null", backend::score_pages(valid.q, {nullptr, 1}, valid.logits));
  EXPECT_REJECTED("key_pages: count must not be negative",
                  backend::score_pages(valid.q, {nullptr, -1}, valid.logits));
}

TEST(PageSteps, TraceCountsThePagesThatAreRead) {
  if (backend::is_device()) GTEST_SKIP() << "a device refuses a trace";
  StepCall step;
  step.known = {filled(Format::f32, {2, 4, 3}, 0), Array()};
  Trace trace;
  ASSERT_OK(backend::decode_step(step.q, Views(step.keys), Views(step.values), step.logits, step.weights,
                                 step.out, {{}, {}, Views(step.known), &trace}));
  // For each of two heads: two q8_0 keys, three f32 values and two q4_0 values.
  EXPECT_EQ(trace.payload_bytes, 2U * (2 * 32 + 3 * 24 + 2 * 16));
  EXPECT_EQ(trace.metadata_bytes, 2U * (2 * 2 + 2 * 2));
  EXPECT_EQ(trace.pages_visited, 2U * 3);
  EXPECT_EQ(trace.pages_skipped, 2U);
}

}  // namespace
}  // namespace tkern::test
