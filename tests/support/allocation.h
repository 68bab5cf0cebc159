// The memory behind test arrays. All of it is registered, so that a device back end can give each allocation
// a twin and translate pointers, and so that a case can assert that a call wrote nothing.
#pragma once

#include <cstdint>
#include <vector>

namespace tkern::test {

/// The bytes [offset, offset + bytes) of an allocation.
struct Span {
  int64_t offset;
  int64_t bytes;
};

/// Memory aligned to 256 bytes that starts out full of markers, which are NaN in every float format. The
/// running test fails if a marker outside the rows has changed by the time the allocation dies.
class Allocation {
 public:
  /// `rows` are the spans that kernels may write. With `guard_page`, reading past `bytes` faults.
  Allocation(int64_t bytes, std::vector<Span> rows, bool guard_page);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  [[nodiscard]] uint8_t* data() const { return data_; }
  [[nodiscard]] int64_t bytes() const { return bytes_; }
  /// What a twin has to copy: all of it, or the surroundings of each row where rows lie gigabytes apart.
  [[nodiscard]] const std::vector<Span>& backed() const { return backed_; }

 private:
  uint8_t* data_ = nullptr;
  int64_t bytes_;
  int64_t mapped_bytes_ = 0;  ///< 0 if the memory is from the heap.
  std::vector<Span> rows_, backed_;
};

inline constexpr int64_t kMarginBytes = 256;
/// A multiple of every host's page size.
inline constexpr int64_t kPageBytes = 65536;

/// In order of address.
std::vector<const Allocation*> live_allocations();

/// The allocation that holds `address`, or null.
const Allocation* allocation_at(const void* address);

}  // namespace tkern::test
