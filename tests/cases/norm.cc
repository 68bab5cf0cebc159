#include "support/rows.h"

namespace tkern::test {
namespace {

constexpr double kNormUlps = 6;

TEST(RmsNorm, AgreesWithFloat64InEveryFormatWidthAndLayout) {
  Random random(1);
  for (const Format format : kFloatFormats) {
    for (const Format weight_format : kFloatFormats) {
      for (const int64_t width : kWidths) {
        const Array x(format, random.normal(random_rows(random, width), 3), random.layout());
        const Array weight(weight_format, random.normal({width}), random.layout());
        const Array y(format, x.shape(), random.layout());
        const NormOptions options{random.pick({1e-6F, 0.5F}), random.pick({0.0F, 1.0F})};
        ASSERT_OK(backend::rms_norm(x, weight, y, options));
        const Values want =
            reference::rms_norm(x.values(), weight.values(), options.eps, options.weight_offset);
        EXPECT_TRUE(accurate(y, want, kNormUlps)) << describe(x);
        ASSERT_OK(backend::rms_norm(x, weight, x, options));
        EXPECT_TRUE(same_bits(x, y)) << "in place, " << describe(x);
      }
    }
  }
}

TEST(RmsNorm, OneOutlierAmongZerosGives64) {
  for (const Format format : kFloatFormats) {
    Values values({4096});
    values[77] = 1000;
    const Array y(format, values.shape);
    ASSERT_OK(backend::rms_norm(Array(format, values), filled(format, {4096}, 1), y, {1e-5F}));
    values[77] = 64;
    EXPECT_TRUE(near(y, values, 0, 1e-6));
  }
}

TEST(RmsNorm, IsRightWhereSquaresOverflowOrVanish) {
  const Array pair = filled(Format::f32, {2}, 1e20);
  ASSERT_OK(backend::rms_norm(pair, filled(Format::f32, {2}, 1), pair));
  EXPECT_TRUE(near(pair, {1, 1}, 2e-7));

  Random random(2);
  const Array weight(Format::f32, random.normal({77}));
  for (const Format format : kFloatFormats) {
    for (const double size : {65504.0, 1e19, 1e25, 3.3e38, 1e-20, 1e-30}) {
      if (format == Format::f16 && size != 65504) continue;
      const Array x(format, random.uniform({2, 77}, -size, size));
      const Array y(format, x.shape());
      ASSERT_OK(backend::rms_norm(x, weight, y, {0.0F}));
      EXPECT_TRUE(accurate(y, reference::rms_norm(x.values(), weight.values(), 0), kNormUlps)) << size;
    }
  }
}

TEST(RmsNorm, AVeryLongRowLosesNoSmallSquares) {
  Values values({1 << 18}, 0.01);
  values[0] = 100;
  const Array x(Format::f32, values), weight = filled(Format::f32, values.shape, 1);
  const Values want = reference::rms_norm(x.values(), weight.values(), 1e-6);
  ASSERT_OK(backend::rms_norm(x, weight, x));
  EXPECT_TRUE(near(x, want, 0, 5e-6));
}

TEST(RmsNorm, NanSpoilsOnlyItsRowAndZerosStayZero) {
  for (const Format format : kFloatFormats) {
    const Array x = array(format, {3, 2}, {2, kNan, 0, 0, 2, -2});
    ASSERT_OK(backend::rms_norm(x, filled(format, {2}, 1), x));
    EXPECT_TRUE(near(x, {kNan, kNan, 0, 0, 1, -1}, 1e-6));
  }
}

TEST(RmsNorm, FormsTheGainInF32) {
  // In bf16, 1 + 2^-9 would be 1.
  const Array x = filled(Format::f32, {8}, 1);
  ASSERT_OK(backend::rms_norm(x, filled(Format::bf16, {8}, 0x1p-9), x, {0.0F, 1.0F}));
  EXPECT_TRUE(near(x, Values({8}, 1 + 0x1p-9), 2e-7));
}

TEST(RmsNorm, NoWeightIsAGainOfOneWhateverTheOffset) {
  Random random(5);
  for (const Format format : kFloatFormats) {
    for (const int64_t width : kWidths) {
      const Array x(format, random.normal(random_rows(random, width)), random.layout());
      const Array ones = filled(format, {width}, 1), want(format, x.shape()), y(format, x.shape());
      SCOPED_TRACE(describe(x));
      ASSERT_OK(backend::rms_norm(x, ones, want));
      ASSERT_OK(backend::rms_norm(x, {}, y, {1e-6F, 3.0F}));
      EXPECT_TRUE(same_bits(y, want));
      ASSERT_OK(backend::add_rms_norm(x, x, ones, {}, want));
      ASSERT_OK(backend::add_rms_norm(x, x, {}, {}, y));
      EXPECT_TRUE(same_bits(y, want));
      ASSERT_OK(backend::gated_rms_norm(x, x, ones, want));
      ASSERT_OK(backend::gated_rms_norm(x, x, {}, y));
      EXPECT_TRUE(same_bits(y, want));
    }
  }
}

TEST(AddRmsNorm, HasTheBitsOfAddThenNormStoredOrNotAndInPlace) {
  Random random(3);
  for (const Format format : kFloatFormats) {
    for (const int64_t width : kWidths) {
      const Shape shape = random_rows(random, width);
      const Array x(format, random.normal(shape), random.layout());
      const Array update(format, random.normal(shape), random.layout());
      const Array weight(random.pick(kFloatFormats), random.normal({width}));
      const Array want_sum(format, shape, random.layout()), want_y(format, shape);
      SCOPED_TRACE(describe(x));
      ASSERT_OK(backend::add(x, update, want_sum));
      EXPECT_TRUE(within_ulps(want_sum, reference::add(x.values(), update.values()), 0.5));
      ASSERT_OK(backend::rms_norm(want_sum, weight, want_y));

      const Array sum(format, shape, random.layout()), y(format, shape, random.layout()),
          alone(format, shape);
      ASSERT_OK(backend::add_rms_norm(x, update, weight, sum, y));
      ASSERT_OK(backend::add_rms_norm(x, update, weight, {}, alone));
      ASSERT_OK(backend::add_rms_norm(x, update, weight, x, update));
      for (const Array& got : {sum, x}) EXPECT_TRUE(same_bits(got, want_sum));
      for (const Array& got : {y, alone, update}) EXPECT_TRUE(same_bits(got, want_y));
    }
  }
}

TEST(AddRmsNorm, NormalizesTheSumAsRounded) {
  const Array y(Format::bf16, Shape{2});
  ASSERT_OK(backend::add_rms_norm(array(Format::bf16, {2}, {1, 2}), array(Format::bf16, {2}, {3.0 / 256, 0}),
                                  filled(Format::bf16, {2}, 1), View<bf16, 1>{}, y));
  EXPECT_TRUE(near(y, {0.640625, 1.2578125}, 0));
}

TEST(AddRmsNorm, IsRightInPlaceWhereSquaresOverflow) {
  const Array x = filled(Format::f32, {9}, 1e20), update = filled(Format::f32, {9}, 1e20);
  ASSERT_OK(backend::add_rms_norm(x, update, filled(Format::f32, {9}, 1), update, x));
  EXPECT_TRUE(near(update, Values({9}, 2e20), 0, 1e-7));
  EXPECT_TRUE(near(x, Values({9}, 1), 3e-7));
}

TEST(GatedRmsNorm, AgreesWithFloat64) {
  Random random(4);
  for (const Format format : kFloatFormats) {
    for (const int64_t width : kWidths) {
      const Array x(format, random.normal(random_rows(random, width)), random.layout());
      const Array gate(format, random.normal(x.shape(), 2), random.layout());
      const Array weight(random.pick(kFloatFormats), random.normal({width}));
      const Values norm = reference::rms_norm(x.values(), weight.values(), 1e-6F);
      const Values want = reference::multiply(norm, reference::silu(gate.values()));
      ASSERT_OK(backend::gated_rms_norm(x, gate, weight, gate));
      EXPECT_TRUE(accurate(gate, want, 2 * kNormUlps)) << describe(x);
    }
  }
}

TEST(RmsNorm, RejectsBadArguments) {
  const Array wide = filled(Format::f32, {4, 16}, 1), x = wide.slice(1, 0, 8), other = wide.slice(1, 8, 8);
  const Array weight = filled(Format::f32, {8}, 1), y(Format::f32, Shape{4, 8});
  AnyView null = y;
  null.data = nullptr;
  EXPECT_REJECTED("y: data is null", backend::rms_norm(x, weight, null));
  EXPECT_REJECTED("weight: must have shape [8]", backend::rms_norm(x, weight.slice(0, 0, 7), y));
  EXPECT_REJECTED("y: must have shape [4, 8]", backend::rms_norm(x, weight, y.slice(0, 0, 3)));
  EXPECT_REJECTED("y: must be f32", backend::rms_norm(x, weight, Array(Format::f16, y.shape())));
  EXPECT_REJECTED("x: the last axis must be contiguous", backend::rms_norm(x.transposed(0, 1), weight, y));
  EXPECT_REJECTED("y: overlaps x", backend::rms_norm(x, weight, wide.slice(1, 1, 8)));
  EXPECT_REJECTED("y: overlaps weight", backend::rms_norm(x, y.at(0, 1), y));
  EXPECT_REJECTED("y: its strides make rows overlap",
                  backend::rms_norm(x, weight, y.reshaped({4, 8}, {4, 1})));
  EXPECT_REJECTED("eps", backend::rms_norm(x, weight, y, {-1.0F}));
  EXPECT_REJECTED("eps", backend::rms_norm(x, weight, y, {static_cast<float>(kNan)}));
  EXPECT_REJECTED("weight_offset", backend::rms_norm(x, weight, y, {0.0F, static_cast<float>(kInf)}));
  EXPECT_REJECTED("update", backend::add_rms_norm(x, {}, weight, {}, y));
  EXPECT_REJECTED("sum: data is null", backend::add_rms_norm(x, other, weight, null, y));
  EXPECT_REJECTED("sum: overlaps y", backend::add_rms_norm(x, other, weight, y, y));
  EXPECT_REJECTED("gate", backend::gated_rms_norm(x, {}, weight, y));
  EXPECT_REJECTED("update: must have shape", backend::add(x, wide, y));
  EXPECT_REJECTED("sum: overlaps x", backend::add(x, other, wide.slice(1, 4, 8)));
  EXPECT_OK(backend::rms_norm(x, weight, other));
}

}  // namespace
}  // namespace tkern::test
