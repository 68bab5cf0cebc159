// Fused attention, with the contracts of tkern/attention.h.
//
// Memory:   everything but the options and the views themselves is on the device, a PageList's entries and
//           block lists included. What the tables hold is not checked; see checks.h.
// Accuracy: with f16 or bf16 queries, K, V and the weights may be rounded to that format.
// Edges:    a hidden key's V must be finite if it lies within its sequence's length.
// Graphs:   a captured call can be replayed as its tables change, within the limits of its scratch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/cuda/attention/launch.h"
#include "tkern/spec/attention_checks.h"

namespace tkern::cuda {

/// Device scratch that serves any attention call within `limits`. SIZE_MAX if they are negative or overflow.
TKERN_FN size_t attention_scratch_bytes(const AttentionLimits& limits) {
  return detail::gpu::scratch_bound(limits);
}

template <class Q>
TKERN_FN Status attention(const Q& q, const ConstAnyView& k, const ConstAnyView& v, const AnyView& out,
                          Scratch scratch, const AttentionOptions& options = {},
                          cudaStream_t stream = nullptr) {
  detail::AttentionCall call;
  TKERN_TRY(detail::make_dense_call({q, out, scratch, options, detail::Memory::device}, k, v, call));
  return detail::gpu::run_attention<detail::floats_of<Q>>({call, scratch}, stream);
}

template <class Q>
TKERN_FN Status ragged_attention(const Q& q, const ConstAnyView& k, const ConstAnyView& v,
                                 const RaggedBatch& batch, const AnyView& out, Scratch scratch,
                                 const AttentionOptions& options = {}, cudaStream_t stream = nullptr) {
  detail::AttentionCall call;
  TKERN_TRY(detail::make_ragged_call({q, out, scratch, options, detail::Memory::device}, k, v, batch, call));
  return detail::gpu::run_attention<detail::floats_of<Q>>({call, scratch}, stream);
}

/// The pages are pool views or PageLists.
template <class Q>
TKERN_FN Status paged_attention(const Q& q, const detail::ConstPages& k_pages,
                                const detail::ConstPages& v_pages, const PageTable& table, const AnyView& out,
                                Scratch scratch, const AttentionOptions& options = {},
                                cudaStream_t stream = nullptr) {
  detail::AttentionCall call;
  TKERN_TRY(detail::make_paged_call({q, out, scratch, options, detail::Memory::device}, k_pages, v_pages,
                                    table, call));
  return detail::gpu::run_attention<detail::floats_of<Q>>({call, scratch}, stream);
}

/// Each token runs as a decode step. One whose blocks exceed the scratch's limit on them comes out as NaN.
template <class Q, class K, class V>
TKERN_FN Status block_attention(const Q& q, const BlockList<K, V>* lists, int64_t list_count,
                                int64_t kv_heads, const AnyView& out, Scratch scratch,
                                const AttentionOptions& options = {}, cudaStream_t stream = nullptr) {
  detail::AttentionCall call;
  TKERN_TRY(detail::make_block_call({q, out, scratch, options, detail::Memory::device}, lists, list_count,
                                    kv_heads, call));
  return detail::gpu::run_attention<detail::floats_of<Q>>({call, scratch}, stream);
}

}  // namespace tkern::cuda
