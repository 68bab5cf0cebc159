// OpenMP's threads as an executor.
#pragma once

#ifndef _OPENMP
#error "tkern/adapters/openmp.h needs OpenMP: compile with -fopenmp, or link OpenMP::OpenMP_CXX"
#endif

#include <omp.h>

#include "tkern/core/executor.h"

namespace tkern {

/// Runs each call in a parallel region of up to `threads` threads. Where OpenMP grants fewer, as inside
/// another region, they share all the tasks and the result is the same.
TKERN_FN Executor openmp_executor(int threads = omp_get_max_threads()) {
  const auto run = [](void* /*context*/, int count, Executor::Task task, void* argument) {
#pragma omp parallel for num_threads(count) schedule(static, 1)
    for (int index = 0; index < count; ++index) task(argument, index);
  };
  return {run, nullptr, threads};
}

}  // namespace tkern
