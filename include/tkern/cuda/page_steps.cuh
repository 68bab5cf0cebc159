// The halves of attention, with the contracts of tkern/page_steps.h. PageViews are host arrays of views of
// device memory, read before a call returns.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/page_steps.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/page_steps.cuh"
#endif

namespace tkern::detail::gpu {

template <class Input>
TKERN_FN Status run_page_step(PageStep step, const PageStepArguments& arguments,
                              const PageStepOptions& options, cudaStream_t stream) {
  PageStepCall call;
  TKERN_TRY(make_page_step_call(step, arguments, options, Memory::device, call));
  return run<floats_of<Input>>(call, stream);
}

}  // namespace tkern::detail::gpu

namespace tkern::cuda {

template <class Q>
TKERN_FN Status score_pages(const Q& q, const PageViews& key_pages, const AnyView& logits,
                            const PageStepOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::gpu::run_page_step<Q>(detail::PageStep::score, {q, key_pages, {}, logits, {}, {}}, options,
                                       stream);
}

template <class Weights>
TKERN_FN Status mix_pages(const Weights& weights, const PageViews& value_pages, const AnyView& out,
                          const PageStepOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::gpu::run_page_step<Weights>(detail::PageStep::mix, {{}, {}, value_pages, {}, weights, out},
                                             options, stream);
}

template <class Q>
TKERN_FN Status decode_step(const Q& q, const PageViews& key_pages, const PageViews& value_pages,
                            const AnyView& logits, const AnyView& weights, const AnyView& out,
                            const PageStepOptions& options = {}, cudaStream_t stream = nullptr) {
  return detail::gpu::run_page_step<Q>(detail::PageStep::decode,
                                       {q, key_pages, value_pages, logits, weights, out}, options, stream);
}

}  // namespace tkern::cuda
