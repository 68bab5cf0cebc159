// Stand-ins for the arguments that a back end under test has to make or move.
#pragma once

#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/spec/attention.h"

namespace tkern::test::backend {

/// Scratch of the public bound. Left as it is, it is empty.
struct ScratchFor {
  AttentionLimits limits;
  operator Scratch() const { return {}; }
};

struct ScratchOf {
  size_t bytes;
  operator Scratch() const { return {}; }
};

template <class T>
struct Counted {
  const T* items;
  int64_t count;
};

}  // namespace tkern::test::backend
