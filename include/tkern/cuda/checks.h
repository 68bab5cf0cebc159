// Checks of what tables hold. The CUDA calls cannot make them, since reading device memory would stall.
//
// Each takes the arguments of the call that it is named after, with host copies in the place of its lengths,
// offsets, page ids, slots, positions, fp8 scales, PageList entries and block lists. No other memory is read,
// so the rest may stay on the device. Plain C++.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "tkern/seam/append_slots.h"
#include "tkern/seam/attention.h"
#include "tkern/seam/cache.h"
#include "tkern/seam/page_copy.h"
#include "tkern/seam/recurrent.h"
#include "tkern/seam/rope.h"

namespace tkern::detail::seam {

TKERN_FN Status check_blocks_apart(const AttentionCall& call) {
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (int64_t token = 0; token < call.sequences; ++token) {
    if (shares_previous_list(call, token)) continue;
    spans.clear();
    const BlockList<void> list = block_list_at(call, token);
    for (int64_t b = 0; b < list.count; ++b) {
      const KvBlock<void> block = block_at(list, b);
      if (block.length > 0) spans.emplace_back(block.first_position, block.first_position + block.length);
    }
    std::sort(spans.begin(), spans.end());
    for (size_t i = 1; i < spans.size(); ++i) {
      TKERN_REQUIRE(spans[i - 1].second <= spans[i].first,
                    "lists: two blocks of token %lld overlap at position %lld", lld(token),
                    lld(spans[i].first));
    }
  }
  return {};
}

/// A back end that reads the tables and runs nothing.
struct TableChecker {
  static constexpr Memory kMemory = Memory::host;

  template <class Formats, class Call>
  TKERN_HOST_MEMBER Status run(Formats /*formats*/, const Call& /*call*/) const {
    return {};
  }

  template <class Formats>
  TKERN_HOST_MEMBER Status run(Formats /*formats*/, const AttentionWork& work) const {
    return work.call.addressing == Addressing::blocks ? check_blocks_apart(work.call) : Status{};
  }
};

TKERN_FN size_t linear_attention_scratch(const TableChecker& /*backend*/,
                                         const LinearAttentionLimits& /*limits*/) {
  return 0;
}

}  // namespace tkern::detail::seam

namespace tkern::cuda {

TKERN_FN Status check_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                                const AnyView& out, const AttentionOptions& options = {}) {
  return detail::seam::attention(detail::seam::TableChecker{}, q, k, v, out, {}, options);
}

TKERN_FN Status check_ragged_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                                       const RaggedBatch& batch, const AnyView& out,
                                       const AttentionOptions& options = {}) {
  return detail::seam::ragged_attention(detail::seam::TableChecker{}, q, k, v, batch, out, {}, options);
}

TKERN_FN Status check_paged_attention(const ConstAnyView& q, const detail::ConstPages& k_pages,
                                      const detail::ConstPages& v_pages, const PageTable& table,
                                      const AnyView& out, const AttentionOptions& options = {}) {
  return detail::seam::paged_attention(detail::seam::TableChecker{}, q, k_pages, v_pages, table, out, {},
                                       options);
}

template <class K, class V>
TKERN_FN Status check_block_attention(const ConstAnyView& q, const BlockList<K, V>* lists, int64_t list_count,
                                      int64_t kv_heads, const AnyView& out,
                                      const AttentionOptions& options = {}) {
  return detail::seam::block_attention(detail::seam::TableChecker{}, q, lists, list_count, kv_heads, out, {},
                                       options);
}

/// For prepare_attention too.
TKERN_FN Status check_write_kv(const ConstAnyView& k, const ConstAnyView& v, const detail::Pages& k_pages,
                               const detail::Pages& v_pages, const ConstAnyView& slots,
                               const KvWriteOptions& options = {}) {
  return detail::seam::write_kv(detail::seam::TableChecker{}, k, v, k_pages, v_pages, slots, options);
}

TKERN_FN Status check_append_slots(int64_t pages, int64_t page_size, const ConstAnyView& block_table,
                                   const ConstAnyView& kv_lens, const AnyView& slots) {
  return detail::seam::append_slots(detail::seam::TableChecker{}, pages, page_size, block_table, kv_lens,
                                    slots, AnyView{}, AnyView{});
}

TKERN_FN Status check_copy_pages(const detail::Pages& k_pages, const detail::Pages& v_pages,
                                 const ConstAnyView& sources, const ConstAnyView& targets) {
  return detail::seam::copy_within_cache(detail::seam::TableChecker{}, detail::CopyUnit::page, k_pages,
                                         v_pages, sources, targets);
}

TKERN_FN Status check_copy_slots(const detail::Pages& k_pages, const detail::Pages& v_pages,
                                 const ConstAnyView& sources, const ConstAnyView& targets) {
  return detail::seam::copy_within_cache(detail::seam::TableChecker{}, detail::CopyUnit::slot, k_pages,
                                         v_pages, sources, targets);
}

/// For linear_attention and causal_conv on so many tokens, whose `state` has so many slots.
TKERN_FN Status check_state_batch(const StateBatch& batch, int64_t tokens, int64_t slots) {
  TKERN_REQUIRE(tokens >= 0 && slots >= 0, "tokens and slots: must not be negative");
  detail::StateTables tables;
  return detail::make_state_tables(batch, tokens, slots, detail::Memory::host, tables);
}

/// For rope_qk and prepare_attention too.
TKERN_FN Status check_rope(const ConstAnyView& x, const ConstAnyView& cos, const ConstAnyView& sin,
                           const ConstAnyView& positions, const AnyView& y, const RopeOptions& options = {}) {
  return detail::seam::rope(detail::seam::TableChecker{}, x, cos, sin, positions, y, options);
}

}  // namespace tkern::cuda
