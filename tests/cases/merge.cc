#include <cmath>

#include "support/errors.h"
#include "support/scenario.h"
#include "support/test.h"

namespace tkern::test {
namespace {

struct Part {
  double out, log_sum_exp;
};

void expect_merged(const std::vector<Part>& given, Part want) {
  std::vector<Array> arrays;
  std::vector<AttentionPart> parts;
  for (const Part& part : given) {
    arrays.push_back(filled(Format::f32, {1, 1}, part.out));
    arrays.push_back(filled(Format::f32, {1}, part.log_sum_exp));
    parts.push_back({arrays.end()[-2], arrays.back()});
  }
  const Array out(Format::f32, Shape{1, 1});
  const Array log_sum_exp(Format::f32, Shape{1});
  ASSERT_OK(backend::merge_attention(parts.data(), static_cast<int64_t>(parts.size()), out, log_sum_exp));
  EXPECT_TRUE(near(out, {want.out}, 0, 3e-7));
  EXPECT_TRUE(near(log_sum_exp, {want.log_sum_exp}, 0, 3e-7));
}

TEST(Merge, EmptyPartsAreNotRead) {
  expect_merged({}, {0, -kInf});
  expect_merged({{0, -kInf}, {0, -kInf}}, {0, -kInf});
  expect_merged({{0, -kInf}, {3, 0}}, {3, 0});
  expect_merged({{3, 0}, {kNan, -kInf}}, {3, 0});
}

TEST(Merge, AnyFiniteLogSumExpWorks) {
  expect_merged({{1, 0}, {4, std::log(2.0)}}, {3, std::log(3.0)});
  expect_merged({{1, 3e38}, {4, -3e38}}, {1, 3e38});
  expect_merged({{1, -3e38}, {3, -3e38}}, {2, -3e38});
  expect_merged({{1, -1000}, {3, -1000}}, {2, -1000 + std::log(2.0)});
}

TEST(Merge, NanInAPartSpoilsTheRow) {
  expect_merged({{kNan, kNan}, {3, 0}}, {kNan, kNan});
  expect_merged({{3, 0}, {1, kNan}}, {kNan, kNan});
  expect_merged({{3, 0}, {kNan, 0}}, {kNan, std::log(2.0)});
}

TEST(Merge, SplitAndMergedEqualsWhole) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Sizes sizes = random_sizes(400, random);
    sizes.lengths.resize(1);
    Scenario whole = random_scenario(sizes, random);
    whole.options.mass_page_size = 0;
    whole.options.chunk = 0;  // chunks count from the first key, which the parts do not share
    whole.out_format = Format::f32;
    const SequenceData& all = whole.first();

    Results results;
    for (int64_t first = 0, left = random.integer(1, 5); left > 0; --left) {
      const int64_t keys = left == 1 ? all.keys() - first : random.integer(0, all.keys() - first);
      Scenario part = whole;
      part.first().k = {all.k[0].slice(1, first, keys)};
      part.first().v = {all.v[0].slice(1, first, keys)};
      if (all.mask.present()) part.first().mask = all.mask.slice(2, first, keys);
      part.first().positions = query_positions(whole, all);
      for (int64_t& position : part.first().positions) position -= first;
      part.explicit_positions = true;
      part.options.query_start.reset();
      if (!results.empty()) part.sinks = {};
      Placement placement = random_placement(random);
      placement.with_log_sum_exp = true;
      results.push_back(run(part, placement)[0]);
      first += keys;
    }
    std::vector<AttentionPart> parts;
    for (const Result& result : results) parts.push_back({result.out, result.log_sum_exp.at(2, 0)});
    const Result fresh{Array(random.pick(kFloatFormats), results[0].out.shape(), random.layout()),
                       Array(Format::f32, results[0].log_sum_exp.shape(), random.layout()),
                       {}};
    const Result merged = random.chance(0.3) ? results.back() : fresh;
    ASSERT_OK(backend::merge_attention(parts.data(), static_cast<int64_t>(parts.size()), merged.out,
                                       merged.log_sum_exp.at(2, 0)));
    EXPECT_TRUE(accurate(whole, {merged}));
  }
}

