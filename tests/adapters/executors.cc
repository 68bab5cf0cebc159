#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <set>
#include <thread>
#include <vector>

#include "tkern/adapters/eigen_thread_pool.h"
#include "tkern/adapters/openmp.h"
#include "tkern/norm.h"

namespace tkern {
namespace {

/// Runs all of an executor's tasks, expects each to run once, and returns how many threads took part.
size_t threads_used(const Executor& executor) {
  using Visits = std::vector<std::vector<std::thread::id>>;
  Visits visits(static_cast<size_t>(executor.threads));
  const auto visit = [](void* argument, int index) {
    (*static_cast<Visits*>(argument))[static_cast<size_t>(index)].push_back(std::this_thread::get_id());
  };
  executor.run(executor.context, executor.threads, visit, &visits);
  std::set<std::thread::id> threads;
  for (const auto& task : visits) {
    EXPECT_EQ(task.size(), 1U);
    threads.insert(task.begin(), task.end());
  }
  return threads.size();
}

std::vector<float> normalized(const Executor& executor) {
  constexpr size_t kRows = 509, kWidth = 576;
  std::vector<float> x(kRows * kWidth);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i % 1013);
  const std::vector<float> weight(kWidth, 0.5F);
  const auto rows = view(x.data(), kRows, kWidth);
  EXPECT_TRUE(rms_norm(rows, view(weight.data(), kWidth), rows, {}, executor).ok());
  return x;
}

TEST(OpenMpExecutor, RunsEachTaskOnceOnItsOwnThread) { EXPECT_EQ(threads_used(openmp_executor(3)), 3U); }

TEST(OpenMpExecutor, RunsEveryTaskInsideAnotherRegion) {
  omp_set_max_active_levels(1);
#pragma omp parallel num_threads(2)
  EXPECT_EQ(threads_used(openmp_executor(3)), 1U);
}

TEST(OpenMpExecutor, GivesTheBitsOfOneThread) {
  EXPECT_TRUE(normalized(openmp_executor(3)) == normalized({}));
}

TEST(OpenMpExecutor, HasThreadsInTheChildOfAFork) {
#ifdef KMP_VERSION_MAJOR
  GTEST_SKIP() << "LLVM's OpenMP restarts itself in a child, which ThreadSanitizer does not allow";
#endif
  ASSERT_EQ(threads_used(openmp_executor(3)), 3U);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(threads_used(openmp_executor(3)) == 3 && normalized(openmp_executor(3)) == normalized({}) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(OpenMpExecutor, KeepsShortCallsAloneForAWhileAfterWaitingForAThread) {
  std::thread([] {  // whose record is new
    const Executor executor = openmp_executor(2);
    const auto shortest = [&] { return executor.shortest_shared_call(executor.context); };
    EXPECT_EQ(shortest(), kShortestSharedCall);
    const auto second_is_late = [](void*, int index) {
      if (index == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    };
    executor.run(executor.context, 2, second_is_late, nullptr);
    EXPECT_GT(shortest(), 1000);
    std::this_thread::sleep_for(std::chrono::seconds(1));
    EXPECT_EQ(shortest(), kShortestSharedCall);
  })
      .join();
}

TEST(EigenExecutor, RunsEachTaskOnceOnSeveralThreads) {
  Eigen::ThreadPool pool(3);
  EXPECT_GE(threads_used(eigen_executor(pool)), 2U);
}

TEST(EigenExecutor, DoesNotDeadlockWhenEveryWorkerCallsIt) {
  Eigen::Barrier done(2);
  std::atomic<int> started{0};
  Eigen::ThreadPool pool(2);
  for (int worker = 0; worker < 2; ++worker) {
    pool.Schedule([&] {
      for (++started; started < 2;) std::this_thread::yield();
      EXPECT_EQ(threads_used(eigen_executor(pool)), 1U);
      done.Notify();
    });
  }
  done.Wait();
}

TEST(EigenExecutor, GivesTheBitsOfOneThread) {
  Eigen::ThreadPool pool(3);
  EXPECT_TRUE(normalized(eigen_executor(pool)) == normalized({}));
}

}  // namespace
}  // namespace tkern
