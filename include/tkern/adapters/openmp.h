// OpenMP's threads as an executor.
#pragma once

#ifndef _OPENMP
#error "tkern/adapters/openmp.h needs OpenMP: compile with -fopenmp, or link OpenMP::OpenMP_CXX"
#endif

#include <omp.h>
#include <pthread.h>

#include <chrono>
#include <cstdint>

#include "tkern/core/executor.h"

namespace tkern {
namespace detail {

/// What a thread knows of the team that it starts. Times are in microseconds.
///
/// A region ends only when every thread has had a core, which beside a busy process takes a time slice of
/// milliseconds. So once regions have cost more than they saved, short calls stay alone for a while.
struct TeamRecord {
  static constexpr int64_t kMostSavings = 20'000;  ///< Pays for a rare stall, but soon runs out on many.
  static constexpr int64_t kToleratedLoss = 1'000;
  static constexpr int64_t kRestForEachLoss = 32;  ///< So trying again costs about 3% of the time.
  static constexpr int64_t kLongestRest = 1'000'000;
  static constexpr int64_t kTimeSlice = 4'000;

  int64_t savings = 0;
  int64_t alone_until = 0;
  bool lost_in_fork = false;
};

inline thread_local TeamRecord team_record;
inline const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { team_record = {0, 0, true}; });

TKERN_FN int64_t now_in_microseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

/// Returns how long the first task took.
TKERN_FN int64_t run_region(int team, int count, Executor::Task task, void* argument) {
  int64_t first = 0;
  // The team keeps its size when there are fewer tasks: libgomp ends and restarts threads when it changes.
#pragma omp parallel for num_threads(team) schedule(static, 1)
  for (int index = 0; index < count; ++index) {
    const int64_t start = index == 0 ? now_in_microseconds() : 0;
    task(argument, index);
    if (index == 0) first = now_in_microseconds() - start;
  }
  return first;
}

TKERN_FN void run_on_openmp(void* team_size, int count, Executor::Task task, void* argument) {
  const auto team = static_cast<int>(reinterpret_cast<intptr_t>(team_size));
  TeamRecord& record = team_record;
  const int64_t start = now_in_microseconds();
  int64_t one_task = 0;
  if (record.lost_in_fork) {  // libgomp would wait for the parent's threads, but gives a nested region new
                              // ones.
#pragma omp parallel num_threads(1)
    one_task = run_region(team, count, task, argument);
  } else {
    one_task = run_region(team, count, task, argument);
  }
  const int64_t end = now_in_microseconds();
  record.savings = min_of(record.savings + one_task * count - (end - start), TeamRecord::kMostSavings);
  if (record.savings >= -TeamRecord::kToleratedLoss) return;
  record.alone_until = end + min_of(-record.savings * TeamRecord::kRestForEachLoss, TeamRecord::kLongestRest);
  record.savings = 0;
}

TKERN_FN int64_t shortest_call_for_openmp(void* /*team_size*/) {
  return now_in_microseconds() < team_record.alone_until ? TeamRecord::kTimeSlice : kShortestSharedCall;
}

}  // namespace detail

/// Runs each call in a parallel region of up to `threads` threads. Where OpenMP grants fewer, as inside
/// another region, they share all the tasks and the result is the same. It also works in the child of a fork.
TKERN_FN Executor openmp_executor(int threads = omp_get_max_threads()) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the context is a number, never an address
  return {detail::run_on_openmp, reinterpret_cast<void*>(intptr_t{threads}), threads,
          detail::shortest_call_for_openmp};
}

}  // namespace tkern
