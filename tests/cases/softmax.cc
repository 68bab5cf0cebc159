#include "support/rows.h"

namespace tkern::test {
namespace {

/// Logits of size 10 are rounded to 1e-6 in f32, and so are the weights.
AssertionResult softmax_accurate(const Array& got, const Values& want) {
  return got.format == Format::f32 ? near(got, want, 0, 3e-6) : within_ulps(got, want, 1);
}

/// Broadcasts over a random choice of the leading axes, and hides about a third of the keys.
Array random_softmax_mask(Random& random, Format format, Shape shape) {
  for (size_t axis = 0; axis < 3; ++axis) shape[axis] = random.chance(0.5) ? 1 : shape[axis];
  Values mask = random.normal(shape);
  for (double& value : mask.data) {
    const bool kept = random.chance(0.7);
    value = format == Format::boolean ? (kept ? 1 : 0) : (kept ? value : -kInf);
  }
  return {format, mask, random.layout()};
}

Values as_bias(const Array& mask) {
  Values bias = mask.values();
  for (double& value : bias.data) {
    if (mask.format == Format::boolean) value = value != 0 ? 0 : -kInf;
  }
  return bias;
}

TEST(Softmax, AgreesWithFloat64UnderEveryKindOfMask) {
  Random random(1);
  for (const Format format : kFloatFormats) {
    for (const int64_t keys : {1, 7, 33, 64, 769, 8193, 17001}) {
      for (const Format mask_format :
           {Format::boolean, Format::f32, Format::f16, Format::bf16, Format::i32}) {
        const Shape shape =
            keys > 1000 ? Shape{1, 1, 2, keys} : Shape{2, 3, random.integer(1, keys > 100 ? 2 : 11), keys};
        const Array scores(format, random.normal(shape, 2), random.layout());
        const Array mask =
            mask_format == Format::i32 ? Array() : random_softmax_mask(random, mask_format, shape);
        const Array y(format, shape, random.layout());
        const SoftmaxOptions options{random.pick({1.0F, 0.125F, -0.7F}), mask, random.chance(0.5)};
        SCOPED_TRACE(describe(scores) + ", mask " + format_name(mask_format));
        ASSERT_OK(backend::softmax(scores, y, options));
        EXPECT_TRUE(softmax_accurate(
            y, reference::softmax(scores.values(), as_bias(mask), options.scale, options.causal)));
        ASSERT_OK(backend::softmax(scores, scores, options));
        EXPECT_TRUE(same_bits(scores, y));
      }
    }
  }
}

TEST(Softmax, OneMaskEntryStandsForEveryKey) {
  for (const Array& column :
       {array(Format::boolean, {2, 1}, {1, 0}), array(Format::f32, {2, 1}, {3, -kInf})}) {
    for (const Array& mask : {column, column.at(1, 0).with_axis(1, 64)}) {
      const Array scores = filled(Format::f32, {2, 64}, 1);
      ASSERT_OK(backend::softmax(scores, scores, {1.0F, mask}));
      EXPECT_TRUE(near(scores.at(0, 0), Values({64}, 1.0 / 64), 1e-8));
      EXPECT_TRUE(near(scores.at(0, 1), Values({64}, 0), 0));
    }
  }
}

TEST(Softmax, FiniteMaskValuesAreAdded) {
  const Array scores = filled(Format::f32, {2, 2}, 0);
  const Array mask = array(Format::f32, {2, 2}, {0, -1, -3.4e38, -3.4e38});
  ASSERT_OK(backend::softmax(scores, scores, {1.0F, mask}));
  EXPECT_TRUE(near(scores, {0.7310586, 0.2689414, 0.5, 0.5}, 2e-7));
}

TEST(Softmax, RowWithNoVisibleKeyIsZeroAndHiddenNanDoesNotMatter) {
  for (const Format format : kFloatFormats) {
    const Array scores = array(format, {5, 2}, {1, 3, 0, kNan, kNan, 0, kNan, -kInf, -kInf, -kInf});
    const Array additive = array(format, {5, 2}, {-kInf, -kInf, 0, -kInf, 0, 0, 0, 0, 0, 0});
    const Array boolean = array(Format::boolean, {5, 2}, {0, 0, 1, 0, 1, 1, 1, 1, 1, 1});
    for (const Array& mask : {additive, boolean}) {
      const Array y(format, scores.shape());
      ASSERT_OK(backend::softmax(scores, y, {1.0F, mask}));
      EXPECT_TRUE(near(y, {0, 0, 1, 0, kNan, kNan, kNan, kNan, 0, 0}, 0));
    }
  }
}

TEST(Softmax, CausalQueriesAreTheLastTokens) {
  const Array few = array(Format::f32, {2, 4}, {0, 0, 0, kNan, 0, 0, 0, 0});
  ASSERT_OK(backend::softmax(few, few, {1.0F, {}, true}));
  EXPECT_TRUE(near(few, {1 / 3.0, 1 / 3.0, 1 / 3.0, 0, 0.25, 0.25, 0.25, 0.25}, 1e-7));
  const Array many = filled(Format::f32, {4, 2}, 0);
  ASSERT_OK(backend::softmax(many, many, {1.0F, {}, true}));
  EXPECT_TRUE(near(many, {0, 0, 0, 0, 1, 0, 0.5, 0.5}, 0));
}

TEST(Softmax, AnyFiniteScoreWorks) {
  const Array scores = array(Format::f32, {3, 2}, {3e38, -3e38, -3e38, -3e38, -10000, -10001});
  ASSERT_OK(backend::softmax(scores, scores));
  EXPECT_TRUE(near(scores, {1, 0, 0.5, 0.5, 0.7310586, 0.2689414}, 2e-7));
}

TEST(Softmax, ManySmallWeightsAreNotLost) {
  Values values({131072}, -17);
  values[0] = 0;
  const Array scores(Format::f32, values);
  ASSERT_OK(backend::softmax(scores, scores));
  EXPECT_TRUE(near(scores.slice(0, 0, 1), std::vector<double>{0.994603}, 1e-6));
}

TEST(Softmax, RejectsBadArguments) {
  const Array scores = filled(Format::f32, {2, 3, 4}, 0), y(Format::f32, scores.shape());
  EXPECT_REJECTED("y: must have shape", backend::softmax(scores, y.slice(2, 0, 3)));
  EXPECT_REJECTED("mask: must cover 4 keys", backend::softmax(scores, y, {1.0F, scores.slice(2, 0, 3)}));
  EXPECT_REJECTED("mask: shape [2, 4] does not broadcast",
                  backend::softmax(scores, y, {1.0F, scores.at(1, 0)}));
  EXPECT_REJECTED("mask: must be boolean", backend::softmax(scores, y, {1.0F, indices({1, 1, 1, 1})}));
  EXPECT_REJECTED("y: overlaps mask", backend::softmax(scores, y, {1.0F, y}));
  EXPECT_REJECTED("y: overlaps scores", backend::softmax(scores.slice(1, 0, 2), scores.slice(1, 1, 2)));
  EXPECT_REJECTED("scale", backend::softmax(scores, y, {static_cast<float>(kNan)}));
}

}  // namespace
}  // namespace tkern::test
