// Device copies of host pages, for a KV cache that is larger than the GPU's memory. Plain C++.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tkern/core/scratch.h"
#include "tkern/core/trace.h"
#include "tkern/cuda/device/page_directory.h"
#include "tkern/cuda/device/runtime.h"

namespace tkern::cuda {

/// Which page leaves first, of those not in use. The numbers are permanent.
enum class Eviction : int32_t {
  fifo = 0,         ///< The one uploaded first.
  lru = 1,          ///< The one acquired least recently.
  keep_newest = 2,  ///< The one of lowest position.
};

/// A page in any format. `id` names it: the cache takes a page whose id it holds to be unchanged.
struct HostPage {
  uint64_t id = 0;
  const void* data = nullptr;
  size_t bytes = 0;
  int64_t position = 0;  ///< Of its first token, for keep_newest.
};

struct PageCacheOptions {
  Eviction eviction = Eviction::lru;
  Trace* trace = nullptr;
};

/// Keeps its copies in the caller's device memory, whose size is the budget, and its index on the host's
/// heap. It belongs to one stream and is not thread-safe. Uploads are ordered after the stream's earlier
/// kernels, so pages can be released as soon as the kernels that read them are enqueued.
class PageCache {
 public:
  /// Of each copy's address and size, so that the kernels' fastest loads apply.
  static constexpr size_t kAlignment = 16;

  explicit PageCache(Scratch memory, const PageCacheOptions& options = {}, cudaStream_t stream = nullptr)
      : base_(static_cast<detail::Byte*>(memory.data) + padding_of(memory)),
        budget_(memory.data == nullptr ? 0 : memory.bytes - padding_of(memory)),
        options_(options),
        stream_(stream),
        directory_(budget_) {}
  PageCache(const PageCache&) = delete;
  PageCache& operator=(const PageCache&) = delete;

  /// Gives each page's device address, and keeps it there until it is released. Missing pages are uploaded,
  /// those that are neighbors on both sides in one copy. That is asynchronous from pinned host memory, which
  /// must then stay unchanged until the stream has passed it. On failure no page is acquired, though some may
  /// be evicted.
  Status acquire(const HostPage* pages, int64_t count, void** addresses) {
    TKERN_TRY(check_pages(pages, count, addresses));
    const auto size = static_cast<size_t>(count);
    std::vector<Entry*> held(size);
    // The hits are pinned first, so that the misses cannot evict them.
    for (size_t i = 0; i < size; ++i) {
      held[i] = directory_.find(pages[i].id);
      if (held[i] != nullptr) directory_.pin(*held[i]);
    }
    std::vector<size_t> misses;
    Status status = place(pages, size, held, misses);
    if (status.ok()) status = upload(pages, held, misses);
    if (!status.ok()) {
      for (const size_t i : misses) directory_.invalidate(*held[i]);
      for (Entry* entry : held) {
        if (entry != nullptr) directory_.unpin(*entry);
      }
      return status;
    }
    for (size_t i = 0; i < size; ++i) addresses[i] = base_ + held[i]->offset;
    add_to_trace(&Trace::cache_hits, size - misses.size());
    add_to_trace(&Trace::cache_misses, misses.size());
    return {};
  }

  /// Ends one use of each address that `acquire` gave. If one is not in use, none is released.
  Status release(void* const* addresses, int64_t count) {
    TKERN_REQUIRE(count >= 0, "count: must not be negative");
    TKERN_REQUIRE(addresses != nullptr || count == 0, "addresses: is null");
    int64_t valid = 0;
    for (; valid < count; ++valid) {
      Entry* entry = entry_at(addresses[valid]);
      if (entry == nullptr || entry->pins == 0) break;
      --entry->pins;
    }
    for (int64_t i = 0; i < valid; ++i) ++entry_at(addresses[i])->pins;
    TKERN_REQUIRE(valid == count, "addresses: entry %lld is not a page in use", detail::lld(valid));
    for (int64_t i = 0; i < count; ++i) directory_.unpin(*entry_at(addresses[i]));
    return {};
  }

  /// Call it when a page changes or ends. A copy in use stays until it is released, but is not given out
  /// again.
  void invalidate(uint64_t id) {
    if (Entry* entry = directory_.find(id)) directory_.invalidate(*entry);
  }

  [[nodiscard]] size_t used_bytes() const { return directory_.used_bytes(); }

