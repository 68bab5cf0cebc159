// Every kernel under Google Benchmark. OMP_NUM_THREADS sets the threads, and TKERN_BENCH_TARGET the target.
#include <benchmark/benchmark.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>

#include "array.h"
#include "measure.h"
#include "tkern/simd.h"

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  if (const char* target = std::getenv("TKERN_BENCH_TARGET")) bench::check(tkern::set_simd_target(target));
  benchmark::AddCustomContext("SIMD target", tkern::simd_target());
  benchmark::AddCustomContext("Threads", std::to_string(bench::threads()));
  benchmark::AddCustomContext(
      "Time",
      "the mean call; rates and ratios use the fastest, and ceilings are sampled around each benchmark");
  bench::add_attention();
  bench::add_cache();
  bench::add_rows();
  bench::add_linear();
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
