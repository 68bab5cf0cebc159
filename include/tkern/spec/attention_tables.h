// Checks of what an attention call's tables hold. They read the tables, so those must be on the host.
#pragma once

#include <cstdint>

#include "tkern/spec/attention.h"
#include "tkern/spec/key_indices.h"
#include "tkern/spec/mask.h"
#include "tkern/spec/overlap.h"
#include "tkern/spec/shared_prefix.h"

namespace tkern::detail {

/// Offsets must not decrease, and must lie in [0, total].
TKERN_FN Status check_starts(const char* name, const Tensor& starts, int64_t total) {
  TKERN_TRY(check_indices(name, starts, 0, total));
  for (int64_t s = 1; s < starts.width(); ++s) {
    TKERN_REQUIRE(index_at(starts, s - 1) <= index_at(starts, s), "%s: decreases at entry %lld", name,
                  lld(s));
  }
  return {};
}

/// What a call writes, to be compared with many separately allocated pages at little cost for each.
struct WrittenMemory {
  static constexpr int kCount = 5;
  const char* names[kCount];
  const Tensor* tensors[kCount];
  AddressRange ranges[kCount];
};

TKERN_FN WrittenMemory written_memory(const AttentionCall& call, const Tensor& scratch) {
  WrittenMemory written{{"out", "log_sum_exp", "page_mass", "mask_cache", "scratch"},
                        {&call.out, &call.log_sum_exp, &call.page_mass, &call.mask_cache, &scratch},
                        {}};
  for (int i = 0; i < WrittenMemory::kCount; ++i) {
    if (!written.tensors[i]->empty()) written.ranges[i] = address_range(*written.tensors[i]);
  }
  return written;
}

TKERN_FN Status check_not_written(const WrittenMemory& written, const char* name, int64_t index,
                                  const Tensor& bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(bytes.data);
  const uintptr_t end = begin + static_cast<uintptr_t>(bytes.width());
  for (int i = 0; i < WrittenMemory::kCount; ++i) {
    if (end <= written.ranges[i].begin || written.ranges[i].end <= begin) continue;
    TKERN_REQUIRE(!overlaps(*written.tensors[i], bytes), "%s: overlaps %s %lld", written.names[i], name,
                  lld(index));
  }
  return {};
}

TKERN_FN Status check_listed_page(const char* name, const KvStore& store, int64_t page,
                                  const WrittenMemory& written) {
  Tensor memory;
  TKERN_TRY(make_listed_page(name, store, page, memory));
  return check_not_written(written, name, page, memory);
}

/// The mask and page_mass must be wide enough for a sequence of `keys` keys.
TKERN_FN Status check_key_widths(const AttentionCall& call, int64_t keys) {
  TKERN_REQUIRE(!call.mask.present() || call.mask.width() == 1 || call.mask.width() >= keys,
                "mask: has %lld keys, but a sequence has %lld", lld(call.mask.width()), lld(keys));
  TKERN_REQUIRE(!call.page_mass.present() || call.page_mass.width() >= ceil_div(keys, call.mass_page_size),
                "page_mass: has %lld pages, but a sequence has %lld", lld(call.page_mass.width()),
                lld(ceil_div(keys, call.mass_page_size)));
  return {};
}

TKERN_FN Status check_sequence_length(const AttentionCall& call, int64_t s) {
  const bool csr = call.page_starts.present();
  const int64_t page_size = call.k.page_size();
  const int64_t owned =
      csr ? index_at(call.page_starts, s + 1) - index_at(call.page_starts, s) : call.pages.width();
  if (call.last_page_lens.present() && owned > 0) {
    const int64_t last = index_at(call.last_page_lens, s);
    TKERN_REQUIRE(last >= 0 && last <= page_size,
                  "last_page_lens: sequence %lld has %lld, but pages hold %lld", lld(s), lld(last),
                  lld(page_size));
  }
  const Sequence sequence = sequence_at(call, s);
  TKERN_REQUIRE(sequence.keys >= 0 && sequence.keys <= owned * page_size,
                "kv_lens: sequence %lld has length %lld, but its %lld pages hold 0 to %lld keys", lld(s),
                lld(sequence.keys), lld(owned), lld(owned * page_size));
  return {};
}

TKERN_FN KeyRange keys_in_sight(const AttentionCall& call, const Sequence& sequence, int64_t query) {
  return visible_keys(call.visibility, query_position(call, sequence, query), sequence.keys);
}

/// One of `keys` that some query sees, by its position and its mask; or else keys.end.
TKERN_FN int64_t find_seen_key(const AttentionCall& call, const Sequence& sequence, KeyRange keys) {
  const Tensor& mask = call.mask;
  for (int64_t head = 0; head < max_of(mask.extents[1], 1); ++head) {
    const bool one_row = mask.present() && mask.strides[2] == 0;
    if (one_row && first_kept(mask, mask.row(0, head, 0), keys.begin, keys.end) == keys.end) continue;
    for (int64_t query = 0; query < sequence.queries; ++query) {
      const KeyRange part = common_keys(keys, keys_in_sight(call, sequence, query));
      const Byte* row = mask.row(0, head, sequence.first_token + query);
      const int64_t key = mask.present() ? first_kept(mask, row, part.begin, part.end) : part.begin;
      if (key < part.end) return key;
    }
  }
  return keys.end;
}

TKERN_FN Status check_page(const AttentionCall& call, int64_t s, int64_t entry, int64_t page,
                           const WrittenMemory& written) {
  TKERN_REQUIRE(page >= 0 && page < call.k.pages(),
                "block table: sequence %lld names page %lld at entry %lld, but there are %lld pages", lld(s),
                lld(page), lld(entry), lld(call.k.pages()));
  if (call.k.list != nullptr) TKERN_TRY(check_listed_page("k page", call.k, page, written));
  return call.v.list != nullptr ? check_listed_page("v page", call.v, page, written) : Status{};
}

TKERN_FN Status seen_in_freed_page(int64_t s, int64_t key, int64_t page_size) {
  return failure(StatusCode::invalid_argument,
                 "block table: sequence %lld names page -1 at entry %lld, but a query sees its key %lld",
                 lld(s), lld(key / page_size), lld(key));
}

/// Whether a query head that reads a row of key_indices keeps `key` by its mask.
TKERN_FN bool is_kept_by_a_head(const AttentionCall& call, int64_t token, int64_t kv_head, int64_t key) {
  if (!call.mask.present()) return true;
  const int64_t heads = heads_name_own_keys(call) ? call.group() : call.heads();
  for (int64_t head = kv_head * heads; head < (kv_head + 1) * heads; ++head) {
    if (first_kept(call.mask, call.mask.row(0, head, token), key, key + 1) == key) return true;
  }
  return false;
}

/// Reads the entries of the named keys, unless it is less work to find that all the entries are sound.
TKERN_FN Status check_named_pages(const AttentionCall& call, int64_t s, const WrittenMemory& written) {
  const Sequence sequence = sequence_at(call, s);
  const int64_t page_size = call.k.page_size(), entries = ceil_div(sequence.keys, page_size);
  const auto page_at = [&](int64_t i) { return index_at(sequence.pages, call.pages.format, i); };
  if (call.k.list == nullptr && call.v.list == nullptr &&
      entries / max_of(sequence.queries, 1) <= 4 * call.key_indices.width()) {
    int64_t sound = 0;
    while (sound < entries && page_at(sound) >= 0 && page_at(sound) < call.k.pages()) ++sound;
    if (sound == entries) return {};
  }
  return check_each_key_row(call, sequence, [&](int64_t token, int64_t kv_head) -> Status {
    const NamedKeys named = named_keys(call, sequence, token, kv_head);
    for (int64_t i = 0; i < call.key_indices.width(); ++i) {
      const int64_t key = named.at(i);
      if (key < 0) continue;
      const int64_t page = page_at(key / page_size);
      if (page != -1) TKERN_TRY(check_page(call, s, key / page_size, page, written));
      if (page == -1 && is_kept_by_a_head(call, token, kv_head, key))
        return seen_in_freed_page(s, key, page_size);
    }
    return {};
  });
}

/// Reads only the entries from the first key in any query's sight to the last, so a window bounds the cost.
TKERN_FN Status check_sequence_pages(const AttentionCall& call, int64_t s, const WrittenMemory& written) {
  const Sequence sequence = sequence_at(call, s);
  KeyRange sight{INT64_MAX, 0};
  for (int64_t query = 0; query < sequence.queries; ++query)
    sight = hull(sight, keys_in_sight(call, sequence, query));
  const int64_t page_size = call.k.page_size();
  const int64_t end = ceil_div(sight.end, page_size);
  const auto page_at = [&](int64_t i) { return index_at(sequence.pages, call.pages.format, i); };
  for (int64_t i = sight.begin / page_size; i < end; ++i) {
    const int64_t page = page_at(i);
    if (page == -1) {
      const int64_t first_freed = i;
      while (i + 1 < end && page_at(i + 1) == -1) ++i;
      const KeyRange freed{first_freed * page_size, min_of((i + 1) * page_size, sight.end)};
      const int64_t seen = find_seen_key(call, sequence, freed);
      if (seen != freed.end) return seen_in_freed_page(s, seen, page_size);
      continue;
    }
    TKERN_TRY(check_page(call, s, i, page, written));
  }
  return {};
}

TKERN_FN Status check_tree_width(const AttentionCall& call, int64_t queries) {
  TKERN_REQUIRE(!call.tree_mask.present() || call.tree_mask.width() >= queries,
                "tree_mask: has %lld drafts, but a sequence has %lld queries", lld(call.tree_mask.width()),
                lld(queries));
  return {};
}

/// Whether a token continues the sequence of the one before it, by naming the very same list.
TKERN_FN bool shares_previous_list(const AttentionCall& call, int64_t token) {
  if (token == 0) return false;
  const BlockList<void> list = block_list_at(call, token);
  const BlockList<void> previous = block_list_at(call, token - 1);
  return list.blocks == previous.blocks && list.count == previous.count;
}

/// Checks all but that the blocks' positions are disjoint, which is found when they are sorted.
TKERN_FN Status check_block_list(const AttentionCall& call, int64_t token, const WrittenMemory& written) {
  const BlockList<void> list = block_list_at(call, token);
  TKERN_REQUIRE(list.position >= -kMaxSpan && list.position <= kMaxSpan,
                "lists: the position %lld of token %lld is out of range", lld(list.position), lld(token));
  if (shares_previous_list(call, token)) return {};
  TKERN_REQUIRE(list.count >= 0 && list.count <= INT32_MAX, "lists: token %lld has a count of %lld",
                lld(token), lld(list.count));
  TKERN_REQUIRE(list.blocks != nullptr || list.count == 0, "lists: the blocks of token %lld are null",
                lld(token));
  TKERN_TRY(
      check_not_written(written, "the list of token", token,
                        bytes_tensor(list.blocks, static_cast<size_t>(list.count) * sizeof(*list.blocks))));
  const int64_t max_capacity = kMaxSpan / kMaxHeadDim / call.kv_heads();
  int64_t keys = 0;
  for (int64_t b = 0; b < list.count; ++b) {
    const KvBlock<void> block = block_at(list, b);
    TKERN_REQUIRE(block.length >= 0 && block.length <= block.capacity,
                  "block %lld of token %lld: its length %lld must be 0 to its capacity, %lld", lld(b),
                  lld(token), lld(block.length), lld(block.capacity));
    if (block.length == 0) continue;
    keys += min_of(block.length, kMaxSpan);
    TKERN_REQUIRE(block.capacity <= max_capacity && keys < kMaxSpan,
                  "block %lld of token %lld: its size overflows", lld(b), lld(token));
    TKERN_REQUIRE(block.first_position >= 0 && block.first_position <= kMaxSpan - block.length,
                  "block %lld of token %lld: its first position %lld is out of range", lld(b), lld(token),
                  lld(block.first_position));
    const int64_t rows = call.kv_heads() * block.capacity;
    Tensor memory;
    TKERN_TRY(make_compact_array("k of block", b, block.k, block.k_format, call.k_formats, rows,
                                 call.head_dim(), memory));
    TKERN_TRY(check_not_written(written, "k of block", b, memory));
    TKERN_TRY(make_compact_array("v of block", b, block.v, block.v_format, call.v_formats, rows,
                                 call.value_dim(), memory));
    TKERN_TRY(check_not_written(written, "v of block", b, memory));
  }
  return check_key_widths(call, keys);
}

/// Checks every length, offset, page id, block and position that the call would read.
TKERN_FN Status check_attention_tables(const AttentionCall& call, const Scratch& scratch) {
  const Tensor scratch_bytes = bytes_tensor(scratch.data, scratch.bytes);
  const WrittenMemory written = written_memory(call, scratch_bytes);
  if (call.addressing == Addressing::blocks) {
    for (int64_t token = 0; token < call.sequences; ++token)
      TKERN_TRY(check_block_list(call, token, written));
    return {};
  }
  TKERN_TRY(check_indices("query_positions", call.positions, -kMaxSpan, kMaxSpan));
  if (call.query_starts.present()) {
    const int64_t tokens = call.q.extents[2];
    TKERN_TRY(check_starts("query_starts", call.query_starts, tokens));
    TKERN_REQUIRE(
        index_at(call.query_starts, 0) == 0 && index_at(call.query_starts, call.sequences) == tokens,
        "query_starts: must run from 0 to the %lld tokens of q", lld(tokens));
  }
  TKERN_TRY(check_starts("key_starts", call.key_starts, call.k.page_size()));
  TKERN_TRY(check_starts("page_starts", call.page_starts, call.pages.width()));
  // A dense call's widths follow from its shapes, and if it is empty its batch may be of any size.
  const bool named = call.key_indices.present();
  if (call.addressing == Addressing::dense) {
    TKERN_TRY(check_indices("kv_lens", call.kv_lens, 0, call.k.page_size()));
    for (int64_t s = 0; named && !call.q.empty() && s < call.sequences; ++s)
      TKERN_TRY(check_key_indices(call, s));
    return {};
  }
  for (int64_t s = 0; s < call.sequences; ++s) {
    const bool paged = call.addressing == Addressing::paged;
    if (paged) TKERN_TRY(check_sequence_length(call, s));
    const Sequence sequence = sequence_at(call, s);
    TKERN_TRY(check_key_widths(call, sequence.keys));
    TKERN_TRY(check_tree_width(call, sequence.queries));
    if (named) TKERN_TRY(check_key_indices(call, s));
    if (paged)
      TKERN_TRY(named ? check_named_pages(call, s, written) : check_sequence_pages(call, s, written));
  }
  TKERN_TRY(check_starts("prefix_groups", call.prefix_groups, call.sequences));
  return check_shared_prefix(call);
}

}  // namespace tkern::detail
