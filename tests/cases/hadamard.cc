#include <utility>

#include "support/rows.h"

namespace tkern::test {
namespace {

TEST(Hadamard, AgreesWithTheMatrixInBlocksOfTheLargestPowerOfTwo) {
  Random random(1);
  const std::pair<int64_t, int64_t> sizes[] = {{1, 1},     {59, 1},    {6, 2},     {36, 4},
                                               {40, 8},    {80, 16},   {96, 32},   {576, 64},
                                               {128, 128}, {768, 256}, {512, 512}, {1024, 1024}};
  for (const Format format : kFloatFormats) {
    for (const auto& [dim, block] : sizes) {
      const Array x(format, random.normal(random_rows(random, dim)), random.layout());
      const Array y(format, x.shape(), random.layout());
      ASSERT_OK(backend::hadamard(x, y));
      // Sums of values near 1 cancel, so errors count against that size.
      const Values want = reference::hadamard(x.values(), block);
      const Values size =
          reference::add(reference::absolute(want), Values(x.shape(), format == Format::f32 ? 1 : 0.01));
      EXPECT_TRUE(accurate(y, want, 6, size)) << describe(x);
      ASSERT_OK(backend::hadamard(x, x));
      EXPECT_TRUE(same_bits(x, y)) << describe(x);
    }
  }
}

TEST(Hadamard, SpreadsAnOutlierAndIsItsOwnInverse) {
  const Array x = array(Format::f32, {4}, {0, 8, 0, 0});
  ASSERT_OK(backend::hadamard(x, x));
  EXPECT_TRUE(near(x, {4, -4, 4, -4}, 0));
  ASSERT_OK(backend::hadamard(x, x));
  EXPECT_TRUE(near(x, {0, 8, 0, 0}, 0));
}

TEST(Hadamard, RejectsBadArguments) {
  const Array x = filled(Format::f32, {2048}, 1), head = x.slice(0, 0, 64);
  EXPECT_REJECTED("x: the head size must be 1 to 1024", backend::hadamard(x, x));
  EXPECT_REJECTED("y: must have shape [64]", backend::hadamard(head, x));
  EXPECT_REJECTED("y: overlaps x", backend::hadamard(head, x.slice(0, 32, 64)));
}

}  // namespace
}  // namespace tkern::test
