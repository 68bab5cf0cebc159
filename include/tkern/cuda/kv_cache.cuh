// The cache write and format conversion, with the contracts and the bytes of tkern/kv_cache.h.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/spec/kv_write.h"

#ifndef TKERN_CUDA_PRECOMPILED
#include "tkern/cuda/rows/heads.cuh"
#endif

namespace tkern::cuda {

/// The pages are pool views or PageLists. Slots are not checked; see checks.h.
template <class K>
TKERN_FN Status write_kv(const K& k, const ConstAnyView& v, const detail::Pages& k_pages,
                         const detail::Pages& v_pages, const ConstAnyView& slots,
                         const KvWriteOptions& options = {}, cudaStream_t stream = nullptr) {
  detail::KvWriteCall call;
  TKERN_TRY(detail::make_kv_write_call(k, v, k_pages, v_pages, slots, options, detail::Memory::device, call));
  return detail::gpu::run<detail::floats_of<K>>(call, stream);
}

template <class Source>
TKERN_FN Status convert(const Source& source, const AnyView& target, const ConvertOptions& options = {},
                        cudaStream_t stream = nullptr) {
  detail::ConvertCall call;
  TKERN_TRY(detail::make_convert_call(source, target, options, detail::Memory::device, call));
  return detail::gpu::run<detail::kv_formats_of<Source>>(call, stream);
}

}  // namespace tkern::cuda
