// Spreads the prefetching of rows that are needed next over the steps of the present computation.
#pragma once

#include <cstdint>

#include "tkern/core/scalar.h"

namespace tkern::detail::cpu {

struct Prefetcher {
  const Byte* const* rows = nullptr;
  int count = 0;
  int bytes = 0;
  int per_step = 0;  ///< In 256ths of a row.
  int due = 0;
  int done = 0;

  /// Paces the rows so that `steps` calls of step() fetch them all.
  TKERN_HOST_MEMBER void spread_over(int64_t steps) {
    per_step = ceil_div(count << 8, static_cast<int>(max_of(steps, 1)));
  }

  TKERN_HOST_MEMBER void step() {
    due += per_step;
    const int end = min_of(due >> 8, count);
    for (int j = done; j < end; ++j) {
      const Byte* row = rows[j];
      for (int offset = 0; offset < bytes; offset += 64) __builtin_prefetch(row + offset, 0, 3);
    }
    done = end;
  }
};

}  // namespace tkern::detail::cpu
