// Spreads the prefetching of the next tile evenly over the computation on this one. A core can wait for only
// a couple of dozen cache lines, so a long burst stalls it. Memory serves addresses in order best, so K and V
// are each walked row by row, whatever order they will be used in.
#pragma once

#include <cstdint>

#include "tkern/core/scalar.h"

namespace tkern::detail::cpu {

/// Visits each cache line of some rows, in runs of rows that lie end to end. Then it stays where it is.
struct LineWalk {
  static constexpr uintptr_t kLine = 64;
  uintptr_t at, end;
  const Byte* const* run;
  const Byte* const* last_run;
  int64_t run_rows;
  uintptr_t run_bytes;

  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __attribute__((always_inline)) TKERN_HOST_MEMBER static void fetch(uintptr_t line) {
    __builtin_prefetch(reinterpret_cast<const void*>(line));
  }

  TKERN_HOST_MEMBER void enter_run() {
    end = reinterpret_cast<uintptr_t>(*run) + run_bytes;
    at = reinterpret_cast<uintptr_t>(*run) & ~(kLine - 1);
  }

  __attribute__((always_inline)) TKERN_HOST_MEMBER void step() {
    fetch(at);
    at += kLine;
    if (__builtin_expect(at < end, 1)) return;
    if (run == last_run) {
      at -= kLine;
    } else {
      run += run_rows;
      enter_run();
    }
  }

  __attribute__((always_inline)) TKERN_HOST_MEMBER void steps(uint32_t count) {
    uintptr_t left = count * kLine;
    while (at + left >= end) {
      for (; at < end; at += kLine, left -= kLine) fetch(at);
      if (run == last_run) return;
      run += run_rows;
      enter_run();
    }
    for (uintptr_t line = at; line < at + left; line += 2 * kLine) fetch(line), fetch(line + kLine);
    at += left;
  }

  TKERN_HOST_MEMBER void finish() {
    while (run != last_run || at + kLine < end) step();
    step();
  }
};

/// Runs are the whole tile, pages of 16 or single rows. A wrong guess costs only time. Returns about how many
/// steps the walk takes.
TKERN_FN int64_t start_walk(const Byte* const* rows, int64_t count, int64_t row_bytes, LineWalk& walk) {
  const auto lie_end_to_end = [&](int64_t run) {
    return reinterpret_cast<uintptr_t>(rows[run - 1]) - reinterpret_cast<uintptr_t>(rows[0]) ==
           static_cast<uintptr_t>((run - 1) * row_bytes);
  };
  int64_t run_rows = 1, runs = count;
  if (lie_end_to_end(count)) {
    run_rows = count, runs = 1;
  } else if (count % 16 == 0 && lie_end_to_end(16)) {
    run_rows = 16, runs = count / 16;
  }
  walk = {0, 0, rows, rows + (runs - 1) * run_rows, run_rows, static_cast<uintptr_t>(run_rows * row_bytes)};
  walk.enter_run();
  return runs * static_cast<int64_t>((walk.end - walk.at + LineWalk::kLine - 1) / LineWalk::kLine);
}

struct Prefetcher {
  LineWalk k, v;
  uint32_t pass_steps;  ///< Each pass's share.

  /// Fetches what the passes have left.
  TKERN_HOST_MEMBER void finish() { k.finish(), v.finish(); }
};

/// For `rows` > 0 rows of K and of V, fetched in `passes` passes.
TKERN_FN void start_prefetcher(const Byte* const* k, int64_t k_bytes, const Byte* const* v, int64_t v_bytes,
                               int rows, int passes, Prefetcher& to) {
  const int64_t steps = max_of(start_walk(k, rows, k_bytes, to.k), start_walk(v, rows, v_bytes, to.v));
  to.pass_steps = static_cast<uint32_t>(steps + passes - 1) / static_cast<uint32_t>(passes);
}

/// One pass's turn with a prefetcher, on a copy that can stay in registers.
class PrefetchPass {
 public:
  /// The pass may fetch its share in `bursts` calls of burst(), or call step() at its own pace.
  __attribute__((always_inline))
  TKERN_HOST_MEMBER explicit PrefetchPass(Prefetcher& prefetcher, int64_t bursts = 1)
      : prefetcher_(prefetcher), k_(prefetcher.k), v_(prefetcher.v) {
    const auto parts = static_cast<uint32_t>(max_of(bursts, 1));
    burst_steps_ = (prefetcher.pass_steps + parts - 1) / parts;
  }
  PrefetchPass(const PrefetchPass&) = delete;
  PrefetchPass& operator=(const PrefetchPass&) = delete;
  __attribute__((always_inline)) TKERN_HOST_MEMBER ~PrefetchPass() { prefetcher_.k = k_, prefetcher_.v = v_; }

  /// A line of K and one of V.
  __attribute__((always_inline)) TKERN_HOST_MEMBER void step() { k_.step(), v_.step(); }

  __attribute__((always_inline)) TKERN_HOST_MEMBER void burst() {
    k_.steps(burst_steps_), v_.steps(burst_steps_);
  }

 private:
  Prefetcher& prefetcher_;
  LineWalk k_, v_;
  uint32_t burst_steps_;
};

}  // namespace tkern::detail::cpu
