// Eigen's thread pool as an executor. For Eigen 3.4 and 5.
#pragma once

#include <Eigen/Core>
#if EIGEN_VERSION_AT_LEAST(3, 4, 90)
#include <Eigen/ThreadPool>
#else
#include <unsupported/Eigen/CXX11/ThreadPool>
#endif

#include "tkern/core/executor.h"

namespace tkern {
namespace detail {

TKERN_FN void run_on_eigen_pool(void* context, int count, Executor::Task task, void* argument) {
  auto& pool = *static_cast<Eigen::ThreadPoolInterface*>(context);
  if (count <= 1 || pool.CurrentThreadId() >= 0) {  // Workers that wait for their own pool can deadlock.
    for (int index = 0; index < count; ++index) task(argument, index);
    return;
  }
  struct Batch {
    Executor::Task task;
    void* argument;
    Eigen::Barrier done;
  } batch{task, argument, Eigen::Barrier(static_cast<unsigned>(count - 1))};
  for (int index = 1; index < count; ++index) {
    pool.Schedule([&batch, index] {  // Small enough that std::function does not allocate.
      batch.task(batch.argument, index);
      batch.done.Notify();
    });
  }
  task(argument, 0);
  batch.done.Wait();
}

}  // namespace detail

/// Runs each call on as many threads as `pool` has, the calling thread being one of them. A call made from
/// one of the pool's own threads stays on that thread. The pool must outlive the executor.
TKERN_FN Executor eigen_executor(Eigen::ThreadPoolInterface& pool) {
  return {detail::run_on_eigen_pool, &pool, pool.NumThreads()};
}

}  // namespace tkern
