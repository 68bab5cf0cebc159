// What the case list asks of a back end. backend-inl.h defines the operations once, for tests/cpu and
// tests/cuda to include.
//
// Each function is the public operation of its name, without scratch and without executor or stream. It takes
// host pointers into test arrays (support/allocation.h) and has finished when it returns. Its scratch is full
// of NaN and as large as the public bound says. A device back end runs its table checker on the host's tables
// first, so bad table contents are errors everywhere.
#pragma once

#include <cstddef>
#include <optional>

#include "tkern/core/format.h"

namespace tkern::test::backend {

/// Each test starts with the defaults.
struct Settings {
  int threads = 3;                           ///< A device ignores it.
  std::optional<size_t> scratch_bytes = {};  ///< Instead of the public bound.
};

Settings& settings();

/// A device needs finite V in masked keys.
bool is_device();

/// Whether attention with q in this format may round its weights and decoded K and V to that format.
bool rounds_operands(Format q);

}  // namespace tkern::test::backend