 private:
  using Entry = detail::gpu::PageDirectory::Entry;

  static size_t padding_of(const Scratch& memory) {
    return detail::min_of((0 - reinterpret_cast<uintptr_t>(memory.data)) % kAlignment, memory.bytes);
  }

  Entry* entry_at(const void* address) {
    return directory_.at(reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_));
  }

  void add_to_trace(uint64_t Trace::*counter, size_t amount) const {
    if (options_.trace != nullptr) detail::trace_add(options_.trace->*counter, static_cast<int64_t>(amount));
  }

  Status check_pages(const HostPage* pages, int64_t count, void* const* addresses) const {
    TKERN_REQUIRE(options_.eviction >= Eviction::fifo && options_.eviction <= Eviction::keep_newest,
                  "eviction: %d is none of the Eviction values", static_cast<int>(options_.eviction));
    TKERN_REQUIRE(count >= 0, "count: must not be negative");
    TKERN_REQUIRE(count == 0 || (pages != nullptr && addresses != nullptr),
                  "pages, addresses: must not be null");
    for (int64_t i = 0; i < count; ++i) {
      TKERN_REQUIRE(pages[i].data != nullptr && pages[i].bytes > 0, "pages: page %lld has no data",
                    detail::lld(i));
      TKERN_REQUIRE(pages[i].bytes <= budget_, "pages: page %lld has %zu bytes, but the budget is %zu",
                    detail::lld(i), pages[i].bytes, budget_);
    }
    return {};
  }

  /// Pins a place for each page that `held` lacks, and lists those that have to be uploaded.
  Status place(const HostPage* pages, size_t size, std::vector<Entry*>& held, std::vector<size_t>& misses) {
    for (size_t i = 0; i < size; ++i) {
      const size_t bytes = detail::round_up(pages[i].bytes, kAlignment);
      const int64_t rank = options_.eviction == Eviction::keep_newest ? pages[i].position : ++clock_;
      if (held[i] == nullptr) {
        held[i] = directory_.find(pages[i].id);  // named earlier in this call
        if (held[i] != nullptr) directory_.pin(*held[i]);
      }
      if (held[i] == nullptr) {
        int64_t evictions = 0;
        held[i] = directory_.insert(pages[i].id, bytes, rank, evictions);
        add_to_trace(&Trace::cache_evictions, static_cast<size_t>(evictions));
        if (held[i] == nullptr) {
          return detail::failure(
              StatusCode::scratch_too_small,
              "memory: page %zu does not fit in the budget of %zu bytes beside the pages in use", i, budget_);
        }
        misses.push_back(i);
      }
      TKERN_REQUIRE(held[i]->bytes == bytes, "pages: page %zu has changed its size without being invalidated",
                    i);
      if (options_.eviction != Eviction::fifo) held[i]->rank = rank;
    }
    return {};
  }

  Status upload(const HostPage* pages, const std::vector<Entry*>& held, const std::vector<size_t>& misses) {
    for (size_t next = 0; next < misses.size();) {
      const auto* source = static_cast<const detail::Byte*>(pages[misses[next]].data);
      const size_t offset = held[misses[next]]->offset;
      const size_t first = next;
      size_t bytes = 0;
      while (next < misses.size() && pages[misses[next]].data == source + bytes &&
             held[misses[next]]->offset == offset + bytes) {
        bytes += pages[misses[next++]].bytes;
      }
      if (cudaMemcpyAsync(base_ + offset, source, bytes, cudaMemcpyHostToDevice, stream_) != cudaSuccess) {
        // Neighbors may lie in separate pinned allocations, which one copy cannot span.
        static_cast<void>(cudaGetLastError());
        for (size_t i = first; i < next; ++i) TKERN_TRY(upload_one(pages[misses[i]], *held[misses[i]]));
      }
      add_to_trace(&Trace::uploaded_bytes, bytes);
    }
    return {};
  }

  Status upload_one(const HostPage& page, const Entry& entry) {
    return detail::gpu::status_of(
        cudaMemcpyAsync(base_ + entry.offset, page.data, page.bytes, cudaMemcpyHostToDevice, stream_),
        "upload a page");
  }

  detail::Byte* base_;
  size_t budget_;
  PageCacheOptions options_;
  cudaStream_t stream_;
  detail::gpu::PageDirectory directory_;
  int64_t clock_ = 0;
};

}  // namespace tkern::cuda
