// RMSNorm and its fused forms, with the contracts of tkern/norm.h.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/norm.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/activation.cuh"
#include "tkern/cuda/rows/norm.cuh"
#endif

namespace tkern::cuda {

template <class X, class Y>
TKERN_FN Status rms_norm(const X& x, const ConstAnyView& weight, const Y& y, const NormOptions& options = {},
                         cudaStream_t stream = nullptr) {
  detail::NormCall call;
  TKERN_TRY(detail::make_norm_call({x, {}, {}, weight, {}, y}, options, call));
  return detail::gpu::run<detail::floats_of<X, Y>>(call, stream);
}

template <class X, class Update, class Y>
TKERN_FN Status add_rms_norm(const X& x, const Update& update, const ConstAnyView& weight, const AnyView& sum,
                             const Y& y, const NormOptions& options = {}, cudaStream_t stream = nullptr) {
  detail::NormCall call;
  TKERN_TRY(detail::make_norm_call({x, update, {}, weight, sum, y}, options, call, detail::NormKind::add));
  return detail::gpu::run<detail::floats_of<X, Update, Y>>(call, stream);
}

template <class X, class Gate, class Y>
TKERN_FN Status gated_rms_norm(const X& x, const Gate& gate, const ConstAnyView& weight, const Y& y,
                               const NormOptions& options = {}, cudaStream_t stream = nullptr) {
  detail::NormCall call;
  TKERN_TRY(detail::make_norm_call({x, {}, gate, weight, {}, y}, options, call, detail::NormKind::gated));
  return detail::gpu::run<detail::floats_of<X, Gate, Y>>(call, stream);
}

template <class X, class Update, class Sum>
TKERN_FN Status add(const X& x, const Update& update, const Sum& sum, cudaStream_t stream = nullptr) {
  detail::AddCall call;
  TKERN_TRY(detail::make_add_call(x, update, sum, call));
  return detail::gpu::run<detail::floats_of<X, Update, Sum>>(call, stream);
}

}  // namespace tkern::cuda
