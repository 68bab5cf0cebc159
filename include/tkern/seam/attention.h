// Attention on any back end. The contracts are in tkern/attention.h.
#pragma once

#include <cstdint>

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/attention_checks.h"

namespace tkern::detail::seam {

struct AttentionWork {
  const AttentionCall& call;
  Scratch scratch;
};

template <class Q, class K, class V>
using FormatsOfAttention = AttentionFormats<floats_of<Q>, kv_formats_of<K>, kv_formats_of<V>>;

template <class Backend, class Q, class K, class V, class Out>
TKERN_FN Status attention(const Backend& backend, const Q& q, const K& k, const V& v, const Out& out,
                          Scratch scratch, const AttentionOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 4);
  TKERN_INPUT(k, kKvFormats, 4);
  TKERN_INPUT(v, kKvFormats, 4);
  TKERN_OUTPUT(out, kFloatFormats, 4);
  AttentionCall call;
  TKERN_TRY(
      make_dense_call({input(q), output(out), scratch, options, Backend::kMemory}, input(k), input(v), call));
  return submit<FormatsOfAttention<Q, K, V>>(backend, AttentionWork{call, scratch});
}

template <class Backend, class Q, class K, class V, class Out>
TKERN_FN Status ragged_attention(const Backend& backend, const Q& q, const K& k, const V& v,
                                 const RaggedBatch& batch, const Out& out, Scratch scratch,
                                 const AttentionOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 3);
  TKERN_INPUT(k, kKvFormats, 3);
  TKERN_INPUT(v, kKvFormats, 3);
  TKERN_OUTPUT(out, kFloatFormats, 3);
  AttentionCall call;
  TKERN_TRY(make_ragged_call({input(q), output(out), scratch, options, Backend::kMemory}, input(k), input(v),
                             batch, call));
  return submit<FormatsOfAttention<Q, K, V>>(backend, AttentionWork{call, scratch});
}

template <class Backend, class Q, class KPages, class VPages, class Out>
TKERN_FN Status paged_attention(const Backend& backend, const Q& q, const KPages& k_pages,
                                const VPages& v_pages, const PageTable& table, const Out& out,
                                Scratch scratch, const AttentionOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 3);
  TKERN_INPUT_PAGES(k_pages);
  TKERN_INPUT_PAGES(v_pages);
  TKERN_OUTPUT(out, kFloatFormats, 3);
  AttentionCall call;
  TKERN_TRY(make_paged_call({input(q), output(out), scratch, options, Backend::kMemory},
                            erased<ConstPages>(k_pages), erased<ConstPages>(v_pages), table, call));
  return submit<FormatsOfAttention<Q, KPages, VPages>>(backend, AttentionWork{call, scratch});
}

template <class Backend, class Q, class K, class V, class Out>
TKERN_FN Status block_attention(const Backend& backend, const Q& q, const BlockList<K, V>* lists,
                                int64_t list_count, int64_t kv_heads, const Out& out, Scratch scratch,
                                const AttentionOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 3);
  TKERN_OUTPUT(out, kFloatFormats, 3);
  AttentionCall call;
  TKERN_TRY(make_block_call({input(q), output(out), scratch, options, Backend::kMemory}, lists, list_count,
                            kv_heads, call));
  using Formats = AttentionFormats<floats_of<Q>, block_formats<K>, block_formats<V>>;
  return submit<Formats>(backend, AttentionWork{call, scratch});
}

}  // namespace tkern::detail::seam
