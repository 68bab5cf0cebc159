// Runs every test once on each SIMD target of this CPU, or on the one that TKERN_TEST_TARGET names.
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "tkern/simd.h"

namespace {

/// Each of GoogleTest's repetitions takes the next target.
class TargetRotation : public ::testing::EmptyTestEventListener {
 public:
  explicit TargetRotation(std::vector<const char*> targets) : targets_(std::move(targets)) {}

 private:
  void OnTestIterationStart(const ::testing::UnitTest& /*tests*/, int iteration) override {
    if (!tkern::set_simd_target(targets_[static_cast<size_t>(iteration) % targets_.size()]).ok())
      std::abort();
    std::printf("SIMD target: %s\n", tkern::simd_target());
  }

  std::vector<const char*> targets_;
};

}  // namespace

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  std::vector<const char*> targets;
  if (const char* wanted = std::getenv("TKERN_TEST_TARGET")) {
    const tkern::Status status = tkern::set_simd_target(wanted);
    if (!status.ok()) return std::fprintf(stderr, "TKERN_TEST_TARGET: %s\n", status.message()), 1;
    targets.push_back(wanted);
  } else {
    for (const char* name : tkern::kSimdTargets) {
      if (tkern::set_simd_target(name).ok()) targets.push_back(name);
    }
    if (targets.empty()) targets.push_back("");  // a build for one fixed target
  }
  GTEST_FLAG_SET(repeat, GTEST_FLAG_GET(repeat) * static_cast<int>(targets.size()));
  ::testing::UnitTest::GetInstance()->listeners().Append(new TargetRotation(targets));
  return RUN_ALL_TESTS();
}
