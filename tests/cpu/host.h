// The threads and scratch that the CPU back end gives to each call.
#pragma once

#include <cstddef>

#include "support/array.h"
#include "tkern/core/executor.h"
#include "tkern/core/scratch.h"

namespace tkern::test {

/// backend::settings().threads real threads.
Executor executor();

/// `bytes` (or backend::settings().scratch_bytes) of NaN at an odd address, between markers.
class HostScratch {
 public:
  explicit HostScratch(size_t bytes);
  operator Scratch() const { return {memory_.data, static_cast<size_t>(memory_.width())}; }

 private:
  Array memory_;
};

}  // namespace tkern::test
