// The ONNX project's operator test cases, one safetensors file each, from the folder that the environment
// variable or the CMake variable TKERN_ONNX_CASES names.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/checks.h"

namespace tkern::test {

struct OnnxCase {
  std::string name;
  std::map<std::string, double> attributes;
  std::map<std::string, Array> tensors;

  [[nodiscard]] double attribute(const std::string& key, double otherwise) const;
  /// Absent if the case has none.
  [[nodiscard]] Array input(const std::string& key) const;
  /// Within ONNX's own tolerance in f16, and a hundred times closer in f32.
  [[nodiscard]] AssertionResult matches(const Array& got, const std::string& output) const;
};

/// Empty if no folder is named.
std::string onnx_folder();
std::vector<OnnxCase> onnx_cases(const std::string& op);

}  // namespace tkern::test
