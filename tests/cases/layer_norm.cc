#include <cmath>

#include "support/rows.h"

namespace tkern::test {
namespace {

Values values_or_none(const Array& array) { return array.present() ? array.values() : Values(); }

/// Within a unit in the last place, plus a few f32 roundings of the terms that may cancel in it.
AssertionResult is_layer_norm(const Array& y, const Values& x, const Array& weight, const Array& bias,
                              const LayerNormOptions& options) {
  const Values gains = values_or_none(weight), biases = values_or_none(bias);
  const Values want = reference::layer_norm(x, gains, biases, options.eps, options.weight_offset);
  const double unit = y.format == Format::f32 ? 0x1p-23 : (y.format == Format::f16 ? 0x1p-10 : 0x1p-7);
  Values tolerance(want.shape);
  for (int64_t i = 0; i < want.size(); ++i) {
    const double gain = gains.present() ? options.weight_offset + gains[i % x.width()] : 1;
    const double added = biases.present() ? biases[i % x.width()] : 0;
    const double terms = std::abs(gain) + std::abs(added) + std::abs(want[i] - added);
    tolerance[i] = unit * std::abs(want[i]) + 4 * 0x1p-23 * terms + (y.format == Format::f16 ? 0x1p-24 : 0);
  }
  return near(y, want, tolerance);
}

AssertionResult normalizes(const Array& x, float eps) {
  const Array y(x.format, x.shape());
  const AssertionResult ran = succeeds(backend::layer_norm(x, {}, {}, y, {eps}));
  return ran ? is_layer_norm(y, x.values(), {}, {}, {eps}) : ran;
}

Array channel_values_or_none(Random& random, int64_t width) {
  return random.chance(0.2) ? Array()
                            : Array(random.pick(kFloatFormats), random.normal({width}), random.layout());
}

TEST(LayerNorm, AgreesWithFloat64InEveryFormatWidthAndLayout) {
  Random random(1);
  for (const Format format : kFloatFormats) {
    for (const int64_t width : kWidths) {
      for (const double mean : {0.0, 0.0, 1.5, 2.0, -40.0}) {
        const Shape shape = random_rows(random, width);
        const Array x(format, reference::add(random.normal(shape, 3), Values(shape, mean)), random.layout());
        const Array weight = channel_values_or_none(random, width),
                    bias = channel_values_or_none(random, width);
        const Array y(format, shape, random.layout());
        const LayerNormOptions options{random.pick({1e-5F, 0.5F}), random.pick({0.0F, 1.0F})};
        ASSERT_OK(backend::layer_norm(x, weight, bias, y, options));
        EXPECT_TRUE(is_layer_norm(y, x.values(), weight, bias, options)) << describe(x) << ", mean " << mean;
        ASSERT_OK(backend::layer_norm(x, weight, bias, x, options));
        EXPECT_TRUE(same_bits(x, y)) << "in place, " << describe(x);
      }
    }
  }
}

TEST(LayerNorm, IsRightWhereTheMeanDwarfsTheDeviation) {
  Random random(2);
  for (const int64_t width : {7, 64, 769, 20000}) {
    for (const double mean : {1e3, -1234567.0, 3e25, 3.3e38, 1e-9, 1e-17, -1e-30}) {
      for (const double spread : {1e-2, 1e-5, 3e-7}) {
        const Array x(Format::f32, reference::multiply(random.uniform({2, width}, 1 - spread, 1 + spread),
                                                       Values({2, width}, mean)));
        EXPECT_TRUE(normalizes(x, 0)) << width << " values at " << mean << ", spread " << spread;
      }
      Values values({width}, static_cast<float>(mean));
      values[width / 2] = std::nextafter(static_cast<float>(mean), 0.0F);
      EXPECT_TRUE(normalizes(Array(Format::f32, values), 0))
          << "one of " << width << " is one step from " << mean;
    }
  }
  EXPECT_TRUE(normalizes(Array(Format::f16, random.uniform({2, 769}, 65000, 65504)), 1e-5F));
  EXPECT_TRUE(normalizes(Array(Format::bf16, random.uniform({2, 769}, 1000, 1010)), 1e-5F));
}

TEST(LayerNorm, IsRightWhereSquaresOverflowOrVanish) {
  Random random(3);
  for (const Format format : kFloatFormats) {
    for (const double size : {65504.0, 1e19, 1e25, 3.3e38, 1e-20, 1e-30, 1e-39}) {
      if (format == Format::f16 && size != 65504) continue;
      const Array x(format, random.uniform({2, 77}, -size, size));
      for (const float eps : {0.0F, 1e-40F, 1e-12F, 3e38F})
        EXPECT_TRUE(normalizes(x, eps)) << size << ", eps " << eps;
    }
  }
}

TEST(LayerNorm, AConstantRowGivesTheBias) {
  Random random(4);
  const Array weight(Format::f32, random.normal({769})), bias(Format::f32, random.normal({769}));
  for (const double value : {0.0, 0.1, -1234567.0, 3.3e38, 1e-30}) {
    for (const float eps : {1e-5F, 1e-40F}) {
      const Array x = filled(Format::f32, {769}, value);
      ASSERT_OK(backend::layer_norm(x, weight, bias, x, {eps}));
      EXPECT_TRUE(near(x, bias.values(), 0)) << value << ", eps " << eps;
    }
  }
}

TEST(LayerNorm, AVeryLongRowLosesNoSmallSquares) {
  Values values({1 << 18}, 0.01);
  values[0] = 100;
  const Array x(Format::f32, values);
  const Values want = reference::layer_norm(x.values(), {}, {}, 1e-5F);
  ASSERT_OK(backend::layer_norm(x, {}, {}, x));
  EXPECT_TRUE(near(x, want, 5e-7, 5e-6));
}

TEST(LayerNorm, NanAndInfinitySpoilOnlyTheirRows) {
  for (const Format format : kFloatFormats) {
    const Array x = array(format, {5, 2}, {2, kNan, 0, 0, kInf, 1, 7, 3, kInf, -kInf});
    ASSERT_OK(backend::layer_norm(x, {}, {}, x, {1e-9F}));
    EXPECT_TRUE(near(x, {kNan, kNan, 0, 0, kNan, kNan, 1, -1, kNan, kNan}, 1e-6));
  }
}

TEST(LayerNorm, ARowHasTheSameBitsBesideRowsThatTakeMorePasses) {
  Random random(5);
  const Array x(Format::f32, random.normal({4, 24})), y(x.format, x.shape()), alone(x.format, Shape{24});
  for (const int64_t row : {1, 3}) {
    const double size = row == 1 ? 1e3 : 1e30;
    x.at(0, row).assign_bytes(Array(x.format, random.uniform({24}, size, 1.001 * size)).bytes());
  }
  ASSERT_OK(backend::layer_norm(x, {}, {}, y));
  for (int64_t row = 0; row < 4; ++row) {
    ASSERT_OK(backend::layer_norm(x.at(0, row), {}, {}, alone));
    EXPECT_TRUE(same_bits(y.at(0, row), alone)) << row;
  }
}

TEST(AddLayerNorm, HasTheBitsOfAddThenNormStoredOrNotAndInPlace) {
  Random random(6);
  for (const Format format : kFloatFormats) {
    for (const int64_t width : {1, 33, 64, 3584, 16400}) {
      const Shape shape = random_rows(random, width);
      const Array x(format, random.uniform(shape, random.pick({-9.0, 8.0}), 9), random.layout());
      const Array update(format, random.normal(shape), random.layout());
      const Array weight = channel_values_or_none(random, width),
                  bias = channel_values_or_none(random, width);
      const Array want_sum(format, shape), want_y(format, shape);
      SCOPED_TRACE(describe(x));
      ASSERT_OK(backend::add(x, update, want_sum));
      ASSERT_OK(backend::layer_norm(want_sum, weight, bias, want_y));

      const Array sum(format, shape, random.layout()), y(format, shape, random.layout()),
          alone(format, shape);
      ASSERT_OK(backend::add_layer_norm(x, update, weight, bias, sum, y));
      ASSERT_OK(backend::add_layer_norm(x, update, weight, bias, {}, alone));
      ASSERT_OK(backend::add_layer_norm(x, update, weight, bias, x, update));
      for (const Array& got : {sum, x}) EXPECT_TRUE(same_bits(got, want_sum));
      for (const Array& got : {y, alone, update}) EXPECT_TRUE(same_bits(got, want_y));
    }
  }
}

TEST(LayerNorm, RejectsBadArguments) {
  const Array x = filled(Format::f32, {4, 8}, 1), row = filled(Format::f32, {8}, 1);
  const Array y(x.format, x.shape()), sum(x.format, x.shape());
  EXPECT_REJECTED("weight: must have shape [8]", backend::layer_norm(x, row.slice(0, 0, 7), row, y));
  EXPECT_REJECTED("bias: must have shape [8]", backend::layer_norm(x, row, row.slice(0, 0, 7), y));
  EXPECT_REJECTED("bias: must have rank 1", backend::layer_norm(x, row, x, y));
  EXPECT_REJECTED("y: must have shape [4, 8]", backend::layer_norm(x, row, row, y.slice(0, 0, 3)));
  EXPECT_REJECTED("y: overlaps bias", backend::layer_norm(x, row, y.at(0, 1), y));
  EXPECT_REJECTED("eps", backend::layer_norm(x, row, row, y, {-1.0F}));
  EXPECT_REJECTED("update", backend::add_layer_norm(x, {}, row, row, sum, y));
  EXPECT_REJECTED("sum: overlaps bias", backend::add_layer_norm(x, x, row, sum.at(0, 1), sum, y));
}

}  // namespace
}  // namespace tkern::test
