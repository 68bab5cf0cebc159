// Random data for the benchmarks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tkern/core/view.h"

namespace bench {

/// Several times the last-level cache.
size_t cold_bytes();

/// How many copies of `bytes` must take turns so that each is read from memory, as a model's layers are.
int64_t cold_copies(double bytes);

/// Compact arrays of normally distributed values. An Array shares its memory with those assigned from it.
class Array {
 public:
  Array(tkern::Format format, const std::vector<int64_t>& extents, int64_t copies = 1);
  /// i32 values.
  Array(const std::vector<int32_t>& values, const std::vector<int64_t>& extents);

  /// The copy whose turn it is.
  tkern::AnyView operator[](int64_t turn) const;
  tkern::AnyView operator*() const { return first_; }
  /// Of one copy.
  [[nodiscard]] double bytes() const { return static_cast<double>(bytes_); }

 private:
  tkern::AnyView first_;
  int64_t bytes_ = 0;
  int64_t copies_ = 1;
  std::shared_ptr<void> memory_;
};

/// An Array with enough copies to stay out of the cache.
Array cold_array(tkern::Format format, const std::vector<int64_t>& extents);

/// 0 to count - 1, in a random order.
std::vector<int32_t> shuffled(int64_t count);

}  // namespace bench
