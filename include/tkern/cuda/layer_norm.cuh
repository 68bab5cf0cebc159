// LayerNorm and its residual form, with the contracts of tkern/layer_norm.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/rows.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/layer_norm.cuh"
#endif

namespace tkern::cuda {

template <class X, class Y>
TKERN_FN Status layer_norm(const X& x, const ConstAnyView& weight, const ConstAnyView& bias, const Y& y,
                           const LayerNormOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::layer_norm(detail::seam::Cuda{stream}, x, weight, bias, y, options);
}

template <class X, class Update, class Y>
TKERN_FN Status add_layer_norm(const X& x, const Update& update, const ConstAnyView& weight,
                               const ConstAnyView& bias, const AnyView& sum, const Y& y,
                               const LayerNormOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::add_layer_norm(detail::seam::Cuda{stream}, x, update, weight, bias, sum, y, options);
}

}  // namespace tkern::cuda
