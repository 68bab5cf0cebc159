#include "measure.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "array.h"
#include "tkern/adapters/openmp.h"

namespace bench {
namespace {

double seconds_of(const Kernel& kernel, int64_t turn) {
  const double start = omp_get_wtime();
  const tkern::Status status = kernel(turn, tkern::openmp_executor(threads()));
  const double seconds = omp_get_wtime() - start;
  check(status);
  return seconds;
}

double best_ceiling(Ceiling ceiling) {
  double best = 0.0;
  for (int sample = 0; sample < 4 && ceiling != Ceiling::none; ++sample)
    best = std::max(best, sample_ceiling(ceiling, threads(), cold_bytes()));
  return best;
}

void report(benchmark::State& state, const Case& subject, double seconds, double ceiling,
            double baseline_seconds) {
  const double rate = subject.work / seconds;
  state.counters[subject.ceiling == Ceiling::fma ? "GFLOP/s" : "GB/s"] = rate / 1e9;
  if (subject.ceiling != Ceiling::none) {
    const char* names[] = {"", "%FMA", "%read", "%copy"};
    state.counters[names[static_cast<int>(subject.ceiling)]] = std::round(100.0 * rate / ceiling);
  }
  if (subject.baseline) state.counters["time/" + subject.baseline_name] = seconds / baseline_seconds;
}

void run(benchmark::State& state, const Case& subject) {
  static int64_t turn = 0;
  double best = std::numeric_limits<double>::infinity();
  double best_baseline = best;
  const double ceiling_before = best_ceiling(subject.ceiling);
  for ([[maybe_unused]] const auto iteration : state) {
    const double seconds = seconds_of(subject.kernel, ++turn);
    state.SetIterationTime(seconds);
    best = std::min(best, seconds);
    if (subject.baseline) best_baseline = std::min(best_baseline, seconds_of(subject.baseline, turn));
  }
  report(state, subject, best, std::max(ceiling_before, best_ceiling(subject.ceiling)), best_baseline);
}

}  // namespace

void add(const std::string& name, const std::function<Case()>& make) {
  // Google Benchmark enters a benchmark several times. Only the newest one's data is kept.
  static std::string current_name;
  static Case current;
  const auto body = [=](benchmark::State& state) {
    if (current_name != name) {
      current = {};
      current = make();
      current_name = name;
    }
    run(state, current);
  };
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it
  benchmark::RegisterBenchmark(name.c_str(), body)->UseManualTime()->Unit(benchmark::kMicrosecond);
}

void check(const tkern::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

int threads() { return omp_get_max_threads(); }

}  // namespace bench
