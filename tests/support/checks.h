// Assertions on statuses and arrays. Use them as EXPECT_TRUE(same_bits(a, b)).
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "support/array.h"
#include "tkern/core/status.h"

namespace tkern::test {

using ::testing::AssertionResult;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

AssertionResult succeeds(const Status& status);

/// One format, one shape and equal bytes. Two absent arrays are the same.
AssertionResult same_bits(const Array& a, const Array& b);

// In these, `want` has the array's count of values in any shape. NaN must meet NaN, and infinity itself.

/// |got - want| <= absolute + relative * |want|.
AssertionResult near(const Array& got, const Values& want, double absolute, double relative = 0);
AssertionResult near(const Array& got, const std::vector<double>& want, double absolute, double relative = 0);
/// |got - want| <= tolerance, element by element.
AssertionResult near(const Array& got, const Values& want, const Values& tolerance);
/// Within `ulps` units in the last place of got's format, at `magnitude` if given and else at `want`. A
/// `want` that overflows the format must give infinity.
AssertionResult within_ulps(const Array& got, const Values& want, double ulps, const Values& magnitude = {});

/// The contents of every live array, markers included.
class Snapshot {
 public:
  Snapshot();
  ~Snapshot();

  /// Whether nothing has changed since, outside the rows of `outputs`.
  [[nodiscard]] AssertionResult unchanged(const std::vector<Array>& outputs = {}) const;
  /// Whether `status` has this code and a message that holds `cause`, and nothing has changed.
  [[nodiscard]] AssertionResult rejected(const Status& status, const std::string& cause,
                                         StatusCode code = StatusCode::invalid_argument) const;

 private:
  struct Piece;
  std::vector<Piece> pieces_;
};

}  // namespace tkern::test

#define ASSERT_OK(...) ASSERT_TRUE(::tkern::test::succeeds(__VA_ARGS__))
#define EXPECT_OK(...) EXPECT_TRUE(::tkern::test::succeeds(__VA_ARGS__))

/// The call must give invalid_argument with `cause` in its message, and leave every array as it was.
/// (The object of a member call is evaluated before the arguments.)
#define EXPECT_REJECTED(cause, ...) EXPECT_TRUE(::tkern::test::Snapshot().rejected((__VA_ARGS__), cause))
