// Rotary position embedding, with the contracts of tkern/rope.h. Positions are not checked; see checks.h.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/rope.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/rope.cuh"
#endif

namespace tkern::cuda {

/// `frequencies` is in host memory, and is read before this returns.
template <class Cos, class Sin>
TKERN_FN Status rope_table(const RopeFrequencies& frequencies, const ConstAnyView& positions, const Cos& cos,
                           const Sin& sin, cudaStream_t stream = nullptr) {
  detail::RopeTableCall call;
  TKERN_TRY(detail::make_rope_table_call(frequencies, positions, cos, sin, detail::Memory::device, call));
  return detail::gpu::run<detail::floats_of<Cos, Sin>>(call, stream);
}

template <class Cos, class Sin>
TKERN_FN Status rope_table(const RopeConfig& config, const ConstAnyView& positions, const Cos& cos,
                           const Sin& sin, cudaStream_t stream = nullptr) {
  RopeFrequencies frequencies;
  TKERN_TRY(detail::make_table_frequencies(config, cos, frequencies));
  return cuda::rope_table(frequencies, positions, cos, sin, stream);
}

template <class X, class Y>
TKERN_FN Status rope(const X& x, const ConstAnyView& cos, const ConstAnyView& sin,
                     const ConstAnyView& positions, const Y& y, const RopeOptions& options = {},
                     cudaStream_t stream = nullptr) {
  detail::RopeCall call;
  TKERN_TRY(detail::make_rope_call(x, cos, sin, positions, y, options, detail::Memory::device, call));
  return detail::gpu::run<detail::floats_of<X, Y>>(call, stream);
}

template <class Q, class K, class QOut, class KOut>
TKERN_FN Status rope_qk(const Q& q, const K& k, const ConstAnyView& cos, const ConstAnyView& sin,
                        const ConstAnyView& positions, const QOut& q_out, const KOut& k_out,
                        const RopeOptions& options = {}, cudaStream_t stream = nullptr) {
  detail::RopeCall call;
  TKERN_TRY(detail::make_rope_qk_call(q, k, cos, sin, positions, q_out, k_out, options,
                                      detail::Memory::device, call));
  return detail::gpu::run<detail::floats_of<Q, K, QOut, KOut>>(call, stream);
}

}  // namespace tkern::cuda
