// A paged KV cache in which every page has its own allocation and format, and the states of the DeltaNet
// layers.
#pragma once

#include <cstdint>
#include <vector>

#include "config.h"
#include "device.h"

namespace engine {

struct CacheOptions {
  tkern::Format k_format = tkern::Format::f16;
  tkern::Format v_format = tkern::Format::f16;
  /// What is kept uncompressed: each sequence's newest tokens, and whole layers.
  int64_t exact_tokens = 0;
  std::vector<int64_t> exact_layers;
  tkern::Format exact_format = tkern::Format::f16;
  int64_t page_size = 32;
};

class PagedCache {
 public:
  PagedCache(Device& device, const ModelConfig& config, const CacheOptions& options, size_t sequences);

  /// Makes room for one more token and returns its slot.
  int64_t append(size_t sequence);
  /// Re-encodes the pages that no longer hold any of the newest tokens, and frees their old memory.
  void compress();

  tkern::PageList k_pages(size_t layer) { return page_list(stores_[2 * layer]); }
  tkern::PageList v_pages(size_t layer) { return page_list(stores_[2 * layer + 1]); }
  /// Sequence s has slot s.
  tkern::DeltaNetStates states(size_t layer, tkern::Format activations);
  [[nodiscard]] size_t sequences() const { return sequences_.size(); }
  [[nodiscard]] int64_t page_size() const { return options_.page_size; }
  [[nodiscard]] int64_t length(size_t sequence) const { return sequences_[sequence].length; }
  [[nodiscard]] const std::vector<int64_t>& page_ids(size_t sequence) const {
    return sequences_[sequence].page_ids;
  }
  /// Of all the pages now allocated.
  [[nodiscard]] size_t bytes() const;

 private:
  /// One layer's K or V pages, by page id.
  struct Store {
    tkern::Format old_format = tkern::Format::f16;  ///< For tokens that are not among the newest.
    bool unused = false;                            ///< By a DeltaNet layer.
    std::vector<Buffer> memory;
    std::vector<tkern::Page> pages;
    ConstBuffer device_pages;  ///< Null when `pages` has changed.
  };

  struct Sequence {
    std::vector<int64_t> page_ids;
    int64_t length = 0;
    int64_t old_pages = 0;
  };

  [[nodiscard]] size_t page_bytes(tkern::Format format) const;
  [[nodiscard]] tkern::AnyView page_view(const tkern::Page& page) const;
  void allocate_page(Store& store, size_t id, tkern::Format format);
  tkern::PageList page_list(Store& store);

  Device& device_;
  CacheOptions options_;
  int64_t kv_heads_, head_dim_;
  DeltaNetConfig delta_net_;
  int64_t page_count_ = 0;
  std::vector<Store> stores_;
  std::vector<Buffer> states_;
  std::vector<Sequence> sequences_;
};

}  // namespace engine
