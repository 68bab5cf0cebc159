// Attention on tensor cores for the sequences that have many queries.
//
// The kernel depends on the GPU, q's format, the head sizes and the options, and never on the batch or on how
// K and V are stored. K, V and the weights are rounded to q's format.
#pragma once

#include <cstdint>

#include "tkern/cuda/prefill/choice.h"
#include "tkern/cuda/prefill/hopper/kernel.cuh"
#include "tkern/cuda/prefill/portable.cuh"

namespace tkern::detail::gpu {
namespace prefill {

template <Format F, int Dim>
TKERN_FN Status launch_padded(const AttentionCall& call, Byte* scratch, cudaStream_t stream,
                              PrefillKernel kernel) {
  bool hopper = false;
  if (kernel == PrefillKernel::fastest) TKERN_TRY(hopper_serves<F, Dim>(call, hopper));
  return hopper ? launch_hopper<F, Dim>(call, scratch, stream)
                : launch_portable<F, Dim>(call, scratch, stream);
}

}  // namespace prefill

/// Reads nothing on the device.
TKERN_FN bool prefill_supports(const AttentionCall& call) {
  const int64_t pages = call.addressing == Addressing::paged ? call.pages.width() : 1;
  const int64_t counts[] = {call.q.rows(), call.k.page_size(), call.sequences * call.kv_heads()};
  bool fits = pages * call.k.page_size() <= prefill::kMaxCount;
  for (const int64_t count : counts) fits = fits && count <= prefill::kMaxCount;
  return fits && call.q.format != Format::f32 && call.addressing != Addressing::blocks &&
         max_of(call.head_dim(), call.value_dim()) <= prefill::kMaxDim;
}

/// Computes `out` and `log_sum_exp` for the sequences with more than max_decode_queries, and leaves the
/// others alone. `scratch` is 4 aligned bytes. Only the formats in `QueryFormats` are compiled.
template <FormatSet QueryFormats = set_of(Format::f16) | set_of(Format::bf16)>
TKERN_FN Status launch_prefill(const AttentionCall& call, Byte* scratch, cudaStream_t stream,
                               PrefillKernel kernel = PrefillKernel::fastest) {
  return with_format<QueryFormats>(call.q.format, [&](auto format) {
    constexpr Format kFormat = decltype(format)::value;
    const int64_t dim = max_of(call.head_dim(), call.value_dim());
    if (dim <= 64) return prefill::launch_padded<kFormat, 64>(call, scratch, stream, kernel);
    if (dim <= 128) return prefill::launch_padded<kFormat, 128>(call, scratch, stream, kernel);
    return prefill::launch_padded<kFormat, prefill::kMaxDim>(call, scratch, stream, kernel);
  });
}

}  // namespace tkern::detail::gpu
