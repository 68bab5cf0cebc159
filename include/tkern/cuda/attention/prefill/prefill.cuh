// Attention on tensor cores for the sequences that have many queries.
//
// The kernel depends on the GPU, q's format, the head sizes and the options, and never on the batch or on how
// K and V are stored. K, V and the weights are rounded to q's format.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/kernel.cuh"
#include "tkern/cuda/attention/prefill/portable.cuh"
#include "tkern/cuda/device/dispatch.h"

namespace tkern::detail::gpu {

template <Format F, int Dim>
TKERN_FN Status launch_prefill(const PrefillPlan& plan, cudaStream_t stream) {
  return plan.kernel == PrefillKernel::hopper ? prefill::launch_hopper<F, Dim>(plan, stream)
                                              : prefill::launch_portable<F, Dim>(plan, stream);
}

/// Computes `out` and `log_sum_exp` for the sequences with more than the plan's decode_queries.
template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, [[maybe_unused]] const PrefillPlan& plan,
                        [[maybe_unused]] cudaStream_t stream) {
  constexpr FormatSet kHalves = Queries & ~set_of(Format::f32);
  if constexpr (kHalves == 0) {
    return {};
  } else {
    return with_format<kHalves>(plan.call.q.format, [&](auto format) {
      constexpr Format kFormat = decltype(format)::value;
      if (plan.dim == 64) return launch_prefill<kFormat, 64>(plan, stream);
      if (plan.dim == 128) return launch_prefill<kFormat, 128>(plan, stream);
      return launch_prefill<kFormat, kWidestPrefill>(plan, stream);
    });
  }
}

}  // namespace tkern::detail::gpu
