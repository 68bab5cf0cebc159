#pragma once

#include "tkern/cpu/linear_tile.h"
#include "tkern/spec/linear.h"

namespace tkern::detail::cpu {

struct IndexRange {
  int64_t first, count;
};

/// Part `index` of [0, count) cut into `parts` at multiples of `step`.
TKERN_FN IndexRange even_part(int64_t count, int64_t step, int64_t parts, int64_t index) {
  const int64_t steps = ceil_div(count, step);
  const auto start = [&](int64_t i) {
    return min_of((steps / parts * i + min_of(i, steps % parts)) * step, count);
  };
  return {start(index), start(index + 1) - start(index)};
}

/// Computes some outputs of some rows, and says where the work is best cut.
struct BlockProduct {
  void (*multiply)(const LinearCall&, IndexRange rows, IndexRange outputs);
  int64_t row_step, output_step, panel_outputs;
};

}  // namespace tkern::detail::cpu

#define TKERN_KERNEL_TARGETS (TKERN_TARGETS | TKERN_BF16_DOT_TARGET)
#define TKERN_KERNEL_FILE "tkern/cpu/linear_amx-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"

#define TKERN_KERNEL_FILE "tkern/cpu/linear-inl.h"
#include "tkern/cpu/simd/each_target-inl.h"
