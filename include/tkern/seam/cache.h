// The operations that write pages, on any back end. The contracts are in tkern/kv_cache.h and prepare.h.
#pragma once

#include "tkern/seam/backend.h"
#include "tkern/seam/views.h"
#include "tkern/spec/kv_write.h"
#include "tkern/spec/prepare.h"

namespace tkern::detail::seam {

template <class Backend, class K, class V, class KPages, class VPages, class Slots>
TKERN_FN Status write_kv(const Backend& backend, const K& k, const V& v, const KPages& k_pages,
                         const VPages& v_pages, const Slots& slots, const KvWriteOptions& options) {
  TKERN_INPUT(k, kFloatFormats, 3);
  TKERN_INPUT(v, kFloatFormats, 3);
  TKERN_OUTPUT_PAGES(k_pages);
  TKERN_OUTPUT_PAGES(v_pages);
  TKERN_INPUT(slots, kIndexFormats, 1);
  KvWriteCall call;
  TKERN_TRY(make_kv_write_call(input(k), input(v), erased<Pages>(k_pages), erased<Pages>(v_pages),
                               input(slots), options, Backend::kMemory, call));
  using Formats = RowFormats<floats_of<K> | floats_of<V>, kv_formats_of<KPages> | kv_formats_of<VPages>>;
  return submit<Formats>(backend, call);
}

template <class Backend, class Source, class Target>
TKERN_FN Status convert(const Backend& backend, const Source& source, const Target& target,
                        const ConvertOptions& options) {
  TKERN_INPUT_RANKS(source, kKvFormats, 1, 4);
  TKERN_OUTPUT_RANKS(target, kKvFormats, 1, 4);
  ConvertCall call;
  TKERN_TRY(make_convert_call(input(source), output(target), options, Backend::kMemory, call));
  return submit<RowFormats<kv_formats_of<Source>, kv_formats_of<Target>>>(backend, call);
}

template <class Backend, class Q, class K, class V, class Cos, class Sin, class Positions, class QOut,
          class KPages, class VPages, class Slots>
TKERN_FN Status prepare_attention(const Backend& backend, const Q& q, const K& k, const V& v, const Cos& cos,
                                  const Sin& sin, const Positions& positions, const QOut& q_out,
                                  const KPages& k_pages, const VPages& v_pages, const Slots& slots,
                                  const PrepareOptions& options) {
  TKERN_INPUT(q, kFloatFormats, 3);
  TKERN_INPUT_LIKE(k, q);
  TKERN_INPUT_LIKE(v, q);
  TKERN_INPUT_RANKS(cos, kFloatFormats, 2, 3);
  TKERN_INPUT_LIKE(sin, cos);
  TKERN_INPUT_RANKS(positions, kIndexFormats, 1, 3);
  TKERN_OUTPUT_LIKE(q_out, q);
  TKERN_OUTPUT_PAGES(k_pages);
  TKERN_OUTPUT_PAGES(v_pages);
  TKERN_INPUT(slots, kIndexFormats, 1);
  PrepareCall call;
  TKERN_TRY(make_prepare_call({input(q), input(k), input(v), input(cos), input(sin), input(positions),
                               output(q_out), erased<Pages>(k_pages), erased<Pages>(v_pages), input(slots)},
                              options, Backend::kMemory, call));
  using Formats = RowFormats<floats_of<Q, K, V, QOut>, kv_formats_of<KPages> | kv_formats_of<VPages>>;
  return submit<Formats>(backend, call);
}

}  // namespace tkern::detail::seam
