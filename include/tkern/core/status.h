// The result of every operation.
#pragma once

#include <cstdarg>
#include <cstdint>
#include <cstdio>

#include "tkern/core/config.h"

namespace tkern {

enum class StatusCode : int32_t {
  ok = 0,
  invalid_argument = 1,
  scratch_too_small = 2,
  unsupported = 3,   ///< A valid request that this back end cannot serve.
  device_error = 4,  ///< The CUDA runtime refused a call.
};

/// Success, or a code and a message that names the argument and the rule it broke. Never allocates.
class [[nodiscard]] Status {
 public:
  TKERN_HOST_MEMBER Status() { message_[0] = '\0'; }
  TKERN_HOST_MEMBER Status(StatusCode code, const char* message) : code_(code) {
    std::snprintf(message_, sizeof(message_), "%.*s", kMaxLength, message);
  }

  [[nodiscard]] TKERN_HOST_MEMBER bool ok() const { return code_ == StatusCode::ok; }
  [[nodiscard]] TKERN_HOST_MEMBER StatusCode code() const { return code_; }
  /// Empty on success. Valid as long as this Status is.
  [[nodiscard]] TKERN_HOST_MEMBER const char* message() const { return message_; }

  static constexpr int kMaxLength = 187;

 private:
  StatusCode code_ = StatusCode::ok;
  char message_[kMaxLength + 1];
};

namespace detail {

__attribute__((cold, format(printf, 2, 3))) TKERN_FN Status failure(StatusCode code, const char* format,
                                                                    ...) {
  char message[Status::kMaxLength + 1];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  return {code, message};
}

/// An integer as printf's %lld takes it.
template <class Integer>
TKERN_FN constexpr long long lld(Integer value) {
  return static_cast<long long>(value);
}

}  // namespace detail
}  // namespace tkern

/// Returns a failed Status to the caller.
#define TKERN_TRY(...)                                  \
  do {                                                  \
    const ::tkern::Status tkern_status = (__VA_ARGS__); \
    if (!tkern_status.ok()) return tkern_status;        \
  } while (false)

/// Returns invalid_argument with a printf-style message unless `condition` holds.
#define TKERN_REQUIRE(condition, ...)                                                                      \
  do {                                                                                                     \
    if (!(condition)) return ::tkern::detail::failure(::tkern::StatusCode::invalid_argument, __VA_ARGS__); \
  } while (false)
