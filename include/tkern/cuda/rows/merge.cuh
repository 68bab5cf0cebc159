// Merging the caller's partial attention results.
#pragma once

#include <cstdint>

#include "tkern/cuda/rows/octets.cuh"
#include "tkern/spec/merge.h"

namespace tkern::detail::gpu {

inline constexpr int kMergeWarps = 4;
/// The parts travel as kernel arguments, which hold 32 KB, or 4 KB before CUDA 12.1.
inline constexpr int kFewParts = 8, kMostParts = CUDART_VERSION >= 12010 ? 128 : 24;

template <int Capacity>
struct MergeJob {
  RowNumbers rows;
  int count;
  Tensor out, log_sum_exp;
  PartTensors parts[Capacity];
};

/// A warp for each row.
template <int Capacity>
static __global__ void __launch_bounds__(kMergeWarps* kWarpSize)
    merge_parts(const __grid_constant__ MergeJob<Capacity> job) {
  __shared__ float warp_weights[kMergeWarps][Capacity];
  await_earlier_kernels();
  const uint32_t number = blockIdx.x * kMergeWarps + warp_index();
  if (number >= job.rows.count) return;
  const RowIndex row = job.rows.at(number);
  float* weights = warp_weights[warp_index()];
  float peak = -kInfinity, total = 0.0F;
  for (int i = lane_index(); i < job.count; i += kWarpSize) {
    weights[i] = *reinterpret_cast<const float*>(row.in(job.parts[i].log_sum_exp));
    peak = fmaxf(peak, weights[i]);
  }
  peak = warp_max(peak);
  for (int i = lane_index(); i < job.count; i += kWarpSize) {
    const bool empty = weights[i] == -kInfinity;
    weights[i] = empty ? -1.0F : expf(weights[i] - peak);
    total += empty ? 0.0F : weights[i];
  }
  total = warp_sum(total);
  __syncwarp();
  constexpr int kAtOnce = 4;
  const auto width = static_cast<int>(job.out.width());
  for (int first = lane_index(); first < width; first += kAtOnce * kWarpSize) {
    float sums[kAtOnce] = {};
#pragma unroll 2
    for (int i = 0; i < job.count; ++i) {
      const Tensor& part = job.parts[i].out;
      PendingFloat values[kAtOnce];
#pragma unroll
      for (int c = 0; c < kAtOnce; ++c)
        values[c] = {row.in(part), part.format, first + c * kWarpSize,
                     first + c * kWarpSize < width && !(weights[i] < 0.0F)};
#pragma unroll
      for (int c = 0; c < kAtOnce; ++c) sums[c] = fmaf(weights[i], values[c].as(part.format), sums[c]);
    }
#pragma unroll
    for (int c = 0; c < kAtOnce; ++c) {
      if (first + c * kWarpSize < width)
        store_float(row.in(job.out), job.out.format, first + c * kWarpSize,
                    total == 0.0F ? 0.0F : sums[c] / total);
    }
  }
  if (job.log_sum_exp.present() && lane_index() == 0)
    *reinterpret_cast<float*>(row.in(job.log_sum_exp)) = peak + logf(total);
}

template <int Capacity>
TKERN_FN Status launch_merge(const MergeCall& call, cudaStream_t stream) {
  MergeJob<Capacity> job{row_numbers(call.out), static_cast<int>(call.count), call.out, call.log_sum_exp, {}};
  for (int i = 0; i < job.count; ++i) TKERN_TRY(make_part(call, i, job.parts[i]));
  return launch<merge_parts<Capacity>>({ceil_div(call.out.rows(), kMergeWarps), kMergeWarps * kWarpSize},
                                       stream, job);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const MergeCall& call, cudaStream_t stream) {
  if (call.count > kMostParts) {
    return failure(StatusCode::unsupported, "count: CUDA merges up to %d parts in one call, not %lld",
                   kMostParts, lld(call.count));
  }
  TKERN_TRY(check_countable(call.out.rows(), call.out.width()));
  return call.count <= kFewParts ? launch_merge<kFewParts>(call, stream)
                                 : launch_merge<kMostParts>(call, stream);
}

}  // namespace tkern::detail::gpu
