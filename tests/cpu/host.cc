#include "cpu/host.h"

#include <gtest/gtest.h>

#include <string_view>
#include <thread>
#include <vector>

#include "support/backend.h"
#include "tkern/simd.h"

namespace tkern::test {
namespace {

void run_on_threads(void* /*context*/, int count, Executor::Task task, void* argument) {
  EXPECT_LE(count, backend::settings().threads);
  std::vector<std::thread> threads;
  for (int i = 1; i < count; ++i) threads.emplace_back(task, argument, i);
  if (count > 0) task(argument, 0);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

// Cases are small, and must still meet the threads.
Executor executor() {
  return {run_on_threads, nullptr, backend::settings().threads, [](void*) { return int64_t{0}; }};
}

HostScratch::HostScratch(size_t bytes)
    : memory_(Format::boolean, Shape{static_cast<int64_t>(backend::settings().scratch_bytes.value_or(bytes))},
              Layout{0, 1}) {}

bool backend::is_device() { return false; }

bool backend::rounds_operands(Format q) {
  const std::string_view target = simd_target();
  return q == Format::bf16 && (target == "AVX-512-AMX" || target == "AVX-512-BF16" || target == "NEON-BF16");
}

}  // namespace tkern::test
