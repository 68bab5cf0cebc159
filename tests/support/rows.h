// What the cases of the row operations share.
#pragma once

#include <cstdint>
#include <string>

#include "reference/rows.h"
#include "support/backend_rows.h"
#include "support/test.h"

namespace tkern::test {

/// Below, at and past whole vectors and blocks, on every vector width.
inline constexpr int64_t kWidths[] = {1, 7, 33, 64, 769, 3584};

/// A 16-bit result is within one unit in the last place; an f32 one has a few roundings.
inline AssertionResult accurate(const Array& got, const Values& want, double f32_ulps,
                                const Values& magnitude = {}) {
  return within_ulps(got, want, got.format == Format::f32 ? f32_ulps : 1, magnitude);
}

/// Rank 1 to 4, with few rows.
inline Shape random_rows(Random& random, int64_t width) {
  Shape shape(static_cast<size_t>(random.integer(0, 3)));
  for (int64_t& extent : shape) extent = random.integer(1, width > 100 ? 2 : 4);
  shape.push_back(width);
  return shape;
}

inline std::string describe(const Array& array) {
  return format_name(array.format) + to_string(array.shape());
}

}  // namespace tkern::test
