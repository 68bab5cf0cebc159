// Runs each kernel and a decoder layer on random data, and prints the error against float64 and the speed.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "demo.h"
#include "tkern/adapters/openmp.h"

namespace demo {
namespace {

constexpr double kLargestError = 2e-5;
bool all_accurate = true;

/// The largest difference, over the largest expected value. A NaN anywhere gives NaN.
double relative_error(const reference::Values& result, const reference::Values& expected) {
  double error = 0.0, size = 0.0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(result[i])) return NAN;
    error = std::max(error, std::abs(result[i] - expected[i]));
    size = std::max(size, std::abs(expected[i]));
  }
  return error / size;
}

double fastest_seconds(const std::function<tkern::Status()>& call) {
  double fastest = INFINITY;
  for (const double first = omp_get_wtime(); omp_get_wtime() - first < 0.1;) {
    const double start = omp_get_wtime();
    check(call());
    fastest = std::min(fastest, omp_get_wtime() - start);
  }
  return fastest;
}

}  // namespace

Matrix::Matrix(int rows, int width, tkern::Format format, float deviation)
    : rows_(rows),
      width_(width),
      format_(format),
      memory_(static_cast<size_t>(rows) * static_cast<size_t>(width)) {
  static std::mt19937 random(1);
  std::normal_distribution<float> normal(0.0F, deviation);
  std::vector<float> values(memory_.size());
  for (float& value : values) value = normal(random);
  check(tkern::convert(tkern::view(values.data(), rows * width / 32, 32), view(rows * width / 32, 32)));
}

reference::Values Matrix::values() {
  std::vector<float> values(memory_.size());
  check(tkern::convert(view(rows_ * width_ / 32, 32), tkern::view(values.data(), rows_ * width_ / 32, 32)));
  return {values.begin(), values.end()};
}

void check(const tkern::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.message());
  std::exit(1);
}

void report(const std::string& name, const std::function<tkern::Status()>& call, Matrix& result,
            const reference::Values& expected, Work work) {
  check(call());
  const double error = relative_error(result.values(), expected);
  const bool accurate = error <= kLargestError;
  all_accurate = all_accurate && accurate;
  const double seconds = fastest_seconds(call);
  std::printf("%-46s %8.1e %10.1f %9.1f %s%s\n", name.c_str(), error, seconds * 1e6, work.amount / seconds,
              work.unit, accurate ? "" : "  INACCURATE");
}

}  // namespace demo

int main() {
  const tkern::Executor executor = tkern::openmp_executor();
  std::printf("tkern on %s with %d threads, at SmolLM2-135M's sizes (9/3 heads of 64).\n",
              tkern::simd_target(), executor.threads);
  std::printf(
      "The error is against float64, relative to the largest value. The data stays in the cache.\n\n");
  std::printf("%-46s %8s %10s %9s\n", "", "error", "time (us)", "speed");
  demo::show_kernels(executor);
  demo::show_layer(executor);
  return demo::all_accurate ? 0 : 1;
}
