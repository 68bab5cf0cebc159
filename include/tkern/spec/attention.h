// What an attention call asks for, and which keys each query sees.
#pragma once

#include <cstdint>
#include <optional>

#include "tkern/core/trace.h"
#include "tkern/core/view.h"
#include "tkern/spec/kv.h"
#include "tkern/spec/kv_store.h"
#include "tkern/spec/tensor.h"

namespace tkern {

enum class Precision : int32_t {
  exact = 0,
  fast = 1  ///< A kernel may round q, the weights and the rows that it reads to 8 bits.
};

/// Any of these combine. Shapes are given for `attention`, then for the calls whose q is [token, head, dim].
struct AttentionOptions {
  /// Hides the keys after each query. Unset: true for paged_attention and block_attention, else false.
  std::optional<bool> causal = {};
  /// Multiplies q . k. Unset: 1 / sqrt(head size).
  std::optional<float> scale = {};
  /// Additive (-inf excludes) or boolean (true keeps). It broadcasts to [batch, head, token, key]; or it is
  /// [key], [token, key] or [token, head, key], at least as wide as the longest sequence or of width 1.
  ConstAnyView mask = {};
  /// The position of each sequence's first query. Unset: the queries are the sequence's last tokens.
  std::optional<int64_t> query_start = {};
  /// Each query's own position, instead of query_start: [token] or [batch, token]; or [token].
  ConstAnyView query_positions = {};
  /// For `attention` only: [batch], how many of each sequence's keys are in use.
  ConstAnyView kv_lens = {};
  /// If positive, keeps the keys with |query - key| < window.
  int64_t window = 0;
  /// If positive, keeps the keys with key / chunk == query / chunk.
  int64_t chunk = 0;
  /// If positive, a scaled score s becomes softcap * tanh(s / softcap).
  float softcap = 0.0F;
  /// [head]: adds -slope * |query - key|.
  ConstAnyView alibi_slopes = {};
  /// [head]: one more logit, unscaled, in the denominator only.
  ConstAnyView sinks = {};
  Fp8Scales fp8_scales = {};
  /// Output, f32 [batch, head, token] or [token, head] with any strides: base e, the sink included.
  AnyView log_sum_exp = {};
  /// Output, f32 [batch, head, token, page] or [token, head, page]: the share of each row's attention that
  /// went to each page of its sequence. Entries past the sequence's pages become 0.
  AnyView page_mass = {};
  /// Keys in each entry of page_mass. 0 means the page size, which only paged_attention has.
  int64_t mass_page_size = 0;
  /// Gives a token the same bits however its sequence is cut into prefill chunks and decode steps, by
  /// adding in the decode kernel's order in prefill too.
  bool chunk_invariant = false;
  Trace* trace = nullptr;
  /// Allows decode on q8_0 or q4_0 keys to round each query row to 16-bit integers, which is faster. Each
  /// element of q is then off by at most 2^-16 of the row's largest.
  bool integer_query = false;
  /// A permission: a kernel with no faster way stays exact.
  Precision precision = Precision::exact;
  /// For `paged_attention` only: all sequences name the same pages for their first so many keys, which a
  /// kernel may then read once for all of them. It counts in whole pages.
  int64_t shared_prefix = 0;
  /// [group + 1] offsets from 0 to the number of sequences. Each run of sequences then has its own prefix.
  ConstAnyView prefix_groups = {};
  /// [group]: the keys that each of prefix_groups shares, instead of shared_prefix.
  ConstAnyView prefix_lens = {};
  /// Keep the keys with query - window_left <= key <= query + window_right. Unset: that side is open.
  std::optional<int64_t> window_left = {}, window_right = {};
  /// Boolean, [token, draft] or [batch, token, draft]; or [token, draft]. A sequence of n queries has its
  /// last n keys as drafts, and a query sees draft j only where its row has true. Not for block lists.
  ConstAnyView tree_mask = {};
  /// i32 [128 + 5 * rows * ceil(keys / 64)] for a mask of so many rows, not counting those that it
  /// broadcasts. A kernel may keep there what it finds out about `mask`, for later calls with the same one.
  /// Its first word must be 0 at the first call, and whenever the mask has changed.
  AnyView mask_cache = {};
  /// The keys that each query sees, by their number in its sequence: i32 or i64 [token, k], [batch, token, k]
  /// or [batch, kv head, token, k]; or [token, k] or [token, kv head, k]. A row is a set: its order does not
  /// matter, a repeat counts once, and -1 pads. The other options may hide some of them. Not for block lists
  /// or page_mass.
  ConstAnyView key_indices = {};
};

/// Upper bounds on the calls that one scratch allocation must serve.
struct AttentionLimits {
  int64_t sequences = 1;
  int64_t query_tokens = 1;  ///< Of all sequences together.
  int64_t keys = 0;          ///< Of the longest sequence.
  int64_t heads = 1;         ///< Query heads.
  int64_t head_dim = 0;
  int64_t value_dim = 0;    ///< 0 means head_dim.
  int64_t blocks = 0;       ///< For block_attention: of all lists together, a shared list counted once.
  int64_t key_indices = 0;  ///< The width of AttentionOptions::key_indices.
};

namespace detail {

enum class Addressing { dense, ragged, paged, blocks };

/// Further than any query can be from any key.
inline constexpr int64_t kOpenSide = 4 * kMaxSpan;

struct Visibility {
  bool causal = false;
  int64_t left = kOpenSide, right = kOpenSide;  ///< How many keys a query sees on each side of its own.
  int64_t chunk = 0;
};

/// A checked call of any of the four attention functions. Tensors that have a row for each query are
/// [batch, head, token, ...]; where sequences lie end to end there is one batch entry with all the tokens.
struct AttentionCall {
  Addressing addressing = Addressing::dense;
  int64_t sequences = 0;  ///< With block lists, one for each token.
  Tensor q, out, mask, log_sum_exp, page_mass;
  Tensor positions;  ///< [1, 1, batch, token].
  KvStore k, v;      ///< Ragged KV is one page. With block lists, only the head count and sizes are set.

