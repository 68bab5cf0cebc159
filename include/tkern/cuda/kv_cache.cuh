// The cache write and format conversion, with the contracts and the bytes of tkern/kv_cache.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/cache.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/heads.cuh"
#endif

namespace tkern::cuda {

/// The pages are pool views or PageLists. Slots are not checked; see checks.h.
template <class K, class V = ConstAnyView, class KPages = detail::Pages, class VPages = AnyView,
          class Slots = ConstAnyView>
TKERN_FN Status write_kv(const K& k, const V& v, const KPages& k_pages, const VPages& v_pages,
                         const Slots& slots, const KvWriteOptions& options = {},
                         cudaStream_t stream = nullptr) {
  return detail::seam::write_kv(detail::seam::Cuda{stream}, k, v, k_pages, v_pages, slots, options);
}

template <class Source, class Target = AnyView>
TKERN_FN Status convert(const Source& source, const Target& target, const ConvertOptions& options = {},
                        cudaStream_t stream = nullptr) {
  return detail::seam::convert(detail::seam::Cuda{stream}, source, target, options);
}

}  // namespace tkern::cuda
