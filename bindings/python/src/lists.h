// Lists of separately allocated pages and blocks, converted once and then used by many calls.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "call.h"

namespace tkern::python {

/// tkern.PageList.
struct PreparedPages {
  PreparedPages(const char* name, nb::handle sequence);

  Arrays arrays;
  std::vector<Page> pages;
  int64_t extents[3] = {};  ///< [kv head, slot, dim].
  std::optional<AnyView> scale;
};

/// tkern.BlockList.
struct PreparedBlocks {
  explicit PreparedBlocks(nb::handle sequence);

  Arrays arrays;
  std::vector<KvBlock<void>> blocks;
  int64_t kv_heads = 0, head_dim = 0, value_dim = 0;  ///< 0 if there is no block.
  int64_t keys = 0;
  Stored k_sample, v_sample;  ///< One of its fp8 arrays of each kind, if it has any.
};

/// A pool of pages, a PageList, or a list that stands for one.
struct PageArgument {
  Pages pages = AnyView{};
  AnyView scale;
  std::unique_ptr<PreparedPages> temporary;
};

PageArgument read_pages(Call& call, const char* name, Access access);

void define_lists(nb::module_& module);

}  // namespace tkern::python
