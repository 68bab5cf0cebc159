#include "support/backend.h"

#include <gtest/gtest.h>

namespace tkern::test::backend {
namespace {

class SettingsReset : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { settings() = {}; }
};

const bool kListening = (::testing::UnitTest::GetInstance()->listeners().Append(new SettingsReset), true);

}  // namespace

Settings& settings() {
  static Settings current;
  return current;
}

}  // namespace tkern::test::backend
