// The host's threads, as a non-owning parallel-for.
#pragma once

#include <cstdint>

#include "tkern/core/config.h"
#include "tkern/core/scalar.h"

namespace tkern {

/// `run` must call `task(argument, i)` once for each i in [0, count), in any order and on any threads, and
/// return when all have finished. `count` is at most `threads`. Tasks never wait for each other, so running
/// them one after another is correct too. The default runs everything on the calling thread.
struct Executor {
  using Task = void (*)(void* argument, int index);

  void (*run)(void* context, int count, Task task, void* argument) = nullptr;
  void* context = nullptr;
  int threads = 1;
};

namespace detail {

TKERN_FN int thread_count(const Executor& executor) {
  return executor.run == nullptr ? 1 : max_of(executor.threads, 1);
}

/// Calls `body(worker)` for each worker in [0, workers), where workers <= thread_count(executor).
template <class Body>
TKERN_FN void for_each_worker(const Executor& executor, int workers, Body body) {
  if (workers <= 1) return body(0);
  executor.run(
      executor.context, workers, [](void* argument, int worker) { (*static_cast<Body*>(argument))(worker); },
      &body);
}

/// Cuts [0, count) into one even range for each worker, and calls `body(begin, end)` on each. A worker gets
/// at least `grain` items, so that small calls do not pay for waking threads.
template <class Body>
TKERN_FN void for_each_range(const Executor& executor, int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
  const int64_t workers = clamp_to(count / max_of(grain, 1), 1, thread_count(executor));
  const int64_t share = count / workers;
  const int64_t extra = count % workers;
  for_each_worker(executor, static_cast<int>(workers), [&](int64_t worker) {
    const int64_t begin = worker * share + min_of(worker, extra);
    body(begin, begin + share + (worker < extra ? 1 : 0));
  });
}

}  // namespace detail
}  // namespace tkern
