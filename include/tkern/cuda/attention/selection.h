// A call with key_indices, as plain calls in which each query token is a sequence of its own. Plain C++.
//
// The tokens go in rounds, as many at a time as the scratch holds. A first kernel sorts each token's keys.
// Where one number can address a key's rows in both K and V, those numbers are a table of pages of one key,
// and nothing moves. Otherwise a second kernel copies the rows into a dense cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>

#include "tkern/cuda/attention/prefix.h"
#include "tkern/spec/key_indices.h"

namespace tkern::detail::gpu {

/// Numbers the rows of a pool's head: first + page * page_step + slot * slot_step, from 0 to below `count`.
struct RowNumbering {
  int64_t first, page_step, slot_step, count;
  int64_t bytes;  ///< From one number to the next.
};

/// Without `across_pages`, it numbers those of one page.
TKERN_FN RowNumbering numbering_of(const Tensor& pool, bool across_pages) {
  const int64_t page_stride = across_pages ? pool.strides[0] : 0, slot_stride = pool.strides[2];
  const int64_t bytes = std::gcd(page_stride, slot_stride);
  if (bytes == 0) return {0, 0, 0, 1, 0};
  const int64_t page_step = page_stride / bytes, slot_step = slot_stride / bytes;
  const int64_t last_page = (pool.extents[0] - 1) * page_step, last_slot = (pool.extents[2] - 1) * slot_step;
  const int64_t first = -min_of(last_page, 0) - min_of(last_slot, 0);
  return {first, page_step, slot_step, first + max_of(last_page, 0) + max_of(last_slot, 0) + 1, bytes};
}

TKERN_FN bool has_one_numbering(const AttentionCall& call, bool across_pages) {
  if (call.k.list != nullptr || call.v.list != nullptr || call.k.pool.empty()) return false;
  const RowNumbering k = numbering_of(call.k.pool, across_pages), v = numbering_of(call.v.pool, across_pages);
  return k.page_step == v.page_step && k.slot_step == v.slot_step && k.count <= kMaxKeys;
}

/// Some tokens, counted through the whole batch, and some of their KV heads.
struct SelectionRound {
  AttentionCall call;  ///< The caller's.
  int64_t first_token, tokens;
  int64_t first_head, kv_heads;
  int64_t capacity;  ///< Room for a token's keys, in whole tiles.
  bool copies;
  bool across_pages;  ///< If not, a round keeps to one entry of a dense batch.
  RowNumbering numbering;
  int32_t* counts;  ///< [token].
  int32_t* keys;  ///< [token, capacity], ascending. Unless the round copies, they end as their rows' numbers.
  Tensor bias;    ///< f32 [1, 1 or head, token, capacity]: the mask and ALiBi at those keys, or absent.
  Tensor k, v;    ///< The copies, [token, kv head, capacity, dim]. Listed pages are decoded to q's format.
};

TKERN_FN Format copied_format(const AttentionCall& call, const KvStore& store) {
  return store.list != nullptr ? call.q.format : store.pool.format;
}

TKERN_FN int64_t copied_row_bytes(const AttentionCall& call, const KvStore& store) {
  return row_bytes(copied_format(call, store), store.dim());
}

/// Counts or carves. selection_bound must stay above it.
TKERN_FN size_t lay_out_round(void* memory, SelectionRound& round) {
  const AttentionCall& call = round.call;
  const int64_t tokens = round.tokens, capacity = round.capacity;
  Arena arena(memory);
  const auto take_rows = [&](Format format, int64_t outer, int64_t middle, int64_t inner, int64_t width) {
    const int64_t bytes = row_bytes(format, width);
    return Tensor{
        arena.take<Byte>(outer, middle, inner, bytes),
        format,
        4,
        {outer, middle, inner, width},
        {outer > 1 ? middle * inner * bytes : 0, middle > 1 ? inner * bytes : 0, inner > 1 ? bytes : 0}};
  };
  round.counts = arena.take<int32_t>(tokens);
  round.keys = arena.take<int32_t>(tokens, capacity);
  if (has_bias(call) && !call.key_indices.empty()) {
    const bool by_head = call.alibi_slopes.present() || call.mask.strides[1] != 0;
    round.bias = take_rows(Format::f32, 1, by_head ? round.kv_heads * call.group() : 1, tokens, capacity);
  }
  if (!round.copies) return arena.bytes();
  round.v = round.k =
      take_rows(copied_format(call, call.k), tokens, round.kv_heads, capacity, call.head_dim());
  round.v.extents[3] = call.value_dim();
  if (!has_values_in_keys(call))
    round.v = take_rows(copied_format(call, call.v), tokens, round.kv_heads, capacity, call.value_dim());
  return arena.bytes();
}

/// The scratch with which a round's tokens are split as each would be alone.
TKERN_FN size_t bytes_for_round(SelectionRound round, int64_t tokens) {
  const AttentionCall& call = round.call;
  round.tokens = tokens;
  TaskQueue queue{};
  Arena total;
  total.take<Byte>(lay_out_round(nullptr, round));
  total.take<Byte>(lay_out_queue(nullptr, tokens, round.kv_heads, queue));
  total.take<Byte>(
      parts_bound({tokens, tokens, call.chunk_invariant ? 0 : round.capacity, round.kv_heads * call.group()},
                  call.value_dim()));
  return total.bytes();
}

/// The decode kernel reads scattered rows of a compressed format byte by byte, so a copy of them pays.
TKERN_FN bool gains_from_copying(const AttentionCall& call) {
  return !is_float(call.k.pool.format) && call.q.format != Format::f32 &&
         widest_dim(call) <= kWidestInOneWarp && !call.chunk_invariant;
}

/// Sets all that the rounds have in common, with the most tokens that one can have.
TKERN_FN Status plan_selection(const AttentionRequest& request, SelectionRound& round) {
  const AttentionCall& call = request.call;
  const int64_t most_keys = min_of(call.key_indices.width(), key_bound(call));
  if (call.q.rows() > kMaxKeys || most_keys > kMaxKeys / 2 ||
      (call.addressing != Addressing::paged && key_bound(call) > kMaxKeys)) {
    return {
        StatusCode::unsupported,
        "q, k: CUDA attention takes at most 2^30 query rows, 2^30 keys in a sequence, and 2^29 key_indices"};
  }
  round = {};
  round.call = call;
  round.capacity = round_up(max_of(most_keys, 1), kTileKeys);
  round.across_pages = call.addressing != Addressing::dense || has_one_numbering(call, true);
  const bool numbered = has_one_numbering(call, round.across_pages);
  const auto choose = [&](bool copies) {
    const int64_t head_bytes =
        round.capacity * (copied_row_bytes(call, call.k) + copied_row_bytes(call, call.v));
    const bool too_large = copies && call.kv_heads() > kMostTokenCopyBytes / head_bytes;
    round.copies = copies;
    round.kv_heads = heads_name_own_keys(call) || too_large ? 1 : call.kv_heads();
  };
  choose(!call.key_indices.empty() && (!numbered || gains_from_copying(call)));
  if (numbered && bytes_for_round(round, 1) > request.scratch.bytes) choose(false);
  if (!round.copies) round.numbering = numbering_of(call.k.pool, round.across_pages);

  round.tokens = 1;
  Arena least;
  least.take<Byte>(lay_out_round(nullptr, round));
  least.take<Byte>(kLeastHalfBytes);
  if (least.bytes() > request.scratch.bytes) {
    return failure(
        StatusCode::scratch_too_small,
        "scratch: has %zu bytes; with key_indices in its limits, it would have the %zu that this call needs",
        request.scratch.bytes, least.bytes());
  }
  for (int64_t step = kMaxKeys; step > 0; step /= 2) {
    const int64_t tokens = round.tokens + step;
    const bool countable =
        tokens <= token_count(call) && tokens * round.kv_heads <= kMaxKeys / round.capacity;
    if (countable && bytes_for_round(round, tokens) <= request.scratch.bytes) round.tokens = tokens;
  }
  return {};
}

/// Whether a round may hold tokens of several entries of the batch: they must be evenly spaced in q and the
/// outputs.
TKERN_FN bool crosses_batch(const SelectionRound& round) {
  const AttentionCall& call = round.call;
  const int64_t tokens = call.q.extents[2];
  const auto is_even = [&](const Tensor& rows) {
    return tokens == 1 || rows.strides[0] == tokens * rows.strides[2];
  };
  return (round.copies || round.across_pages) && is_even(call.q) && is_even(call.out) &&
         is_even(call.log_sum_exp);
}

/// Cuts q or an output down to a round's rows, as [1, head, token, ...].
TKERN_FN void take_round_rows(const SelectionRound& round, Tensor& rows) {
  if (!rows.present()) return;
  const int64_t tokens = rows.extents[2], group = round.call.group(), heads = round.kv_heads * group;
  rows = {rows.row(round.first_token / tokens, round.first_head * group, round.first_token % tokens),
          rows.format,
          3,
          {1, heads, round.tokens, rows.width()},
          {0, heads > 1 ? rows.strides[1] : 0, round.tokens > 1 ? rows.strides[tokens == 1 ? 0 : 2] : 0}};
}

/// Cuts an array of one value for each head, or for all, down to `count` heads.
TKERN_FN void take_head_values(int64_t first, int64_t count, Tensor& values) {
  if (values.width() <= 1) return;
  values.data += first * stride_unit(values.format);
  values.extents[3] = count;
}

/// A round's heads of a pool, as pages of one key.
TKERN_FN Tensor pages_of_one(const SelectionRound& round, const Tensor& pool) {
  const RowNumbering numbering = numbering_of(pool, round.across_pages);
  const int64_t page = round.across_pages ? 0 : round.first_token / round.call.q.extents[2];
  return {pool.row(page, round.first_head, 0) - numbering.first * numbering.bytes,
          pool.format,
          4,
          {numbering.count, round.kv_heads, 1, pool.width()},
          {numbering.bytes, round.kv_heads > 1 ? pool.strides[1] : 0, 0}};
}

/// The plain call that attends to a round's keys.
TKERN_FN AttentionCall call_of_round(const SelectionRound& round) {
  const AttentionCall& whole = round.call;
  AttentionCall call;
  call.sequences = round.tokens;
  call.q = whole.q, call.out = whole.out, call.log_sum_exp = whole.log_sum_exp, call.mask = round.bias;
  for (Tensor* rows : {&call.q, &call.out, &call.log_sum_exp}) take_round_rows(round, *rows);
  call.k.fp8_scales = whole.k.fp8_scales, call.v.fp8_scales = whole.v.fp8_scales, call.sinks = whole.sinks;
  for (Tensor* scales : {&call.k.fp8_scales, &call.v.fp8_scales})
    take_head_values(round.first_head, round.kv_heads, *scales);
  take_head_values(round.first_head * whole.group(), round.kv_heads * whole.group(), call.sinks);
  call.scale = whole.scale, call.softcap = whole.softcap;
  call.chunk_invariant = whole.chunk_invariant, call.precision = whole.precision;
  call.kv_lens = index_table(round.counts, round.tokens);
  if (round.copies) {
    call.addressing = Addressing::dense;
    call.k.pool = round.k, call.v.pool = round.v;
    for (Tensor* rows : {&call.q, &call.out, &call.log_sum_exp, &call.mask}) {
      if (rows->present()) swap_axes(*rows, 0, 2), rows->rank = 4;
    }
    return call;
  }
  call.addressing = Addressing::paged;
  call.k.pool = pages_of_one(round, whole.k.pool), call.v.pool = pages_of_one(round, whole.v.pool);
  call.pages = {reinterpret_cast<Byte*>(round.keys),
                Format::i32,
                2,
                {1, 1, round.tokens, round.capacity},
                {0, 0, round.tokens > 1 ? 4 * round.capacity : 0}};
  return call;
}

/// Calls `body(round, its plain request)` for each round of a call that is not empty. They share the scratch.
template <class Body>
TKERN_FN Status for_each_round(const AttentionRequest& request, const Body& body) {
  SelectionRound round;
  TKERN_TRY(plan_selection(request, round));
  const AttentionCall& call = request.call;
  const int64_t run = crosses_batch(round) ? token_count(call) : call.q.extents[2];
  const int64_t even_share = ceil_div(run, ceil_div(run, round.tokens));
  for (; round.first_head < call.kv_heads(); round.first_head += round.kv_heads) {
    for (round.first_token = 0; round.first_token < token_count(call); round.first_token += round.tokens) {
      round.tokens = min_of(even_share, run - round.first_token % run);
      Scratch rest = request.scratch;
      lay_out_round(take_front(rest, lay_out_round(nullptr, round)), round);
      TKERN_TRY(body(round, AttentionRequest{call_of_round(round), rest}));
    }
  }
  return {};
}

}  // namespace tkern::detail::gpu
