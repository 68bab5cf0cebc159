// Storing a task's rows, and merging those of a sequence's splits.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/tasks.cuh"

namespace tkern::detail::gpu {

/// Where a row's partial results start.
TKERN_DEVICE_FN int64_t first_part(const DecodePlan& plan, int64_t s, const Sequence& sequence, int token,
                                   int head) {
  const int64_t slot = plan.parts_by_token ? sequence.batch * plan.call.q.extents[2] + token
                                           : s * plan.decode_queries + (token - sequence.first_token);
  return (slot * plan.call.heads() + head) * plan.max_splits;
}

/// Where a row's sums of weighted values go, and what they are multiplied by.
struct RowTarget {
  Byte* data;
  Format format;
  float factor;

  /// A row that sees nothing is 0, even if a NaN that only other rows see got into its sums.
  __device__ __forceinline__ void store(int channel, float sum) const {
    store_float(data, format, channel, factor == 0.0F ? 0.0F : sum * factor);
  }
};

/// Adds the sink to a row's final tally. Lane 0 stores its log-sum-exp.
TKERN_DEVICE_FN RowTarget finish_row(const DecodePlan& plan, const KeySequence& sequence, int token, int head,
                                     Tally tally) {
  const AttentionCall& call = plan.call;
  if (sequence.list.count < 0) tally.sum = __builtin_nanf("");
  const float sink = call.sinks.present() ? load_float(call.sinks.data, call.sinks.format, head) : -kInfinity;
  const float peak = fmaxf(tally.peak, sink);
  const float share = weight_of(tally.peak, peak);
  const float total = tally.sum * share + weight_of(sink, peak);
  if (call.log_sum_exp.present() && lane_index() == 0) {
    *reinterpret_cast<float*>(call.log_sum_exp.row(sequence.batch, head, token)) = peak + logf(total);
  }
  return {call.out.row(sequence.batch, head, token), call.out.format, total == 0.0F ? 0.0F : share / total};
}

/// Called by the warp that holds a task's row: its place in the output, or among the partial results.
TKERN_DEVICE_FN RowTarget target_of(const DecodePlan& plan, const Task& task, int r, const Tally& tally) {
  const Row& row = task.rows[r];
  if (task.splits == 1) return finish_row(plan, task.sequence, row.token, row.head, tally);
  const int64_t part = first_part(plan, task.s, task.sequence, row.token, row.head) + task.split;
  if (lane_index() == 0) plan.part_tallies[part] = tally;
  return {reinterpret_cast<Byte*>(plan.part_values + part * plan.call.value_dim()), Format::f32,
          tally.sum == 0.0F ? 0.0F : 1.0F};
}

/// Merges one row's splits. A thread has one channel, and loads many parts before it needs any.
template <int Batch>
TKERN_DEVICE_FN void merge_row(const DecodePlan& plan, int s, const KeySequence& sequence, int splits,
                               int token, int head) {
  static_assert(kMostSplits == 2 * kWarpSize);
  const int dim = static_cast<int>(plan.call.value_dim());
  const int64_t part = first_part(plan, s, sequence, token, head);
  const auto tally_at = [&](int split) {
    return split < splits ? plan.part_tallies[part + split] : Tally{-kInfinity, 0.0F};
  };
  const Tally early = tally_at(lane_index()), late = tally_at(lane_index() + kWarpSize);
  for (int first = warp_index() * kWarpSize; first < dim; first += kTaskThreads) {
    const float* column = plan.part_values + part * dim + min(first + lane_index(), dim - 1);
    float values[Batch];
    const auto load_batch = [&](int base) {
#pragma unroll
      for (int i = 0; i < Batch; ++i) values[i] = base + i < splits ? column[(base + i) * dim] : 0.0F;
    };
    load_batch(0);
    const float peak = warp_max(fmaxf(early.peak, late.peak));
    const float early_weight = weight_of(early.peak, peak), late_weight = weight_of(late.peak, peak);
    const float total = warp_sum(early.sum * early_weight + late.sum * late_weight);
    float sum = 0.0F;
    for (int base = 0; base < splits; base += Batch) {
      if (base > 0) load_batch(base);
      const float weight = base < kWarpSize ? early_weight : late_weight;
#pragma unroll
      for (int i = 0; i < Batch; ++i) sum = fmaf(__shfl_sync(kWholeWarp, weight, base + i), values[i], sum);
    }
    const RowTarget target = finish_row(plan, sequence, token, head, {peak, total});
    if (first + lane_index() < dim) target.store(first + lane_index(), sum);
  }
}

template <int Batch>
static __global__ void __launch_bounds__(kTaskThreads, 8)
    merge_splits(const __grid_constant__ DecodePlan plan) {
  admit_next_kernel();  // this one is too short to hide its start otherwise
  // The kernel before writes no table, and let this one start only after its own wait.
  const auto heads = static_cast<unsigned>(plan.call.heads());
  const int s = static_cast<int>(blockIdx.x / heads / plan.query_lanes);
  const KeySequence sequence = find_sequence(plan, s);
  const int splits = sequence.queries == 0 ? 1 : splits_of(plan, sequence).count;
  await_earlier_kernels();
  if (splits == 1) return;
  for (int query = static_cast<int>(blockIdx.x / heads % plan.query_lanes); query < sequence.queries;
       query += plan.query_lanes) {
    merge_row<Batch>(plan, s, sequence, splits, static_cast<int>(sequence.first_token) + query,
                     static_cast<int>(blockIdx.x % heads));
  }
}

template <int Batch = 16>  // more would spill
TKERN_FN Status launch_merge_splits(const DecodePlan& plan, cudaStream_t stream) {
  const LaunchShape shape{plan.call.sequences * plan.query_lanes * plan.call.heads(), kTaskThreads};
  return launch<merge_splits<Batch>>(shape, stream, plan);
}

}  // namespace tkern::detail::gpu
