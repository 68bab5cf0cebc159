// The bookkeeping of the page cache: which page lies where, and which goes next. Plain C++.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

namespace tkern::detail::gpu {

/// Pages in the bytes [0, capacity). Of those not pinned, the one of lowest rank is evicted first.
class PageDirectory {
 public:
  struct Entry {
    size_t offset, bytes;
    uint64_t id;
    int64_t rank;
    int64_t pins;
    bool stale;  ///< No longer found by its id, and removed with its last pin.
  };

  explicit PageDirectory(size_t capacity) : capacity_(capacity) { add_gap(0, capacity); }

  [[nodiscard]] size_t used_bytes() const { return used_; }

  Entry* find(uint64_t id) {
    const auto found = offsets_.find(id);
    return found == offsets_.end() ? nullptr : at(found->second);
  }

  Entry* at(size_t offset) {
    const auto found = entries_.find(offset);
    return found == entries_.end() ? nullptr : &found->second;
  }

  void pin(Entry& entry) {
    if (entry.pins++ == 0) evictable_.erase({entry.rank, entry.offset});
  }

  void unpin(Entry& entry) {
    if (--entry.pins > 0) return;
    if (entry.stale) return remove(entry);
    evictable_.insert({entry.rank, entry.offset});
  }

  void invalidate(Entry& entry) {
    pin(entry);
    offsets_.erase(entry.id);
    entry.stale = true;
    unpin(entry);
  }

  /// Adds a pinned page in the smallest gap that holds it, evicting until there is one. Null if there is none
  /// even then.
  Entry* insert(uint64_t id, size_t bytes, int64_t rank, int64_t& evictions) {
    while (gaps_.lower_bound({bytes, 0}) == gaps_.end()) {
      if (evictable_.empty()) return nullptr;
      invalidate(entries_[evictable_.begin()->second]);
      ++evictions;
    }
    const auto [size, offset] = *gaps_.lower_bound({bytes, 0});
    gaps_.erase({size, offset});
    add_gap(offset + bytes, offset + size);
    used_ += bytes;
    offsets_[id] = offset;
    return &(entries_[offset] = {offset, bytes, id, rank, 1, false});
  }

 private:
  void add_gap(size_t begin, size_t end) {
    if (begin < end) gaps_.insert({end - begin, begin});
  }

  void remove(Entry entry) {
    const auto next = entries_.erase(entries_.find(entry.offset));
    const size_t begin =
        next == entries_.begin() ? 0 : std::prev(next)->first + std::prev(next)->second.bytes;
    const size_t end = next == entries_.end() ? capacity_ : next->first;
    const size_t after = entry.offset + entry.bytes;
    gaps_.erase({entry.offset - begin, begin});
    gaps_.erase({end - after, after});
    add_gap(begin, end);
    used_ -= entry.bytes;
  }

  size_t capacity_, used_ = 0;
  std::map<size_t, Entry> entries_;                 // by offset
  std::unordered_map<uint64_t, size_t> offsets_;    // by id
  std::set<std::pair<int64_t, size_t>> evictable_;  // rank and offset
  std::set<std::pair<size_t, size_t>> gaps_;        // size and offset
};

}  // namespace tkern::detail::gpu
