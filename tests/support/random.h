// Seeded draws that are the same with every compiler and standard library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "support/array.h"

namespace tkern::test {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  /// In [low, high].
  int64_t integer(int64_t low, int64_t high);
  /// In [low, high).
  double uniform(double low, double high);
  bool chance(double probability) { return uniform(0, 1) < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, static_cast<int64_t>(choices.size()) - 1)];
  }
  template <size_t Count>
  Format pick(const Format (&choices)[Count]) {
    return choices[integer(0, Count - 1)];
  }

  /// 0 to count - 1, shuffled.
  std::vector<int64_t> permutation(int64_t count);
  /// Bell-shaped around 0.
  Values normal(const Shape& shape, double deviation = 1);
  Values uniform(const Shape& shape, double low, double high);
  /// Compact, or with gaps, a shift or a guard page.
  Layout layout();

 private:
  uint64_t next();

  uint64_t state_;
};

}  // namespace tkern::test