  Tensor kv_lens, query_starts, key_starts, pages, page_starts, last_page_lens;
  const Byte* block_lists = nullptr;                         ///< BlockList<K, V>[token].
  FormatSet k_formats = kKvFormats, v_formats = kKvFormats;  ///< What the blocks may hold.

  Visibility visibility;
  bool has_query_start = false;
  int64_t query_start = 0;
  float scale = 1.0F;
  float softcap = 0.0F;
  Tensor alibi_slopes, sinks;
  /// The mask holds ALiBi's -distance, and the slopes multiply it. For the CPU inside ggml, which has no
  /// positions.
  bool distances_in_mask = false;
  int64_t mass_page_size = 0;
  bool chunk_invariant = false;
  Trace* trace = nullptr;
  bool integer_query = false;
  Precision precision = Precision::exact;
  int64_t shared_prefix = 0;  ///< Read these three through shared_prefix.h.
  Tensor prefix_groups, prefix_lens;
  Tensor tree_mask;  ///< [1, batch, token, draft].
  Tensor mask_cache;
  Tensor key_indices;  ///< [batch, kv head, token, k]. Read it through key_indices.h.

  [[nodiscard]] TKERN_MEMBER int64_t heads() const { return q.extents[1]; }
  [[nodiscard]] TKERN_MEMBER int64_t kv_heads() const { return k.kv_heads(); }
  [[nodiscard]] TKERN_MEMBER int64_t group() const { return heads() / kv_heads(); }
  [[nodiscard]] TKERN_MEMBER int64_t head_dim() const { return k.dim(); }
  [[nodiscard]] TKERN_MEMBER int64_t value_dim() const { return v.dim(); }
};

struct Sequence {
  int64_t batch;        ///< Its entry of the batch axis.
  int64_t first_token;  ///< Its first query on the token axis.
  int64_t queries;
  int64_t keys;
  int64_t first_slot;  ///< Ragged: where its keys start.
  const Byte* pages;   ///< Paged: its page ids.
};

/// Not for block lists.
TKERN_SHARED_FN Sequence sequence_at(const AttentionCall& call, int64_t s) {
  Sequence sequence{0, s, 1, call.k.page_size(), 0, nullptr};
  if (call.kv_lens.present()) sequence.keys = index_at(call.kv_lens, s);
  if (call.addressing == Addressing::dense) return {s, 0, call.q.extents[2], sequence.keys, 0, nullptr};
  if (call.query_starts.present()) {
    sequence.first_token = index_at(call.query_starts, s);
    sequence.queries = index_at(call.query_starts, s + 1) - sequence.first_token;
  }
  if (call.addressing == Addressing::ragged) {
    sequence.first_slot = index_at(call.key_starts, s);
    sequence.keys = index_at(call.key_starts, s + 1) - sequence.first_slot;
  } else if (call.page_starts.present()) {
    const int64_t first = index_at(call.page_starts, s);
    const int64_t count = index_at(call.page_starts, s + 1) - first;
    sequence.pages = call.pages.data + first * stride_unit(call.pages.format);
    if (call.last_page_lens.present()) {
      sequence.keys = count == 0 ? 0 : (count - 1) * call.k.page_size() + index_at(call.last_page_lens, s);
    }
  } else {
    sequence.pages = call.pages.row(0, 0, s);
  }
  return sequence;
}

struct KeyPlace {
  int64_t page, slot;
};

/// Where a sequence's key lies in call.k and call.v. Not for block lists.
TKERN_SHARED_FN KeyPlace place_of(const AttentionCall& call, const Sequence& sequence, int64_t key) {
  if (call.addressing != Addressing::paged) return {sequence.batch, sequence.first_slot + key};
  return {index_at(sequence.pages, call.pages.format, key / call.k.page_size()), key % call.k.page_size()};
}

TKERN_SHARED_FN BlockList<void> block_list_at(const AttentionCall& call, int64_t token) {
  return read_as<BlockList<void>>(call.block_lists + token * int64_t{sizeof(BlockList<void>)});
}

TKERN_SHARED_FN KvBlock<void> block_at(const BlockList<void>& list, int64_t index) {
  return read_as<KvBlock<void>>(list.blocks + index);
}

/// The position of a sequence's query number `query`. It is negative for a query before every key.
TKERN_SHARED_FN int64_t query_position(const AttentionCall& call, const Sequence& sequence, int64_t query) {
  const int64_t token = sequence.first_token + query;
  if (call.addressing == Addressing::blocks) return block_list_at(call, token).position;
  if (call.positions.present()) {
    return index_at(call.positions.row(0, 0, sequence.batch), call.positions.format, token);
  }
  return (call.has_query_start ? call.query_start : sequence.keys - sequence.queries) + query;
}

/// [begin, end), with begin <= end.
struct KeyRange {
  int64_t begin, end;
};

/// The smallest range that holds both. {INT64_MAX, 0} holds nothing.
TKERN_SHARED_FN KeyRange hull(KeyRange range, KeyRange other) {
  if (other.begin >= other.end) return range;
  return {min_of(range.begin, other.begin), max_of(range.end, other.end)};
}

/// {0, 0} if they share no key.
TKERN_SHARED_FN KeyRange common_keys(KeyRange a, KeyRange b) {
  const KeyRange both{max_of(a.begin, b.begin), min_of(a.end, b.end)};
  return both.begin < both.end ? both : KeyRange{0, 0};
}

/// The positions in [0, keys) that a query at `position` sees, before its mask.
TKERN_SHARED_FN KeyRange visible_keys(const Visibility& visibility, int64_t position, int64_t keys) {
  int64_t begin = max_of(position - visibility.left, 0);
  int64_t end = min_of(keys, position + 1 + (visibility.causal ? 0 : visibility.right));
  if (visibility.chunk > 0) {
    const int64_t first = position < 0 ? -visibility.chunk : position - position % visibility.chunk;
    begin = max_of(begin, first);
    end = min_of(end, first + visibility.chunk);
  }
  end = max_of(end, 0);
  return {min_of(begin, end), end};
}

/// A tree mask hides no key before this one. Without one, that is past every key.
TKERN_SHARED_FN int64_t first_draft(const AttentionCall& call, const Sequence& sequence) {
  return call.tree_mask.present() ? sequence.keys - sequence.queries : kOpenSide;
}

/// A query's row of the tree mask.
struct TreeRow {
  int64_t first_draft;
  const Byte* keeps;

  /// For a key of the sequence.
  [[nodiscard]] TKERN_MEMBER bool hides(int64_t key) const {
    return key >= first_draft && keeps[key - first_draft] == 0;
  }
};

TKERN_SHARED_FN TreeRow tree_row(const AttentionCall& call, const Sequence& sequence, int64_t token) {
  return {first_draft(call, sequence), call.tree_mask.row(0, sequence.batch, token)};
}

}  // namespace detail
}  // namespace tkern
