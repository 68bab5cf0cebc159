// CUDA behind seam/backend.h. A source file includes the public header of each operation that it runs.
#pragma once

#include "tkern/cuda/device/dispatch.h"
#include "tkern/seam/backend.h"

namespace tkern::detail::seam {

struct Cuda {
  static constexpr Memory kMemory = Memory::device;
  cudaStream_t stream;

  template <FormatSet Activations, FormatSet Others, class Call>
  TKERN_HOST_MEMBER Status run(RowFormats<Activations, Others> /*formats*/, const Call& call) const {
    return gpu::run<Activations>(call, stream);
  }

  /// tkern/cuda/attention.cuh overloads `attend` for the calls that need a route.
  template <FormatSet Queries, FormatSet Keys, FormatSet Values, class Call>
  TKERN_HOST_MEMBER Status run(AttentionFormats<Queries, Keys, Values> formats, const Call& call) const {
    return attend(*this, formats, call);
  }
};

template <FormatSet Queries, FormatSet Keys, FormatSet Values, class Call>
TKERN_FN Status attend(const Cuda& backend, AttentionFormats<Queries, Keys, Values> /*formats*/,
                       const Call& call) {
  return backend.run(RowFormats<Queries>{}, call);
}

}  // namespace tkern::detail::seam
