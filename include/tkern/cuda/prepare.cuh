// The one pass before attention, with the contract of tkern/prepare.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/cache.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/heads.cuh"
#endif

namespace tkern::cuda {

/// The pages and slots are as in cuda::write_kv.
template <class Q, class K = ConstAnyView, class V = ConstAnyView, class QOut = AnyView,
          class KPages = detail::Pages, class VPages = AnyView, class Cos = ConstAnyView,
          class Sin = ConstAnyView, class Positions = ConstAnyView, class Slots = ConstAnyView>
TKERN_FN Status prepare_attention(const Q& q, const K& k, const V& v, const Cos& cos, const Sin& sin,
                                  const Positions& positions, const QOut& q_out, const KPages& k_pages,
                                  const VPages& v_pages, const Slots& slots,
                                  const PrepareOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::prepare_attention(detail::seam::Cuda{stream}, q, k, v, cos, sin, positions, q_out,
                                         k_pages, v_pages, slots, options);
}

}  // namespace tkern::cuda
