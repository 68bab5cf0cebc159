#include "support/allocation.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

namespace tkern::test {
namespace {

/// Larger allocations are backed only around their rows.
constexpr int64_t kSparseBytes = int64_t{1} << 30;

std::mutex registry_mutex;
std::map<const void*, const Allocation*> registry;

/// A signaling NaN in f32 and bf16, so that arithmetic on a marker does not give the marker back.
uint8_t marker_at(int64_t offset) { return offset % 2 == 0 ? 0xA5 : 0xFF; }

int64_t rounded_up(int64_t bytes, int64_t multiple) { return (bytes + multiple - 1) / multiple * multiple; }

uint8_t* map_with_guard_page(int64_t bytes) {
  void* memory = mmap(nullptr, static_cast<size_t>(bytes), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED ||
      mprotect(memory, static_cast<size_t>(bytes - kPageBytes), PROT_READ | PROT_WRITE) != 0) {
    std::perror("mapping a test array");
    std::abort();
  }
  return static_cast<uint8_t*>(memory);
}

}  // namespace

Allocation::Allocation(int64_t bytes, std::vector<Span> rows, bool guard_page)
    : bytes_(bytes), rows_(std::move(rows)) {
  std::sort(rows_.begin(), rows_.end(), [](const Span& a, const Span& b) { return a.offset < b.offset; });
  if (guard_page || bytes > kSparseBytes) {
    mapped_bytes_ = rounded_up(bytes, kPageBytes) + kPageBytes;
    data_ = map_with_guard_page(mapped_bytes_);
  } else {
    data_ = static_cast<uint8_t*>(std::aligned_alloc(256, static_cast<size_t>(rounded_up(bytes, 256))));
  }
  if (bytes <= kSparseBytes) {
    backed_ = {{0, bytes}};
  } else {
    for (const Span& row : rows_) {
      if (backed_.empty() || backed_.back().offset + backed_.back().bytes < row.offset - kMarginBytes) {
        backed_.push_back({row.offset - kMarginBytes, 0});
      }
      backed_.back().bytes = std::min(row.offset + row.bytes + kMarginBytes, bytes) - backed_.back().offset;
    }
  }
  uint8_t* const data = data_;
  for (const Span span : backed_) {
    for (int64_t i = span.offset; i < span.offset + span.bytes; ++i) data[i] = marker_at(i);
  }
  const std::lock_guard<std::mutex> lock(registry_mutex);
  registry[data_] = this;
}

Allocation::~Allocation() {
  auto row = rows_.begin();
  for (const Span& span : backed_) {
    for (int64_t i = span.offset; i < span.offset + span.bytes;) {
      if (row != rows_.end() && row->offset <= i) {
        i = std::max(i, row->offset + row->bytes);
        ++row;
      } else if (data_[i] == marker_at(i)) {
        ++i;
      } else {
        ADD_FAILURE() << "the marker at byte " << i << " of " << bytes_ << " was overwritten, after row "
                      << row - rows_.begin() << " of " << rows_.size();
        break;
      }
    }
  }
  const std::lock_guard<std::mutex> lock(registry_mutex);
  registry.erase(data_);
  if (mapped_bytes_ != 0) {
    munmap(data_, static_cast<size_t>(mapped_bytes_));
  } else {
    std::free(data_);
  }
}

std::vector<const Allocation*> live_allocations() {
  const std::lock_guard<std::mutex> lock(registry_mutex);
  std::vector<const Allocation*> all;
  all.reserve(registry.size());
  for (const auto& entry : registry) all.push_back(entry.second);
  return all;
}

const Allocation* allocation_at(const void* address) {
  const std::lock_guard<std::mutex> lock(registry_mutex);
  auto after = registry.upper_bound(address);
  if (after == registry.begin()) return nullptr;
  const Allocation* found = (--after)->second;
  return address <= found->data() + found->bytes() ? found : nullptr;
}

}  // namespace tkern::test
