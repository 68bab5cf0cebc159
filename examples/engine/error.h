// The engine reports every failure as an exception whose text names the cause.
#pragma once

#include <sstream>
#include <stdexcept>

#include "tkern/core/status.h"

namespace engine {

/// Throws the parts, printed one after another.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

inline void check(const tkern::Status& status) {
  if (!status.ok()) fail(status.message());
}

}  // namespace engine
