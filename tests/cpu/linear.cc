#include <algorithm>

#include "support/rows.h"

namespace tkern::test {
namespace {

/// Rounding errors of f32 sums count against the sum of the products' sizes; a 16-bit store adds its own.
AssertionResult is_product(const Array& y, const Array& x, const Array& weight, const Array& bias) {
  using reference::absolute;
  const Values want = reference::linear(x.values(), weight.values(), bias.values());
  Values tolerance =
      reference::linear(absolute(x.values()), absolute(weight.values()), absolute(bias.values()));
  for (int64_t i = 0; i < want.size(); ++i) {
    tolerance[i] = 3e-7 * tolerance[i] + reference::ulp(encoding_of(y.format), want[i]) / 2;
  }
  return near(y, want, tolerance);
}

TEST(Linear, AgreesWithFloat64InEveryFormatAndLayout) {
  Random random(1);
  for (const Format weight_format : kFloatFormats) {
    for (const int64_t inputs : {1, 7, 33, 576, 1100, 4133}) {
      for (const int64_t rows : {1, 2, 3, 4, 5, 6, 13}) {
        const int64_t outputs = inputs > 600 ? random.integer(1, 30) : random.pick({1, 11, 50, 197, 1201});
        const Array x(random.pick(kFloatFormats), random.normal({rows, inputs}), random.layout());
        const Array weight(weight_format, random.normal({outputs, inputs}), random.layout());
        const Array bias = random.chance(0.5)
                               ? Array(random.pick(kFloatFormats), random.normal({outputs}), random.layout())
                               : Array();
        const Array y(random.pick({Format::f32, x.format}), Shape{rows, outputs}, random.layout());
        ASSERT_OK(backend::linear(x, weight, y, {bias}));
        EXPECT_TRUE(is_product(y, x, weight, bias)) << describe(x) << " by " << describe(weight);
      }
    }
  }
}

// These take other instructions where the CPU has them, in blocks of up to 32 rows, inputs and outputs.
TEST(Linear, Bf16InputsAndWeightsWorkAtTheEdgesOfBlocks) {
  Random random(4);
  for (const Shape& s : {Shape{1, 1, 1}, Shape{1, 64, 600}, Shape{3, 31, 33}, Shape{16, 32, 32},
                         Shape{17, 33, 31}, Shape{33, 830, 65}, Shape{200, 40, 70}}) {
    const Array x(Format::bf16, random.normal({s[0], s[1]}), random.layout());
    const Array weight(Format::bf16, random.normal({s[2], s[1]}), random.layout());
    const Array bias(Format::bf16, random.normal({s[2]}));
    const Array y(random.pick(kFloatFormats), Shape{s[0], s[2]}, random.layout());
    ASSERT_OK(backend::linear(x, weight, y, {bias}));
    EXPECT_TRUE(is_product(y, x, weight, bias)) << describe(x) << " by " << describe(weight);
  }
}

TEST(Linear, TakesAnyLeadingAxesAndManyRows) {
  Random random(2);
  const Array x = Array(Format::f32, random.normal({2, 9, 7, 100}), {3}).transposed(1, 2);
  const Array weight(Format::bf16, random.normal({20, 100}), {0, 0, false, {-101, 1}});
  const Array y(Format::f32, Shape{2, 7, 9, 20}, {1});
  ASSERT_OK(backend::linear(x, weight, y));
  EXPECT_TRUE(is_product(y, x, weight, {}));

  // More rows than share the last-level cache at once.
  const Array tall = Array(Format::f16, random.normal({4500})).reshaped({401, 4100}, {1, 1});
  const Array few(Format::f16, random.normal({2, 4100})), out(Format::f32, Shape{401, 2});
  backend::settings().threads = 1;
  ASSERT_OK(backend::linear(tall, few, out));
  EXPECT_TRUE(is_product(out, tall, few, {}));
}

TEST(Linear, ARowHasTheSameBitsInAnyChunkOnAnyThreads) {
  Random random(3);
  for (const Format format : kFloatFormats) {
    for (const int64_t inputs : {576, 4203}) {
      const Array x(format, random.normal({31, inputs})), weight(format, random.normal({101, inputs}));
      const Array bias(format, random.normal({101})), want(Format::f32, Shape{31, 101});
      ASSERT_OK(backend::linear(x, weight, want, {bias}));
      for (const int64_t chunk : {1, 2, 3, 5, 14, 31}) {
        backend::settings().threads = random.pick({1, 2, 5, 16});
        const Array y(want.format, want.shape());
        for (int64_t first = 0; first < 31; first += chunk) {
          const int64_t count = std::min(chunk, 31 - first);
          ASSERT_OK(backend::linear(x.slice(0, first, count), weight, y.slice(0, first, count), {bias}));
        }
        EXPECT_TRUE(same_bits(y, want)) << describe(weight) << " in chunks of " << chunk;
      }
    }
  }
}

TEST(Linear, NanSpoilsOnlyItsRowOrItsOutput) {
  const Array y(Format::f32, Shape{2, 2});
  ASSERT_OK(backend::linear(array(Format::f32, {2, 2}, {kNan, 1, 2, 3}),
                            array(Format::f16, {2, 2}, {1, 1, 1, kNan}), y));
  EXPECT_TRUE(near(y, {kNan, kNan, 5, kNan}, 0));
}

TEST(Linear, NoInputsGiveTheBiasAndNoRowsSucceed) {
  const Array y(Format::f32, Shape{9, 2}), bias = array(Format::f32, {2}, {3, 3});
  ASSERT_OK(backend::linear(Array(Format::f32, Shape{9, 0}), Array(Format::f16, Shape{2, 0}), y, {bias}));
  EXPECT_TRUE(near(y, Values(y.shape(), 3), 0));
  EXPECT_OK(
      backend::linear(Array(Format::f32, Shape{0, 2}), filled(Format::f32, {2, 2}, 1), y.slice(0, 0, 0)));
}

TEST(Linear, RejectsBadArguments) {
  const Array x = filled(Format::f32, {2, 4}, 1), weight = filled(Format::f32, {4, 4}, 1),
              y(Format::f32, x.shape());
  EXPECT_REJECTED("weight: must have shape [4, 4]", backend::linear(x, weight.slice(1, 0, 3), y));
  EXPECT_REJECTED("weight: the last axis must be contiguous", backend::linear(x, weight.transposed(0, 1), y));
  EXPECT_REJECTED("weight: must be f32, f16 or bf16",
                  backend::linear(x, Array(Format::q8_0, weight.shape()), y));
  EXPECT_REJECTED("y: must have shape [2, 3]", backend::linear(x, weight.slice(0, 0, 3), y));
  EXPECT_REJECTED("bias: must have shape [4]", backend::linear(x, weight, y, {x.at(0, 0).slice(0, 0, 3)}));
  EXPECT_REJECTED("y: overlaps x", backend::linear(x, weight, x));
  EXPECT_REJECTED("y: overlaps weight", backend::linear(x, weight, weight.slice(0, 1, 2)));
}

}  // namespace
}  // namespace tkern::test
