// The other cases are only as good as these checks.
#include <gtest/gtest-spi.h>

#include "support/test.h"

namespace tkern::test {
namespace {

void write_past_first_row() {
  const Array rows(Format::f32, Shape{2, 3}, Layout{1});
  rows.row(0)[12] = 0;
}

TEST(Harness, WriteBetweenRowsFailsTheTest) { EXPECT_NONFATAL_FAILURE(write_past_first_row(), "marker"); }

TEST(Harness, NewArraysAreFullOfNan) {
  for (const Format format : kFloatFormats) {
    EXPECT_TRUE(near(Array(format, Shape{3, 5}, Layout{1, 1}), Values({3, 5}, kNan), 0));
  }
}

TEST(Harness, ComparisonsSeeNanInfinityAndSmallErrors) {
  EXPECT_FALSE(near(filled(Format::f32, {1}, kNan), {1.0}, kInf));
  EXPECT_FALSE(near(filled(Format::f32, {1}, 1), {kNan}, kInf));
  EXPECT_FALSE(near(filled(Format::f32, {1}, kInf), {-kInf}, kInf));
  EXPECT_FALSE(within_ulps(filled(Format::f16, {1}, 1 + 0x1p-9), Values({1}, 1), 1));
  EXPECT_TRUE(within_ulps(filled(Format::f16, {1}, 1 + 0x1p-10), Values({1}, 1), 1));
  EXPECT_FALSE(same_bits(filled(Format::f32, {1}, 0.0), filled(Format::f32, {1}, -0.0)));
}

TEST(Harness, SnapshotSeesWritesOutsideTheOutputs) {
  const Array rows = filled(Format::f32, {2, 3}, 1, Layout{0, 0, false, {int64_t{1} << 30, 1}});
  const Snapshot before;
  rows.at(0, 1).fill(2);
  EXPECT_TRUE(before.unchanged({rows.at(0, 1)}));
  EXPECT_FALSE(before.unchanged({rows.at(0, 0)}));
}

}  // namespace
}  // namespace tkern::test
