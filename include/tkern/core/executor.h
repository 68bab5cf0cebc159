// The host's threads, as a non-owning parallel-for.
#pragma once

#include <cstdint>

#include "tkern/core/config.h"
#include "tkern/core/float_environment.h"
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
  /// A call that one thread would finish in fewer microseconds than this returns, by tkern's rough estimate,
  /// stays on the calling thread. Null stands for kShortestSharedCall.
  int64_t (*shortest_shared_call)(void* context) = nullptr;
};

/// Sharing a shorter call gains a few microseconds, and loses milliseconds when a thread is not on a core.
inline constexpr int64_t kShortestSharedCall = 40;

namespace detail {

TKERN_FN int thread_count(const Executor& executor) {
  return executor.run == nullptr ? 1 : max_of(executor.threads, 1);
}

/// The size of a call. A grain is the least that is worth giving to a thread.
struct Work {
  static constexpr int64_t kGrainMicroseconds = 5;
  int64_t grains;
};

/// How many threads should share `work`, which can be cut into `pieces` at most.
TKERN_FN int worker_count(const Executor& executor, Work work, int64_t pieces) {
  const int64_t workers = clamp_to(min_of(work.grains, pieces), 1, thread_count(executor));
  if (workers == 1) return 1;
  const int64_t shortest = executor.shortest_shared_call != nullptr
                               ? executor.shortest_shared_call(executor.context)
                               : kShortestSharedCall;
  return work.grains < shortest / Work::kGrainMicroseconds ? 1 : static_cast<int>(workers);
}

/// Calls `body(worker)` for each worker in [0, workers), where workers <= thread_count(executor). The other
/// threads get the standard environment, which the calling thread must have.
template <class Body>
TKERN_FN void for_each_worker(const Executor& executor, int workers, Body body) {
  if (workers <= 1) return body(0);
  const auto task = [](void* argument, int worker) {
    in_standard_environment([&] { (*static_cast<Body*>(argument))(worker); });
  };
  executor.run(executor.context, workers, task, &body);
}

/// Cuts [0, count) into one even range for each worker, and calls `body(begin, end)` on each.
template <class Body>
TKERN_FN void for_each_range(const Executor& executor, int64_t count, Work work, const Body& body) {
  if (count <= 0) return;
  const int workers = worker_count(executor, work, count);
  const int64_t share = count / workers;
  const int64_t extra = count % workers;
  for_each_worker(executor, workers, [&](int64_t worker) {
    const int64_t begin = worker * share + min_of(worker, extra);
    body(begin, begin + share + (worker < extra ? 1 : 0));
  });
}

}  // namespace detail
}  // namespace tkern
