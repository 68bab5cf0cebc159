// The C functions must give the bits of the C++ ones, which the main suite holds against float64.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "tkern/c.h"
#include "tkern/tkern.h"

namespace tkern::c_test {

/// An array with a view for each interface. It starts as random f32 values in (0.25, 1.25), whatever its
/// format.
class Array {
 public:
  template <class... Extents>
  explicit Array(Format format, Extents... extents) : values_((static_cast<size_t>(extents) * ...) + 16) {
    static std::mt19937 random(1);
    for (float& value : values_) value = std::uniform_real_distribution<float>(0.25F, 1.25F)(random);
    cpp = view(values_.data(), format, extents...);
    static_assert(sizeof(c) == sizeof(cpp));
    std::memcpy(static_cast<void*>(&c), &cpp, sizeof(c));
  }

  template <class... Extents>
  explicit Array(int first, Extents... extents) : Array(Format::f32, first, extents...) {}

  template <class... Extents>
  Array(const std::vector<int32_t>& indices, Extents... extents) : Array(Format::i32, extents...) {
    std::memcpy(values_.data(), indices.data(), indices.size() * sizeof(int32_t));
  }

  Array(const Array&) = delete;

  [[nodiscard]] std::vector<char> bytes() const {
    const auto* first = static_cast<const char*>(c.data);
    return {first, first + values_.size() * sizeof(float)};
  }

  void restore(const std::vector<char>& bytes) { std::memcpy(values_.data(), bytes.data(), bytes.size()); }

  AnyView cpp;
  tkern_view c{};

 private:
  std::vector<float> values_;
};

/// Runs both calls from the same start. Each must succeed and change every output, to the same bytes.
template <class CCall, class CppCall>
void expect_same(const std::vector<Array*>& outputs, const CCall& c_call, const CppCall& cpp_call) {
  std::vector<std::vector<char>> before, from_c;
  before.reserve(outputs.size());
  for (const Array* output : outputs) before.push_back(output->bytes());
  const tkern_status c_status = c_call();
  ASSERT_EQ(c_status.code, TKERN_OK) << c_status.message;
  for (size_t i = 0; i < outputs.size(); ++i) {
    from_c.push_back(outputs[i]->bytes());
    outputs[i]->restore(before[i]);
  }
  const Status cpp_status = cpp_call();
  ASSERT_TRUE(cpp_status.ok()) << cpp_status.message();
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_TRUE(from_c[i] != before[i]) << "output " << i << " was not written";
    EXPECT_TRUE(from_c[i] == outputs[i]->bytes()) << "output " << i << " differs";
    outputs[i]->restore(before[i]);
  }
}

/// EXPECT_SAME(C call, C++ call, addresses of the outputs)
#define EXPECT_SAME(c_call, cpp_call, ...)                                \
  do {                                                                    \
    SCOPED_TRACE(#c_call);                                                \
    expect_same(                                                          \
        {__VA_ARGS__}, [&] { return c_call; }, [&] { return cpp_call; }); \
  } while (false)

template <class Struct>
Struct initialized(void (*init)(Struct*, size_t)) {
  Struct result;
  init(&result, sizeof(result));
  return result;
}

}  // namespace tkern::c_test
