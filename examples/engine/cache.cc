#include "cache.h"

#include <algorithm>

#include "error.h"

namespace engine {

PagedCache::PagedCache(Device& device, const ModelConfig& config, const CacheOptions& options,
                       size_t sequences)
    : device_(device),
      options_(options),
      kv_heads_(config.kv_heads),
      head_dim_(config.head_dim),
      delta_net_(config.delta_net),
      states_(config.recurrent.size()),
      sequences_(sequences) {
  for (const int64_t layer : options.exact_layers) {
    if (layer < 0 || layer >= config.layers)
      fail("--exact-layers: the layers are 0 to ", config.layers - 1, ", not ", layer);
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool exact = std::ranges::count(options.exact_layers, layer) > 0;
    for (const tkern::Format format : {options.k_format, options.v_format}) {
      Store& store = stores_.emplace_back();
      store.old_format = exact ? options.exact_format : format;
      store.unused = config.recurrent[static_cast<size_t>(layer)];
    }
  }
}

int64_t PagedCache::append(size_t sequence) {
  Sequence& owner = sequences_[sequence];
  const int64_t slot = owner.length++ % options_.page_size;
  if (slot == 0) {
    const auto id = static_cast<size_t>(owner.page_ids.emplace_back(page_count_++));
    for (Store& store : stores_) {
      if (store.unused) continue;
      store.memory.emplace_back();
      store.pages.emplace_back();
      allocate_page(store, id, options_.exact_tokens > 0 ? options_.exact_format : store.old_format);
    }
  }
  return owner.page_ids.back() * options_.page_size + slot;
}

void PagedCache::compress() {
  for (Sequence& sequence : sequences_) {
    while ((sequence.old_pages + 1) * options_.page_size <= sequence.length - options_.exact_tokens) {
      const auto id = static_cast<size_t>(sequence.page_ids[static_cast<size_t>(sequence.old_pages++)]);
      for (Store& store : stores_) {
        if (store.unused) continue;
        const tkern::Page exact = store.pages[id];
        if (exact.format == store.old_format) continue;
        const Buffer until_converted = store.memory[id];
        allocate_page(store, id, store.old_format);
        check(device_.convert(page_view(exact), page_view(store.pages[id])));
      }
    }
  }
}

tkern::DeltaNetStates PagedCache::states(size_t layer, tkern::Format activations) {
  const DeltaNetConfig& sizes = delta_net_;
  const int64_t slots = std::ssize(sequences_), past = sizes.conv_width - 1;
  const int64_t floats = slots * sizes.key_dim * sizes.values();
  if (!states_[layer]) {
    const auto bytes =
        static_cast<size_t>(4 * floats + slots * past * tkern::row_bytes(activations, sizes.channels()));
    states_[layer] = device_.allocate(bytes);
    device_.clear(states_[layer].get(), bytes);
  }
  auto* const memory = static_cast<float*>(states_[layer].get());
  return {tkern::view(memory + floats, activations, slots, past, sizes.channels()).transposed(1, 2),
          tkern::view(memory, slots, sizes.value_heads, sizes.key_dim, sizes.value_dim)};
}

size_t PagedCache::bytes() const {
  size_t total = 0;
  for (const Store& store : stores_) {
    for (const tkern::Page& page : store.pages) total += page_bytes(page.format);
  }
  return total;
}

size_t PagedCache::page_bytes(tkern::Format format) const {
  return static_cast<size_t>(kv_heads_ * options_.page_size * tkern::row_bytes(format, head_dim_));
}

tkern::AnyView PagedCache::page_view(const tkern::Page& page) const {
  return tkern::view(page.data, page.format, kv_heads_, options_.page_size, head_dim_);
}

void PagedCache::allocate_page(Store& store, size_t id, tkern::Format format) {
  store.memory[id] = device_.allocate(page_bytes(format));
  store.pages[id] = {store.memory[id].get(), format};
  store.device_pages.reset();
}

tkern::PageList PagedCache::page_list(Store& store) {
  if (!store.device_pages)
    store.device_pages =
        device_.share(store.pages.data(), store.pages.size() * sizeof(tkern::Page), alignof(tkern::Page));
  return {static_cast<const tkern::Page*>(store.device_pages.get()), std::ssize(store.pages), kv_heads_,
          options_.page_size, head_dim_};
}

}  // namespace engine
