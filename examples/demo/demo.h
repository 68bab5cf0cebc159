// What the parts of the demo share.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "reference.h"
#include "tkern/tkern.h"

namespace demo {

// SmolLM2-135M's sizes.
inline constexpr int kHidden = 576, kIntermediate = 1536, kHeads = 9, kKvHeads = 3, kDim = 64;
inline constexpr int kTokens = 256, kPageSize = 16;

/// [rows, width] of random values with the given standard deviation, stored in `format`.
class Matrix {
 public:
  Matrix(int rows, int width, tkern::Format format = tkern::Format::f32, float deviation = 1.0F);

  /// The memory as a compact array of these extents; with none, as [rows, width].
  template <class... Extents>
  tkern::AnyView view(Extents... extents) {
    if constexpr (sizeof...(Extents) == 0) {
      return view(rows_, width_);
    } else {
      return tkern::view(memory_.data(), format_, extents...);
    }
  }

  /// What is stored now.
  reference::Values values();
  [[nodiscard]] double bytes() const {
    return static_cast<double>(rows_ * tkern::row_bytes(format_, width_));
  }

 private:
  int rows_, width_;
  tkern::Format format_;
  std::vector<float> memory_;
};

/// How much one call does, in the unit of its speed.
struct Work {
  double amount;
  const char* unit;
};

inline Work bytes(double count) { return {count / 1e9, "GB/s"}; }
inline Work operations(double count) { return {count / 1e9, "GFLOP/s"}; }

/// Runs and times `call`, compares `result` with `expected`, and prints one line.
void report(const std::string& name, const std::function<tkern::Status()>& call, Matrix& result,
            const reference::Values& expected, Work work);

/// Ends the program with the message if the call failed.
void check(const tkern::Status& status);

void show_kernels(const tkern::Executor& executor);
void show_layer(const tkern::Executor& executor);

}  // namespace demo
