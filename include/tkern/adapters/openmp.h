// OpenMP's threads as an executor.
#pragma once

#ifndef _OPENMP
#error "tkern/adapters/openmp.h needs OpenMP: compile with -fopenmp, or link OpenMP::OpenMP_CXX"
#endif

#include <omp.h>

#include <cstdint>

#include "tkern/core/executor.h"

namespace tkern {

/// Runs each call in a parallel region of up to `threads` threads. Where OpenMP grants fewer, as inside
/// another region, they share all the tasks and the result is the same.
TKERN_FN Executor openmp_executor(int threads = omp_get_max_threads()) {
  // The team keeps its size when there are fewer tasks: libgomp ends and restarts threads when it changes.
  const auto run = [](void* team_size, int count, Executor::Task task, void* argument) {
    const auto team = static_cast<int>(reinterpret_cast<intptr_t>(team_size));
#pragma omp parallel for num_threads(team) schedule(static, 1)
    for (int index = 0; index < count; ++index) task(argument, index);
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the context is a number, never an address
  return {run, reinterpret_cast<void*>(intptr_t{threads}), threads};
}

}  // namespace tkern
