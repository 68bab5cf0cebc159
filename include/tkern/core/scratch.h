// Working memory, which the caller owns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tkern/core/config.h"
#include "tkern/core/scalar.h"
#include "tkern/core/status.h"

namespace tkern {

/// Memory of any alignment and contents, for one call at a time.
struct Scratch {
  void* data = nullptr;
  size_t bytes = 0;
};

/// Owns host scratch. If the allocation fails it is empty, and the call that gets it says so.
class ScratchBuffer {
 public:
  TKERN_HOST_MEMBER explicit ScratchBuffer(size_t bytes = 0) { reserve(bytes); }
  TKERN_HOST_MEMBER ScratchBuffer(ScratchBuffer&& other) noexcept : scratch_(other.scratch_) {
    other.scratch_ = {};
  }
  TKERN_HOST_MEMBER ScratchBuffer& operator=(ScratchBuffer&& other) noexcept {
    const Scratch taken = other.scratch_;
    other.scratch_ = scratch_;
    scratch_ = taken;
    return *this;
  }
  ScratchBuffer(const ScratchBuffer&) = delete;
  ScratchBuffer& operator=(const ScratchBuffer&) = delete;
  TKERN_HOST_MEMBER ~ScratchBuffer() { std::free(scratch_.data); }

  /// Grows to at least `bytes`, dropping the contents.
  TKERN_HOST_MEMBER void reserve(size_t bytes) {
    if (bytes <= scratch_.bytes) return;
    std::free(scratch_.data);
    scratch_.data = bytes <= PTRDIFF_MAX ? std::malloc(bytes) : nullptr;
    scratch_.bytes = scratch_.data != nullptr ? bytes : 0;
  }

  TKERN_HOST_MEMBER operator Scratch() const { return scratch_; }

 private:
  Scratch scratch_;
};

namespace detail {

/// Hands out aligned arrays from scratch. Default-constructed, it hands out null and only counts, so that
/// one function can both size a layout and carve it. A size that overflows counts as SIZE_MAX.
class Arena {
 public:
  static constexpr size_t kAlignment = 128;

  Arena() = default;
  TKERN_HOST_MEMBER explicit Arena(void* memory) {
    if (memory == nullptr) return;
    base_ = static_cast<Byte*>(memory) + (0 - reinterpret_cast<uintptr_t>(memory)) % kAlignment;
  }

  /// An array of the product of `counts` elements.
  template <class T, class... Counts>
  TKERN_HOST_MEMBER T* take(Counts... counts) {
    size_t size = sizeof(T);
    ((size = times(size, static_cast<size_t>(counts))), ...);
    const size_t start = used_;
    used_ = min_of(start + round_up(size, kAlignment), kOverflow);
    return base_ == nullptr ? nullptr : static_cast<T*>(static_cast<void*>(base_ + start));
  }

  /// Scratch of any alignment needs this many bytes for everything taken so far.
  [[nodiscard]] TKERN_HOST_MEMBER size_t bytes() const {
    return used_ >= kOverflow ? SIZE_MAX : used_ + kAlignment;
  }

 private:
  static constexpr size_t kOverflow = SIZE_MAX / 4;

  TKERN_HOST_MEMBER static size_t times(size_t a, size_t b) {
    return ((a | b) >> 28 == 0 || b == 0 || a <= kOverflow / b) ? a * b : kOverflow;
  }

  Byte* base_ = nullptr;
  size_t used_ = 0;
};

TKERN_FN Status check_scratch_size(const Scratch& scratch, size_t needed) {
  TKERN_REQUIRE(scratch.data != nullptr || scratch.bytes == 0, "scratch: data is null");
  if (scratch.bytes >= needed) return {};
  return failure(StatusCode::scratch_too_small, "scratch: has %zu bytes, but this call needs %zu",
                 scratch.bytes, needed);
}

}  // namespace detail
}  // namespace tkern
