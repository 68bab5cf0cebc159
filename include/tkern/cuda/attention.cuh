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
#include "tkern/cuda/device/backend.h"
#include "tkern/seam/attention.h"

namespace tkern::detail::seam {

template <FormatSet Queries, FormatSet Keys, FormatSet Values>
TKERN_FN Status attend(const Cuda& backend, AttentionFormats<Queries, Keys, Values> /*formats*/,
                       const AttentionWork& work) {
  return gpu::run_attention<Queries>({work.call, work.scratch}, backend.stream);
}

TKERN_FN size_t attention_scratch(const Cuda& /*backend*/, const AttentionLimits& limits) {
  return gpu::scratch_bound(limits);
}

}  // namespace tkern::detail::seam

namespace tkern::cuda {

/// Device scratch that serves any attention call within `limits`. SIZE_MAX if they are negative or overflow.
TKERN_FN size_t attention_scratch_bytes(const AttentionLimits& limits) {
  return detail::gpu::scratch_bound(limits);
}

template <class Q, class K = ConstAnyView, class V = ConstAnyView, class Out = AnyView>
TKERN_FN Status attention(const Q& q, const K& k, const V& v, const Out& out, Scratch scratch,
                          const AttentionOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::attention(detail::seam::Cuda{stream}, q, k, v, out, scratch, options);
}

template <class Q, class K = ConstAnyView, class V = ConstAnyView, class Out = AnyView>
TKERN_FN Status ragged_attention(const Q& q, const K& k, const V& v, const RaggedBatch& batch, const Out& out,
                                 Scratch scratch, const AttentionOptions& options = {},
                                 cudaStream_t stream = nullptr) {
  return detail::seam::ragged_attention(detail::seam::Cuda{stream}, q, k, v, batch, out, scratch, options);
}

/// The pages are pool views or PageLists.
template <class Q, class KPages = ConstAnyView, class VPages = ConstAnyView, class Out = AnyView>
TKERN_FN Status paged_attention(const Q& q, const KPages& k_pages, const VPages& v_pages,
                                const PageTable& table, const Out& out, Scratch scratch,
                                const AttentionOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::paged_attention(detail::seam::Cuda{stream}, q, k_pages, v_pages, table, out, scratch,
                                       options);
}

/// Each token runs as a decode step. One whose blocks exceed the scratch's limit on them comes out as NaN.
template <class Q, class K, class V, class Out = AnyView>
TKERN_FN Status block_attention(const Q& q, const BlockList<K, V>* lists, int64_t list_count,
                                int64_t kv_heads, const Out& out, Scratch scratch,
                                const AttentionOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::block_attention(detail::seam::Cuda{stream}, q, lists, list_count, kv_heads, out,
                                       scratch, options);
}

}  // namespace tkern::cuda
