#include "support/limits.h"

#include <algorithm>
#include <vector>

#include "support/allocation.h"

namespace tkern::test {
namespace {

/// No valid case comes near this; an invalid one may ask for anything.
constexpr int64_t kLargest = int64_t{1} << 24;

int64_t sane(int64_t count, int64_t largest = kLargest) { return count >= 0 && count <= largest ? count : 1; }

std::vector<int64_t> entries(const ConstAnyView& view) {
  if (view.rank != 1 || allocation_at(view.data) == nullptr) return {};
  const int64_t count = sane(view.extents[0]);
  if (view.format == Format::i32) {
    return {static_cast<const int32_t*>(view.data), static_cast<const int32_t*>(view.data) + count};
  }
  if (view.format != Format::i64) return {};
  return {static_cast<const int64_t*>(view.data), static_cast<const int64_t*>(view.data) + count};
}

/// What each sequence owns, from [sequence + 1] offsets.
std::vector<int64_t> lengths(const ConstAnyView& starts) {
  const std::vector<int64_t> offsets = entries(starts);
  std::vector<int64_t> result;
  for (size_t i = 1; i < offsets.size(); ++i) result.push_back(sane(offsets[i]) - sane(offsets[i - 1]));
  return result;
}

/// For q and out of [token, head, dim].
AttentionLimits limits_of(const ConstAnyView& q, const ConstAnyView& out, const std::vector<int64_t>& keys) {
  AttentionLimits limits;
  limits.sequences = static_cast<int64_t>(keys.size());
  limits.query_tokens = sane(q.extents[0]);
  limits.heads = sane(q.extents[1], 1024);
  limits.head_dim = sane(q.extents[2], 1024);
  limits.value_dim = sane(out.extents[2], 1024);
  for (const int64_t count : keys) limits.keys = std::max(limits.keys, sane(count));
  return limits;
}

}  // namespace

AttentionLimits dense_limits(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& out) {
  AttentionLimits limits;
  limits.sequences = sane(q.extents[0]);
  limits.query_tokens = sane(limits.sequences * sane(q.extents[2]));
  limits.keys = sane(k.extents[2]);
  limits.heads = sane(q.extents[1], 1024);
  limits.head_dim = sane(q.extents[3], 1024);
  limits.value_dim = sane(out.extents[3], 1024);
  return limits;
}

AttentionLimits ragged_limits(const ConstAnyView& q, const RaggedBatch& batch, const ConstAnyView& out) {
  return limits_of(q, out, lengths(batch.key_starts));
}

AttentionLimits paged_limits(const ConstAnyView& q, const backend::ConstPages& k_pages,
                             const PageTable& table, const ConstAnyView& out) {
  if (table.kv_lens.present()) return limits_of(q, out, entries(table.kv_lens));
  std::vector<int64_t> keys = lengths(table.page_starts);
  for (int64_t& count : keys)
    count *= sane(k_pages.listed ? k_pages.list.page_size : k_pages.pool.extents[2]);
  return limits_of(q, out, keys);
}

AttentionLimits block_limits(const ConstAnyView& q, const BlockList<void>* lists, int64_t list_count,
                             const ConstAnyView& out) {
  std::vector<int64_t> keys;
  int64_t blocks = 0;
  for (int64_t token = 0; lists != nullptr && token < list_count; ++token) {
    const BlockList<void>& list = lists[token];
    if (token > 0 && list.blocks == lists[token - 1].blocks && list.count == lists[token - 1].count) continue;
    keys.push_back(0);
    if (list.blocks == nullptr || list.count != sane(list.count)) continue;
    for (int64_t b = 0; b < list.count; ++b) keys.back() += sane(list.blocks[b].length);
    blocks += list.count;
  }
  AttentionLimits limits = limits_of(q, out, keys);
  limits.blocks = blocks;
  return limits;
}

AttentionLimits with_options(AttentionLimits limits, const AttentionOptions& options) {
  const ConstAnyView& lists = options.key_indices;
  if (lists.rank >= 1 && lists.rank <= 4) limits.key_indices = sane(lists.extents[lists.rank - 1]);
  return limits;
}

}  // namespace tkern::test
