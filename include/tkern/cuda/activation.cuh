// Activations, alone or as gates, with the contracts of tkern/activation.h.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/rows.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/activation.cuh"
#endif

namespace tkern::cuda {

template <class X, class Y>
TKERN_FN Status activate(const X& x, const Y& y, Activation activation, cudaStream_t stream = nullptr) {
  return detail::seam::activate(detail::seam::Cuda{stream}, x, y, activation);
}

template <class Gate, class Up, class Y, detail::IfOutput<Y> = 0>
TKERN_FN Status gated_activation(const Gate& gate, const Up& up, const Y& y, const GateOptions& options = {},
                                 cudaStream_t stream = nullptr) {
  return detail::seam::gated_activation(detail::seam::Cuda{stream}, gate, up, y, options);
}

template <class GateUp, class Y>
TKERN_FN Status gated_activation(const GateUp& gate_up, const Y& y, const GateOptions& options = {},
                                 cudaStream_t stream = nullptr) {
  return detail::seam::gated_activation(detail::seam::Cuda{stream}, gate_up, y, options);
}

template <class Gate, class Up, class Y, detail::IfOutput<Y> = 0>
TKERN_FN Status swiglu(const Gate& gate, const Up& up, const Y& y, cudaStream_t stream = nullptr) {
  return cuda::gated_activation(gate, up, y, GateOptions{}, stream);
}

template <class GateUp, class Y>
TKERN_FN Status swiglu(const GateUp& gate_up, const Y& y, cudaStream_t stream = nullptr) {
  return cuda::gated_activation(gate_up, y, GateOptions{}, stream);
}

}  // namespace tkern::cuda
