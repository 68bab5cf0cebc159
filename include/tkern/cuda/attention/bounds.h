// What the host knows of a call whose lengths lie on the device. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/spec/attention.h"

namespace tkern::detail::gpu {

inline constexpr int64_t kMaxKeys = int64_t{1} << 30;  // keys, rows and tasks are counted in 32 bits

/// No sequence of the call is longer.
TKERN_FN int64_t key_bound(const AttentionCall& call) {
  if (call.addressing == Addressing::blocks) return kMaxKeys;
  return call.addressing == Addressing::paged ? call.pages.width() * call.k.page_size() : call.k.page_size();
}

/// No sequence of the call, or run of tokens with one list, has more queries.
TKERN_FN int64_t query_bound(const AttentionCall& call) {
  const bool has_table = call.addressing == Addressing::ragged || call.addressing == Addressing::paged;
  return has_table && !call.query_starts.present() ? 1 : call.q.extents[2];
}

/// No query sees more keys, however long its sequence is.
TKERN_FN int64_t reach_of(const Visibility& visibility) {
  const int64_t window = visibility.left + 1 + (visibility.causal ? 0 : visibility.right);
  return clamp_to(visibility.chunk > 0 ? min_of(window, visibility.chunk) : window, 1, kMaxKeys);
}

TKERN_FN int64_t token_count(const AttentionCall& call) { return call.q.extents[0] * call.q.extents[2]; }

TKERN_FN int64_t widest_dim(const AttentionCall& call) { return max_of(call.head_dim(), call.value_dim()); }

/// As in MLA.
TKERN_FN bool has_values_in_keys(const AttentionCall& call) {
  const Tensor &k = call.k.pool, &v = call.v.pool;
  return k.data != nullptr && k.data == v.data && k.format == v.format && v.width() <= k.width() &&
         k.strides[0] == v.strides[0] && k.strides[1] == v.strides[1] && k.strides[2] == v.strides[2];
}

}  // namespace tkern::detail::gpu
