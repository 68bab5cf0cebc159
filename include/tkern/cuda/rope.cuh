// Rotary position embedding, with the contracts of tkern/rope.h. Positions are not checked; see checks.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/rope.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/rope.cuh"
#endif

namespace tkern::cuda {

/// `frequencies` is in host memory, and is read before this returns.
template <class Cos, class Sin, class Positions = ConstAnyView>
TKERN_FN Status rope_table(const RopeFrequencies& frequencies, const Positions& positions, const Cos& cos,
                           const Sin& sin, cudaStream_t stream = nullptr) {
  return detail::seam::rope_table(detail::seam::Cuda{stream}, frequencies, positions, cos, sin);
}

template <class Cos, class Sin, class Positions = ConstAnyView>
TKERN_FN Status rope_table(const RopeConfig& config, const Positions& positions, const Cos& cos,
                           const Sin& sin, cudaStream_t stream = nullptr) {
  return detail::seam::rope_table(detail::seam::Cuda{stream}, config, positions, cos, sin);
}

template <class X, class Y, class Cos = ConstAnyView, class Sin = ConstAnyView,
          class Positions = ConstAnyView>
TKERN_FN Status rope(const X& x, const Cos& cos, const Sin& sin, const Positions& positions, const Y& y,
                     const RopeOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::rope(detail::seam::Cuda{stream}, x, cos, sin, positions, y, options);
}

template <class Q, class K, class QOut, class KOut, class Cos = ConstAnyView, class Sin = ConstAnyView,
          class Positions = ConstAnyView>
TKERN_FN Status rope_qk(const Q& q, const K& k, const Cos& cos, const Sin& sin, const Positions& positions,
                        const QOut& q_out, const KOut& k_out, const RopeOptions& options = {},
                        cudaStream_t stream = nullptr) {
  return detail::seam::rope_qk(detail::seam::Cuda{stream}, q, k, cos, sin, positions, q_out, k_out, options);
}

}  // namespace tkern::cuda
