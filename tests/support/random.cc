#include "support/random.h"

#include <numeric>
#include <utility>

namespace tkern::test {

// SplitMix64.
uint64_t Random::next() {
  uint64_t z = state_ += 0x9E3779B97F4A7C15U;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
  return z ^ (z >> 31);
}

int64_t Random::integer(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(next() % static_cast<uint64_t>(high - low + 1));
}

double Random::uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
}

std::vector<int64_t> Random::permutation(int64_t count) {
  std::vector<int64_t> order(static_cast<size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order.begin()[i], order.begin()[integer(0, i)]);
  return order;
}

Values Random::normal(const Shape& shape, double deviation) {
  Values values(shape);
  // Three uniform draws from [-1, 1) add up to a variance of 1.
  for (double& value : values.data) {
    const uint64_t bits = next();
    const uint64_t sum = (bits & 0x1FFFFF) + ((bits >> 21) & 0x1FFFFF) + ((bits >> 42) & 0x1FFFFF);
    value = (static_cast<double>(sum) / 1048575.5 - 3) * deviation;
  }
  return values;
}

Values Random::uniform(const Shape& shape, double low, double high) {
  Values values(shape);
  for (double& value : values.data) value = uniform(low, high);
  return values;
}

Layout Random::layout() { return {pick({0, 0, 1, 5, 16}), pick({0, 0, 1, 3}), chance(0.2)}; }

}  // namespace tkern::test
