// Copying within a KV cache, with the contracts of tkern/page_copy.h. The indices are not checked; see
// checks.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/page_copy.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/page_copy.cuh"
#endif

namespace tkern::cuda {

template <class KPages, class VPages = AnyView, class Sources, class Targets>
TKERN_FN Status copy_pages(const KPages& k_pages, const VPages& v_pages, const Sources& sources,
                           const Targets& targets, cudaStream_t stream = nullptr) {
  return detail::seam::copy_within_cache(detail::seam::Cuda{stream}, detail::CopyUnit::page, k_pages, v_pages,
                                         sources, targets);
}

template <class KPages, class VPages = AnyView, class Sources, class Targets>
TKERN_FN Status copy_slots(const KPages& k_pages, const VPages& v_pages, const Sources& sources,
                           const Targets& targets, cudaStream_t stream = nullptr) {
  return detail::seam::copy_within_cache(detail::seam::Cuda{stream}, detail::CopyUnit::slot, k_pages, v_pages,
                                         sources, targets);
}

}  // namespace tkern::cuda
