// Attention on tensor cores for the sequences that have many rows.
//
// The kernel depends on the GPU, q's format, the head sizes and the options, and never on the batch or on
// where K and V lie. With 16-bit queries, K, V and the weights are rounded to their format.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/merge.cuh"
#include "tkern/cuda/attention/prefill/hopper/kernel.cuh"
#include "tkern/cuda/attention/prefill/portable.cuh"
#include "tkern/cuda/device/dispatch.h"

namespace tkern::detail::gpu {

template <FormatSet Queries, Format F, PrefillKernel Kernel, bool Biased>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const PrefillTasks<F, Kernel, Biased>& tasks,
                        cudaStream_t stream) {
  using namespace prefill;
  const PrefillPlan& plan = tasks.plan;
  if constexpr (Kernel == PrefillKernel::portable) {
    if (plan.key_dim == 64) return launch_portable<F, 64>(plan, tasks.round, stream);
    if (plan.key_dim == 128) return launch_portable<F, 128>(plan, tasks.round, stream);
    return launch_portable<F, kWidestPrefill>(plan, tasks.round, stream);
  } else {
    const auto with = [&](auto tiles) {
      return launch_hopper<F, decltype(tiles)>(plan, tasks.round, stream);
    };
    if constexpr (Kernel == PrefillKernel::latent) {
      if (plan.is_step) return with(LatentTiles<true, true>{});
      return plan.values_in_keys ? with(LatentTiles<true>{}) : with(LatentTiles<false>{});
    } else {
      if constexpr (!Biased) {
        if (plan.in_bytes) return with(HopperTiles<128, 128, false, true>{});
      }
      if (plan.key_dim == 64) return with(HopperTiles<64, 64, Biased>{});
      if (plan.key_dim == 80) return with(HopperTiles<80, 80, Biased>{});
      if (plan.key_dim == 96) return with(HopperTiles<96, 96, Biased>{});
      if (plan.key_dim == 128) return with(HopperTiles<128, 128, Biased>{});
      if (plan.key_dim == 192) return with(HopperTiles<192, 128, Biased>{});
      return with(HopperTiles<kWidestPrefill, kWidestPrefill, Biased>{});
    }
  }
}

template <Format F>
TKERN_FN Status launch_round(const PrefillPlan& plan, int round, cudaStream_t stream) {
  const auto with = [&](auto tasks) { return run<set_of(F)>(tasks, stream); };
  if constexpr (F != Format::f32) {
    if (plan.staging.tiles != nullptr)
      TKERN_TRY(prefill::launch_staging<F>(prefill::make_problem(plan, 1, round), stream));
    if (plan.kernel == PrefillKernel::latent)
      return with(PrefillTasks<F, PrefillKernel::latent>{plan, round});
    if (plan.kernel == PrefillKernel::hopper) {
      return plan.biased ? with(PrefillTasks<F, PrefillKernel::hopper, true>{plan, round})
                         : with(PrefillTasks<F, PrefillKernel::hopper, false>{plan, round});
    }
  }
  return with(PrefillTasks<F, PrefillKernel::portable>{plan, round});
}

/// Computes the sequences with more than the plan's decode_queries, up to their parts if they are split.
template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const PrefillPlan& plan, cudaStream_t stream) {
  if (plan.digest.kept != nullptr) TKERN_TRY(prefill::launch_digest(plan, stream));
  for (int round = 0; round < max_of(plan.staging.rounds, 1); ++round) {
    TKERN_TRY(with_format<Queries>(plan.call.q.format, [&](auto format) {
      return launch_round<decltype(format)::value>(plan, round, stream);
    }));
  }
  return {};
}

template <FormatSet Queries>
TKERN_FN Status enqueue(Compiled<Queries> /*formats*/, const PrefillMerge& merge, cudaStream_t stream) {
  const PrefillPlan& plan = merge.plan;
  if (plan.parts.max_splits == 1) return {};
  const int64_t tokens = token_count(plan.call);
  return launch_merge_splits<prefill::Splitter>(prefill::make_problem(plan, 1, 0),
                                                plan.beside_decode ? min_of(tokens, kRoomQueries) : tokens,
                                                plan.beside_decode || plan.is_step, stream);
}

}  // namespace tkern::detail::gpu
