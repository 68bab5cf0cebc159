// RMSNorm and its fused forms, with the contracts of tkern/norm.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/rows.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/activation.cuh"
#include "tkern/cuda/rows/norm.cuh"
#endif

namespace tkern::cuda {

template <class X, class Y, class Weight = ConstAnyView>
TKERN_FN Status rms_norm(const X& x, const Weight& weight, const Y& y, const NormOptions& options = {},
                         cudaStream_t stream = nullptr) {
  return detail::seam::rms_norm(detail::seam::Cuda{stream}, x, weight, y, options);
}

template <class X, class Update, class Y, class Weight = ConstAnyView>
TKERN_FN Status add_rms_norm(const X& x, const Update& update, const Weight& weight, const AnyView& sum,
                             const Y& y, const NormOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::add_rms_norm(detail::seam::Cuda{stream}, x, update, weight, sum, y, options);
}

template <class X, class Gate, class Y, class Weight = ConstAnyView>
TKERN_FN Status gated_rms_norm(const X& x, const Gate& gate, const Weight& weight, const Y& y,
                               const NormOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::gated_rms_norm(detail::seam::Cuda{stream}, x, gate, weight, y, options);
}

template <class X, class Update, class Sum>
TKERN_FN Status add(const X& x, const Update& update, const Sum& sum, cudaStream_t stream = nullptr) {
  return detail::seam::add(detail::seam::Cuda{stream}, x, update, sum);
}

}  // namespace tkern::cuda
