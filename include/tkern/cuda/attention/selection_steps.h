// What the two kernels of selection.cuh do. Plain C++, so that tests can run it on the host's threads.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/selection.h"

namespace tkern::detail::gpu {

/// Keys are sorted by marking them in a bitmap of this many words, a window of the sequence at a time.
inline constexpr int kWindowWords = 8192;

struct RoundToken {
  Sequence sequence;
  int64_t token;  ///< On the call's token axis.
};

TKERN_SHARED_FN RoundToken token_of_round(const SelectionRound& round, int64_t index) {
  const AttentionCall& call = round.call;
  const int64_t number = round.first_token + index, tokens = call.q.extents[2];
  if (call.addressing == Addressing::dense) return {sequence_at(call, number / tokens), number % tokens};
  if (!call.query_starts.present()) return {sequence_at(call, number), number};
  int64_t low = 0;  // the last sequence that starts at the token or before
  for (int64_t high = call.sequences; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (index_at(call.query_starts, middle) <= number ? low : high) = middle;
  }
  return {sequence_at(call, low), number};
}

/// For a whole block: writes a row's keys once each and ascending, and returns how many. A Block has:
///
///     thread(), threads(), sync()
///     mark(word, bits)            an atomic `or`
///     lowest(value)               over all threads
///     total_before(value, total)  the sum over the threads before this one; sets `total` to that over all
///     count_bits(word)
template <class Block>
TKERN_MEMBER static inline int sort_named_keys(const Block& block, const NamedKeys& named, int64_t width,
                                               uint32_t* window, int32_t* keys) {
  const auto end = static_cast<int>(min_of(named.sight.end, kMaxKeys));
  int count = 0;
  for (auto first = static_cast<int>(min_of(named.sight.begin, kMaxKeys)); first < end;) {
    const int window_end = min_of(end, first + 32 * kWindowWords), words = ceil_div(window_end - first, 32);
    for (int word = block.thread(); word < words; word += block.threads()) window[word] = 0;
    block.sync();
    int next = end;
    for (int64_t entry = block.thread(); entry < width; entry += block.threads()) {
      const auto key = static_cast<int>(min_of(named.at(entry), kMaxKeys));
      if (key >= window_end) next = min_of(next, key);
      if (key >= first && key < window_end)
        block.mark(window[(key - first) >> 5], 1U << ((key - first) & 31));
    }
    block.sync();
    const int share = ceil_div(words, block.threads());
    const int own_begin = min_of(block.thread() * share, words), own_end = min_of(own_begin + share, words);
    int marked = 0, total = 0;
    for (int word = own_begin; word < own_end; ++word) marked += block.count_bits(window[word]);
    int at = count + block.total_before(marked, total);
    for (int word = own_begin; word < own_end; ++word) {
      for (uint32_t bits = window[word]; bits != 0; bits &= bits - 1)
        keys[at++] = first + 32 * word + block.count_bits(~bits & (bits - 1));
    }
    count += total;
    block.sync();
    first = window_end < end ? block.lowest(next) : end;
  }
  return count;
}

/// For a whole block: writes the count, the keys and the biases of a round's token number `index`.
template <class Block>
TKERN_MEMBER static inline void select_keys(const Block& block, const SelectionRound& round, int64_t index,
                                            uint32_t* window) {
  const AttentionCall& call = round.call;
  const RoundToken own = token_of_round(round, index);
  const NamedKeys named = named_keys(call, own.sequence, own.token, round.first_head);
  int32_t* keys = round.keys + index * round.capacity;
  const int count = sort_named_keys(block, named, call.key_indices.width(), window, keys);
  if (block.thread() == 0) round.counts[index] = count;
  for (int64_t row = 0; row < round.bias.extents[1]; ++row) {
    const int64_t head = round.first_head * call.group() + row;
    const Byte* mask = call.mask.row(own.sequence.batch, head, own.token);
    const float slope = call.alibi_slopes.present() ? float_at(call.alibi_slopes, head) : 0.0F;
    auto* biases = reinterpret_cast<float*>(round.bias.row(0, row, index));
    for (int i = block.thread(); i < count; i += block.threads())
      biases[i] = bias_of_named_key(call, mask, slope, named.position, keys[i]);
  }
  if (round.copies) return;
  const RowNumbering& numbering = round.numbering;
  for (int i = block.thread(); i < count; i += block.threads()) {
    const KeyPlace place = place_of(call, own.sequence, keys[i]);
    const bool is_freed = place.page < 0 || place.page >= call.k.pages();
    keys[i] = static_cast<int32_t>(is_freed ? -1
                                            : numbering.first + place.page * numbering.page_step +
                                                  place.slot * numbering.slot_step);
  }
}

/// One head's K or V of one key.
struct RowCopy {
  KvRows from;  ///< Null for zeros.
  Byte* to;     ///< Null if the token has fewer keys.
  float fp8_scale;
};

/// Of K, and as many of V. It is at most kMaxKeys.
TKERN_SHARED_FN int64_t rows_to_copy(const SelectionRound& round) {
  return round.tokens * round.kv_heads * round.capacity;
}

TKERN_SHARED_FN int sides_to_copy(const SelectionRound& round) {
  return round.v.data == round.k.data ? 1 : 2;
}

TKERN_SHARED_FN RowCopy row_to_copy(const SelectionRound& round, bool values, uint32_t item) {
  const AttentionCall& call = round.call;
  const KvStore& store = values ? call.v : call.k;
  const Tensor& copy = values ? round.v : round.k;
  const auto capacity = static_cast<uint32_t>(round.capacity), heads = static_cast<uint32_t>(round.kv_heads);
  const int64_t slot = item % capacity, head = item / capacity % heads, index = item / capacity / heads;
  RowCopy row{{nullptr, 0, copy.format}, nullptr, 1.0F};
  if (index >= round.tokens) return row;
  const int64_t key = round.keys[index * round.capacity + slot];
  if (slot >= round.counts[index]) return row;
  const KeyPlace place = place_of(call, token_of_round(round, index).sequence, key);
  row.to = copy.row(index, head, slot);
  if (place.page < 0 || place.page >= call.k.pages()) return row;
  row.from = rows_at(store, place.page, round.first_head + head, place.slot);
  if (row.from.format != copy.format) row.fp8_scale = fp8_scale_at(store.fp8_scales, round.first_head + head);
  return row;
}

}  // namespace tkern::detail::gpu