TEST(Merge, TakesEveryRankAndMixedFormats) {
  Random random(1);
  for (const Shape& rows : {Shape{700}, Shape{3, 5}, Shape{2, 3, 4}}) {
    for (const int64_t dim : {1, 33, 1024}) {
      Shape shape = rows;
      shape.push_back(dim);
      const Array a(Format::f16, random.normal(shape), random.layout());
      const Array b(Format::bf16, random.normal(shape), random.layout());
      const Array a_log(Format::f32, random.normal(rows), random.layout());
      const Array b_log(Format::f32, random.normal(rows), random.layout());
      Values want = a.values();
      const Values other = b.values();
      const Values a_logs = a_log.values();
      const Values b_logs = b_log.values();
      for (int64_t i = 0; i < want.size(); ++i) {
        want[i] += (other[i] - want[i]) / (1 + std::exp(a_logs[i / dim] - b_logs[i / dim]));
      }
      const AttentionPart parts[] = {{a, a_log}, {b, b_log}};
      const Array out(Format::f32, shape, random.layout());
      ASSERT_OK(backend::merge_attention(parts, 2, out));
      EXPECT_TRUE(near(out, want, 1e-6));
    }
  }
}

TEST(Merge, AnOutputLargerThanTheCachesHasTheSameBits) {
  Random random(2);
  constexpr int64_t kDim = 232;  // whole batches, whole vectors and, with 16 lanes, a part of one
  for (const Format format : {Format::f32, Format::bf16}) {
    const int64_t rows = (16 << 20) / row_bytes(format, kDim) + 1;
    const Array a(format, random.normal({kDim})), b(format, random.normal({kDim}));
    const Array a_log = filled(Format::f32, {rows}, 1), b_log = filled(Format::f32, {rows}, 2);
    const auto merge_into = [&](const Array& out) {
      const int64_t count = out.extents[0];
      const AttentionPart parts[] = {{a.with_axis(0, count), a_log.slice(0, 0, count)},
                                     {b.with_axis(0, count), b_log.slice(0, 0, count)}};
      return backend::merge_attention(parts, 2, out);
    };
    const Array want(format, Shape{1, kDim}), out(format, Shape{rows, kDim}, {0, 16 / row_bytes(format, 1)});
    ASSERT_OK(merge_into(want));
    ASSERT_OK(merge_into(out));
    for (const int64_t row : {int64_t{0}, rows / 2, rows - 1})
      EXPECT_TRUE(same_bits(out.slice(0, row, 1), want));
  }
}

struct MergeCall {
  Array part = filled(Format::f32, {3, 8}, 1);
  Array part_log = filled(Format::f32, {3}, 1);
  Array out = part.copy();
  Array log_sum_exp = part_log.copy();
  int64_t count = 2;
  bool null_parts = false;

  [[nodiscard]] Status call() const {
    const AttentionPart parts[] = {{part, part_log}, {part, part_log}};
    return backend::merge_attention(null_parts ? nullptr : parts, count, out, log_sum_exp);
  }
};

TEST(Merge, BadArgumentsAreNamed) {
  ASSERT_OK(MergeCall().call());
  expect_errors<MergeCall>({
      SPOIL("count: must not be negative", c.count = -1),
      SPOIL("parts: is null", c.null_parts = true),
      SPOIL("out: must have rank 2 to 4", c.out = c.out.at(0, 0)),
      SPOIL("out: the head size must be 1 to 1024", c.out = Array(Format::f32, Shape{3, 1025})),
      SPOIL("a part's out: must have shape [3, 8]", c.part = c.part.slice(1, 0, 7)),
      SPOIL("a part's out: data is null", c.part.data = nullptr),
      SPOIL("a part's log_sum_exp: must have shape [3]", c.part_log = c.part_log.slice(0, 0, 2)),
      SPOIL("a part's log_sum_exp: must have rank 1", c.part_log = {}),
      SPOIL("log_sum_exp: must be f32", c.log_sum_exp.format = Format::f16),
      SPOIL("log_sum_exp: overlaps out", c.log_sum_exp = c.out.at(1, 0)),
      SPOIL("out: overlaps a part's out without", c.out = c.part, c.out.format = Format::f16),
  });
}

}  // namespace
}  // namespace tkern::test
