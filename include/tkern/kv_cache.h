// Writing K and V into a cache, and converting between storage formats.
#pragma once

#include "tkern/cpu/backend.h"
#include "tkern/cpu/kv_write.h"
#include "tkern/seam/cache.h"

namespace tkern {

/// Encodes new tokens into their slots.
///
///     k_pages[slot / page_size, :, slot % page_size] = k[token]    for slot = slots[token]; likewise v
///
/// Shapes:   k and v are [token, kv head, dim] in a float format; slots is [token]. The pages are views of
///           [page, kv head, slot, dim] with any strides, or PageLists, in any format. A dense cache or a
///           block is a pool with one page for each sequence. Slot -1 skips its token; of two tokens with one
///           slot the later stays. Where V lies inside K, pass AnyView{} for `v` and `v_pages`.
/// Aliasing: none.
template <class K, class V = ConstAnyView, class KPages, class VPages = AnyView, class Slots = ConstAnyView>
TKERN_FN Status write_kv(const K& k, const V& v, const KPages& k_pages, const VPages& v_pages,
                         const Slots& slots, const KvWriteOptions& options = {},
                         const Executor& executor = {}) {
  return detail::seam::write_kv(detail::seam::Cpu{executor}, k, v, k_pages, v_pages, slots, options);
}

/// Copies rows from one format to another: quantizes, dequantizes, or re-encodes a page.
///
/// Shapes:   source and target are [..., dim], each in any float or compressed format.
/// Aliasing: `target` may be exactly `source`.
/// Accuracy: q8_0, q4_0 and q4_1 get ggml's bytes wherever its scale is finite; ours saturates instead.
template <class Source, class Target>
TKERN_FN Status convert(const Source& source, const Target& target, const ConvertOptions& options = {},
                        const Executor& executor = {}) {
  return detail::seam::convert(detail::seam::Cpu{executor}, source, target, options);
}

}  // namespace tkern
