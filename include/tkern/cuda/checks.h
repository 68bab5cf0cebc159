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

#include "tkern/spec/attention_checks.h"
#include "tkern/spec/kv_write.h"
#include "tkern/spec/rope.h"

namespace tkern::cuda {

TKERN_FN Status check_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                                const AnyView& out, const AttentionOptions& options = {}) {
  detail::AttentionCall call;
  return detail::make_dense_call({q, out, {}, options, detail::Memory::host}, k, v, call);
}

TKERN_FN Status check_ragged_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                                       const RaggedBatch& batch, const AnyView& out,
                                       const AttentionOptions& options = {}) {
  detail::AttentionCall call;
  return detail::make_ragged_call({q, out, {}, options, detail::Memory::host}, k, v, batch, call);
}

TKERN_FN Status check_paged_attention(const ConstAnyView& q, const detail::ConstPages& k_pages,
                                      const detail::ConstPages& v_pages, const PageTable& table,
                                      const AnyView& out, const AttentionOptions& options = {}) {
  detail::AttentionCall call;
  return detail::make_paged_call({q, out, {}, options, detail::Memory::host}, k_pages, v_pages, table, call);
}

template <class K, class V>
TKERN_FN Status check_block_attention(const ConstAnyView& q, const BlockList<K, V>* lists, int64_t list_count,
                                      int64_t kv_heads, const AnyView& out,
                                      const AttentionOptions& options = {}) {
  detail::AttentionCall call;
  TKERN_TRY(detail::make_block_call({q, out, {}, options, detail::Memory::host}, lists, list_count, kv_heads,
                                    call));
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (int64_t token = 0; token < list_count; ++token) {
    if (detail::shares_previous_list(call, token)) continue;
    spans.clear();
    for (int64_t b = 0; b < lists[token].count; ++b) {
      const KvBlock<K, V>& block = lists[token].blocks[b];
      if (block.length > 0) spans.emplace_back(block.first_position, block.first_position + block.length);
    }
    std::sort(spans.begin(), spans.end());
    for (size_t i = 1; i < spans.size(); ++i) {
      TKERN_REQUIRE(spans[i - 1].second <= spans[i].first,
                    "lists: two blocks of token %lld overlap at position %lld", detail::lld(token),
                    detail::lld(spans[i].first));
    }
  }
  return {};
}

/// For prepare_attention too.
TKERN_FN Status check_write_kv(const ConstAnyView& k, const ConstAnyView& v, const detail::Pages& k_pages,
                               const detail::Pages& v_pages, const ConstAnyView& slots,
                               const KvWriteOptions& options = {}) {
  detail::KvWriteCall call;
  return detail::make_kv_write_call(k, v, k_pages, v_pages, slots, options, detail::Memory::host, call);
}

/// For rope_qk and prepare_attention too.
TKERN_FN Status check_rope(const ConstAnyView& x, const ConstAnyView& cos, const ConstAnyView& sin,
                           const ConstAnyView& positions, const AnyView& y, const RopeOptions& options = {}) {
  detail::RopeCall call;
  return detail::make_rope_call(x, cos, sin, positions, y, options, detail::Memory::host, call);
}

}  // namespace tkern::cuda
