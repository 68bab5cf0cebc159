// Host memory on transparent huge pages. Decode streams every weight and every KV page once for each token,
// and on 4 KB pages a good share of that time goes to address translation.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdlib>
#include <map>
#include <memory>
#include <new>
#include <vector>

namespace engine {

/// Small blocks are cut from slabs, and once freed serve the next request of their size: a compressed page's
/// old memory becomes the sequence's next page. It must outlive its blocks.
class HugePagePool {
 public:
  std::shared_ptr<void> allocate(size_t bytes) {
    if (bytes > kSlabBytes / 8) return allocate_huge_pages(bytes);
    bytes = round_up(bytes, kCacheLine);
    std::vector<void*>& unused = unused_[bytes];
    if (unused.empty()) unused.push_back(cut(bytes));
    void* block = unused.back();
    unused.pop_back();
    return {block, [&unused](void* freed) { unused.push_back(freed); }};
  }

 private:
  static constexpr size_t kCacheLine = 64;
  static constexpr size_t kHugePage = size_t{2} << 20;
  static constexpr size_t kSlabBytes = 32 * kHugePage;

  static size_t round_up(size_t bytes, size_t multiple) {
    return (bytes + multiple - 1) / multiple * multiple;
  }

  static std::shared_ptr<void> allocate_huge_pages(size_t bytes) {
    const size_t rounded = round_up(bytes, kHugePage);
    void* memory = rounded >= bytes ? std::aligned_alloc(kHugePage, rounded) : nullptr;
    if (memory == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(memory, rounded, MADV_HUGEPAGE);  // only advice: the memory works without it
#endif
    return {memory, std::free};
  }

  void* cut(size_t bytes) {
    if (slab_used_ + bytes > kSlabBytes) {
      slabs_.push_back(allocate_huge_pages(kSlabBytes));
      slab_used_ = 0;
    }
    slab_used_ += bytes;
    return static_cast<std::byte*>(slabs_.back().get()) + slab_used_ - bytes;
  }

  std::vector<std::shared_ptr<void>> slabs_;
  size_t slab_used_ = kSlabBytes;
  std::map<size_t, std::vector<void*>> unused_;
};

}  // namespace engine
