// How every benchmark is timed and reported.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "ceilings.h"
#include "tkern/core/executor.h"
#include "tkern/core/format.h"
#include "tkern/core/status.h"

namespace bench {

/// One call. `turn` counts up, and chooses among the copies of the data.
using Kernel = std::function<tkern::Status(int64_t turn, const tkern::Executor& executor)>;

struct Case {
  Kernel kernel;
  /// Operations under the FMA ceiling, and otherwise bytes.
  double work = 0.0;
  Ceiling ceiling = Ceiling::none;
  /// If set, it takes turns with `kernel`, and the ratio of their times is reported.
  Kernel baseline = nullptr;
  std::string baseline_name = {};

  [[nodiscard]] Case against(const std::string& name, const Kernel& other) const {
    return {kernel, work, ceiling, other, name};
  }
};

inline Kernel on_one_thread(const Kernel& kernel) {
  return [=](int64_t turn, const tkern::Executor& /*executor*/) { return kernel(turn, {}); };
}

/// Registers a benchmark. `make` allocates its data, only if it is run.
void add(const std::string& name, const std::function<Case()>& make);

/// Throws if the call failed.
void check(const tkern::Status& status);

int threads();

inline std::string name_of(tkern::Format format) { return tkern::format_name(format); }

void add_attention();
void add_cache();
void add_linear();
void add_rows();

}  // namespace bench
