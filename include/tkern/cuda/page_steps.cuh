// The halves of attention, with the contracts of tkern/page_steps.h. PageViews are host arrays of views of
// device memory, read before a call returns.
#pragma once

#include "tkern/cuda/device/backend.h"
#include "tkern/seam/parts.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/page_steps.cuh"
#endif

namespace tkern::cuda {

template <class Q, class Logits = AnyView>
TKERN_FN Status score_pages(const Q& q, const PageViews& key_pages, const Logits& logits,
                            const PageStepOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::score_pages(detail::seam::Cuda{stream}, q, key_pages, logits, options);
}

template <class Weights, class Out = AnyView>
TKERN_FN Status mix_pages(const Weights& weights, const PageViews& value_pages, const Out& out,
                          const PageStepOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::mix_pages(detail::seam::Cuda{stream}, weights, value_pages, out, options);
}

template <class Q, class Logits = AnyView, class Weights = AnyView, class Out = AnyView>
TKERN_FN Status decode_step(const Q& q, const PageViews& key_pages, const PageViews& value_pages,
                            const Logits& logits, const Weights& weights, const Out& out,
                            const PageStepOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::seam::decode_step(detail::seam::Cuda{stream}, q, key_pages, value_pages, logits, weights,
                                   out, options);
}

}  // namespace tkern::cuda
