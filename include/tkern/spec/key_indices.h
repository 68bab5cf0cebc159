// Queries that name the keys they see.
#pragma once

#include <cstdint>

#include "tkern/spec/mask.h"
#include "tkern/spec/score.h"

namespace tkern::detail {

/// Once q has its heads before its tokens.
TKERN_FN Status take_key_indices(const ConstAnyView& view, AttentionCall& call) {
  if (!view.present()) return {};
  TKERN_REQUIRE(call.addressing != Addressing::blocks, "key_indices: is not for block lists");
  TKERN_REQUIRE(!call.page_mass.present(), "key_indices: cannot be given together with page_mass");
  Tensor given;
  TKERN_TRY(make_tensor("key_indices", view, 2, call.q.rank, kIndexFormats, given));
  Tensor& lists = call.key_indices = given;
  if (given.rank == 3) swap_axes(lists, 1, call.q.rank == 3 ? 2 : 0);
  TKERN_REQUIRE(lists.extents[2] == call.q.extents[2] &&
                    (lists.extents[0] == 1 || lists.extents[0] == call.q.extents[0]),
                "key_indices: shape %s does not give one row to each query token", shape_phrase(given).text);
  TKERN_REQUIRE(lists.extents[1] == 1 || lists.extents[1] == call.kv_heads(),
                "key_indices: shape %s has %lld heads, but needs 1 or the %lld KV heads",
                shape_phrase(given).text, lld(lists.extents[1]), lld(call.kv_heads()));
  TKERN_REQUIRE(lists.width() <= INT32_MAX, "key_indices: its %lld keys for each query are too many",
                lld(lists.width()));
  return {};
}

/// Whether the KV heads of a token may name different keys.
TKERN_SHARED_FN bool heads_name_own_keys(const AttentionCall& call) {
  return call.key_indices.strides[1] != 0;
}

/// One query's row of key_indices, and what hides some of its keys from all heads.
struct NamedKeys {
  const Byte* row;
  Format format;
  int64_t position;
  KeyRange sight;
  TreeRow tree;

  /// -1 for padding, and for a key that the query does not see.
  [[nodiscard]] TKERN_MEMBER int64_t at(int64_t entry) const {
    const int64_t key = index_at(row, format, entry);
    return key >= sight.begin && key < sight.end && !tree.hides(key) ? key : -1;
  }
};

TKERN_SHARED_FN NamedKeys named_keys(const AttentionCall& call, const Sequence& sequence, int64_t token,
                                     int64_t kv_head) {
  const int64_t position = query_position(call, sequence, token - sequence.first_token);
  return {call.key_indices.row(sequence.batch, kv_head, token), call.key_indices.format, position,
          visible_keys(call.visibility, position, sequence.keys), tree_row(call, sequence, token)};
}

/// The terms of a named key's bias.
struct NamedKeyBias {
  const Tensor& mask;
  const Byte* mask_row;
  float slope;
  int64_t key, position;
  float value = 0.0F;

  TKERN_MEMBER void add_mask() { value = mask_bias(mask_row, mask.format, mask_column(mask, key)); }
  TKERN_MEMBER void add_alibi() {
    value -= slope * static_cast<float>(max_of(position - key, key - position));
  }
  /// NamedKeys has left those out.
  TKERN_MEMBER static void hide_unseen() {}
};

TKERN_SHARED_FN float bias_of_named_key(const AttentionCall& call, const Byte* mask_row, float slope,
                                        int64_t position, int64_t key) {
  NamedKeyBias terms{call.mask, mask_row, slope, key, position};
  add_bias_terms(call, terms);
  return terms.value;
}

/// Calls `check(token, kv head)` for each of a sequence's rows of key_indices.
template <class Check>
TKERN_FN Status check_each_key_row(const AttentionCall& call, const Sequence& sequence, const Check& check) {
  if (call.key_indices.empty() || call.q.empty()) return {};
  for (int64_t token = sequence.first_token; token < sequence.first_token + sequence.queries; ++token) {
    for (int64_t kv_head = 0; kv_head < own_extent(call.key_indices, 1); ++kv_head)
      TKERN_TRY(check(token, kv_head));
  }
  return {};
}

/// On the host, once the sequence's length is checked.
TKERN_FN Status check_key_indices(const AttentionCall& call, int64_t s) {
  const Sequence sequence = sequence_at(call, s);
  const Tensor& lists = call.key_indices;
  return check_each_key_row(call, sequence, [&](int64_t token, int64_t kv_head) -> Status {
    const Byte* row = lists.row(sequence.batch, kv_head, token);
    for (int64_t entry = 0; entry < lists.width(); ++entry) {
      const int64_t key = index_at(row, lists.format, entry);
      TKERN_REQUIRE(key >= -1 && key < sequence.keys,
                    "key_indices: token %lld names key %lld, but sequence %lld has %lld keys", lld(token),
                    lld(key), lld(s), lld(sequence.keys));
    }
    return {};
  });
}

}  // namespace tkern::detail
