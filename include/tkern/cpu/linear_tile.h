#pragma once

#include <cstdint>
#include <utility>

#include "tkern/cpu/rows.h"
#include "tkern/cpu/simd/dot_targets.h"

namespace tkern::detail::cpu {

inline constexpr int kMaxTileRows = 6;

/// Runs through the next panel during this one, `step` bytes for each vector of weights.
struct Lookahead {
  uintptr_t address, step;
};

/// One stretch of the inputs, for one tile of rows and one panel of outputs.
struct PanelPass {
  const float* x[kMaxTileRows];
  const Byte* weights;
  int64_t weight_stride, outputs;
  int64_t depth;  ///< In lanes, and whole vectors.
  bool is_first, is_last, is_streamed;
  float* carried;  ///< The lanes' sums between stretches.
  float* sums;     ///< [row, kSumsStride], written by the last stretch.
};

using PanelProduct = void (*)(int64_t rows, const PanelPass&, Lookahead&);

}  // namespace tkern::detail::cpu

#define TKERN_KERNEL_TARGETS (TKERN_TARGETS | TKERN_BF16_DOT_TARGET)
#define TKERN_KERNEL_FILE "tkern/cpu/linear_tile-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
