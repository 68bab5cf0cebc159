// The floating-point environment that tkern's own arithmetic on the CPU runs in.
#pragma once

#include <cfenv>
#include <cstdint>

#include "tkern/core/config.h"

namespace tkern::detail {

/// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing. Afterwards the thread
/// has its own modes and exception flags again.
class StandardEnvironment {
 public:
  StandardEnvironment(const StandardEnvironment&) = delete;
  StandardEnvironment& operator=(const StandardEnvironment&) = delete;

#ifdef __x86_64__
  // <cfenv> would also save the x87 unit, which is slow and unused. A write stalls, so it is the exception.
  TKERN_HOST_MEMBER StandardEnvironment() : saved_(read()) {
    if ((saved_ & ~kFlags) != kStandardModes) write(kStandardModes);
  }
  TKERN_HOST_MEMBER ~StandardEnvironment() {
    if (read() != saved_) write(saved_);
  }
  TKERN_HOST_MEMBER static void flush_subnormals() { write(kStandardModes | kFlushing); }

 private:
  static constexpr uint32_t kFlags = 0x3F, kStandardModes = 0x1F80, kFlushing = 0x8040;

  TKERN_HOST_MEMBER static uint32_t read() {
    uint32_t value = 0;
    asm volatile("stmxcsr %0" : "=m"(value) : : "memory");
    return value;
  }
  TKERN_HOST_MEMBER static void write(uint32_t value) {
    asm volatile("ldmxcsr %0" : : "m"(value) : "memory");
  }

  uint32_t saved_;
#else
  TKERN_HOST_MEMBER StandardEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  TKERN_HOST_MEMBER ~StandardEnvironment() { std::fesetenv(&saved_); }
  TKERN_HOST_MEMBER static void flush_subnormals() {}  // other CPUs take no longer over them

 private:
  std::fenv_t saved_{};
#endif
};

/// Compilers move arithmetic across a change of modes, but not out of a call.
template <class Body>
__attribute__((noinline)) static auto call_apart(const Body& body) {
  asm volatile("" : : : "memory");
  return body();
}

/// Returns `body()`, computed in the StandardEnvironment.
template <class Body>
TKERN_FN auto in_standard_environment(const Body& body) {
  const StandardEnvironment environment;
  return call_apart(body);
}

/// The same for work whose values decay towards 0: x86 can take a hundred times as long over a subnormal
/// number.
template <class Body>
TKERN_FN auto without_subnormals(const Body& body) {
  const StandardEnvironment environment;
  StandardEnvironment::flush_subnormals();
  return call_apart(body);
}

}  // namespace tkern::detail
