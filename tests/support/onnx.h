// The ONNX project's operator test cases, one safetensors file each, from the folders that the environment
// variable or the CMake variable TKERN_ONNX_CASES lists, separated by colons.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/checks.h"

namespace tkern::test {

struct OnnxCase {
  std::string name;
  std::map<std::string, double> attributes;
  std::map<std::string, std::string> text_attributes;
  std::map<std::string, Array> tensors;

  [[nodiscard]] double attribute(const std::string& key, double otherwise) const;
  [[nodiscard]] std::string text_attribute(const std::string& key, const std::string& otherwise) const;
  /// Absent if the case has none.
  [[nodiscard]] Array input(const std::string& key) const;
  /// Within ONNX's own tolerance in f16, and so many times `closer` in f32.
  [[nodiscard]] AssertionResult matches(const Array& got, const std::string& output,
                                        double closer = 100) const;
};

/// Its tests are skipped if no folder is named.
class Onnx : public ::testing::Test {
 protected:
  void SetUp() override;
  /// The folders must hold `count` cases of `op`.
  static void expect_cases(const std::string& op, size_t count, void (*check)(const OnnxCase& onnx));
};

}  // namespace tkern::test
