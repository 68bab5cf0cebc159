// What the decode kernels share: finding a block's tasks, storing their results, and merging the splits.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/keys.cuh"

namespace tkern::detail::gpu {

inline constexpr int kTaskThreads = kTaskWarps * kWarpSize;

/// `count` runs of `keys` keys, from `first` on.
struct Splits {
  int first, keys, count;
};

/// Called by a whole warp.
TKERN_DEVICE_FN Splits splits_of(const DecodePlan& plan, const KeySequence& sequence) {
  if (plan.max_splits == 1 || sequence.queries > plan.decode_queries)
    return {0, static_cast<int>(kMaxKeys), 1};
  const Sight sight = sight_of(plan, sequence, min(lane_index(), static_cast<int>(sequence.queries) - 1));
  const int first = warp_lowest(sight.begin) / kRoundKeys * kRoundKeys;
  const auto span = static_cast<unsigned>(warp_highest(sight.end) - first);
  const unsigned wanted =
      clamp_to(plan.by_filling_splits.divide_up(span), plan.min_split_keys, kLongSplitKeys);
  const unsigned keys = round_up(max(wanted, plan.by_max_splits.divide_up(span)), kRoundKeys);
  return {first, static_cast<int>(keys), static_cast<int>(max((span + keys - 1) / keys, 1U))};
}

/// Where a row's partial results start.
TKERN_DEVICE_FN int64_t first_part(const DecodePlan& plan, int64_t s, const Sequence& sequence, int token,
                                   int head) {
  const int64_t slot = plan.parts_by_token ? sequence.batch * plan.call.q.extents[2] + token
                                           : s * plan.decode_queries + (token - sequence.first_token);
  return (slot * plan.call.heads() + head) * plan.max_splits;
}

struct Task {
  KeySequence sequence;
  int s, kv_head;
  int count;  ///< Of the tasks of this sequence and KV head.
  int split, splits;
  int begin, end;              ///< The keys of this split that any row sees.
  int plain_begin, plain_end;  ///< The keys whose scores are every row's logits as they stand.
  int row_count;
  Row rows[kTaskRows];  ///< Those past row_count repeat the last.
};

/// Called by a whole warp. Task `index` may not exist, and then only `task.count` is set.
TKERN_DEVICE_FN void describe_task(const DecodePlan& plan, int s, int kv_head, int index, Task& task) {
  const KeySequence sequence = find_sequence(plan, s);
  const bool left = sequence.queries == 0 || (plan.leaves_prefill && sequence.queries > plan.decode_queries);
  const int rows = left ? 0 : static_cast<int>(sequence.queries) * plan.group;
  const int row_blocks = (rows + kTaskRows - 1) / kTaskRows;
  const Splits splits = left ? Splits{} : splits_of(plan, sequence);
  if (lane_index() == 0) task.count = row_blocks * splits.count;
  if (index >= row_blocks * splits.count) return;

  const int split = row_blocks == 1 ? index : index / row_blocks;
  const int first_row = ((split + 1) * row_blocks - 1 - index) * kTaskRows;  // causal rows: the longest first
  auto query = static_cast<uint32_t>(min(first_row + lane_index() % kTaskRows, rows - 1));
  const int head = kv_head * plan.group + plan.by_group.split(query);
  const Row row = find_row(plan, sequence, static_cast<int>(query), head);
  const int begin = warp_lowest(row.begin), end = warp_highest(row.end);
  const int plain_begin = warp_highest(row.begin), plain_end = warp_lowest(row.end);
  if (lane_index() < kTaskRows) task.rows[lane_index()] = row;
  if (lane_index() != 0) return;
  task.sequence = sequence;
  task.s = s, task.kv_head = kv_head;
  task.split = split, task.splits = splits.count;
  const int first = splits.first + split * splits.keys;
  task.begin = max(begin, first), task.end = min(end, first + splits.keys);
  task.plain_begin = plain_begin, task.plain_end = modifies_scores(plan.call) ? 0 : plain_end;
  task.row_count = min(rows - first_row, kTaskRows);
}

/// Brings a sequence's length and the start of its page ids into L2.
TKERN_DEVICE_FN void prefetch_tables(const AttentionCall& call, uint32_t s) {
  if (call.kv_lens.present() && threadIdx.x == 0)
    prefetch_to_l2(call.kv_lens.data + s * stride_unit(call.kv_lens.format));
  if (call.pages.rank == 2 && threadIdx.x * 128 < call.pages.width() * 4)
    prefetch_to_l2(call.pages.row(0, 0, s) + threadIdx.x * 128);
}

/// Calls `body(task)` in all threads for each task of this block.
template <class Body>
TKERN_DEVICE_FN void for_each_task(const DecodePlan& plan, const Body& body) {
  __shared__ Task task;
  uint32_t s = blockIdx.x;
  const int kv_head = plan.by_kv_heads.split(s);
  int index = plan.by_task_lanes.split(s);
  // Without tables, the first task is found while the kernel before is still running.
  if (plan.reads_tables) prefetch_tables(plan.call, s), await_earlier_kernels();
  for (;; index += plan.task_lanes) {
    if (uniform_warp_index() == 0) describe_task(plan, static_cast<int>(s), kv_head, index, task);
    await_earlier_kernels();
    __syncthreads();
    const int count = task.count;
    if (index < count) body(task);
    if (index + plan.task_lanes >= count) return;
    __syncthreads();
  }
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
TKERN_DEVICE_FN void merge_row(const DecodePlan& plan, int s, const KeySequence& sequence, int splits,
                               int token, int head) {
  static_assert(kMostSplits == 2 * kWarpSize);
  constexpr int kBatch = 16;
  const int dim = static_cast<int>(plan.call.value_dim());
  const int64_t part = first_part(plan, s, sequence, token, head);
  const auto tally_at = [&](int split) {
    return split < splits ? plan.part_tallies[part + split] : Tally{-kInfinity, 0.0F};
  };
  const Tally early = tally_at(lane_index()), late = tally_at(lane_index() + kWarpSize);
  for (int first = warp_index() * kWarpSize; first < dim; first += kTaskThreads) {
    const float* column = plan.part_values + part * dim + min(first + lane_index(), dim - 1);
    float values[kBatch];
    const auto load_batch = [&](int base) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) values[i] = base + i < splits ? column[(base + i) * dim] : 0.0F;
    };
    load_batch(0);
    const float peak = warp_max(fmaxf(early.peak, late.peak));
    const float early_weight = weight_of(early.peak, peak), late_weight = weight_of(late.peak, peak);
    const float total = warp_sum(early.sum * early_weight + late.sum * late_weight);
    float sum = 0.0F;
    for (int base = 0; base < splits; base += kBatch) {
      if (base > 0) load_batch(base);
      const float weight = base < kWarpSize ? early_weight : late_weight;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) sum = fmaf(__shfl_sync(kWholeWarp, weight, base + i), values[i], sum);
    }
    const RowTarget target = finish_row(plan, sequence, token, head, {peak, total});
    if (first + lane_index() < dim) target.store(first + lane_index(), sum);
  }
}

template <int Threads>
static __global__ void __launch_bounds__(Threads) merge_splits(const __grid_constant__ DecodePlan plan) {
  // The kernel before writes no table, and let this one start only after its own wait.
  const auto heads = static_cast<unsigned>(plan.call.heads());
  const int s = static_cast<int>(blockIdx.x / heads / plan.query_lanes);
  const KeySequence sequence = find_sequence(plan, s);
  const int splits = sequence.queries == 0 ? 1 : splits_of(plan, sequence).count;
  await_earlier_kernels();
  if (splits == 1) return;
  for (int query = static_cast<int>(blockIdx.x / heads % plan.query_lanes); query < sequence.queries;
       query += plan.query_lanes) {
    merge_row(plan, s, sequence, splits, static_cast<int>(sequence.first_token) + query,
              static_cast<int>(blockIdx.x % heads));
  }
}

}  // namespace tkern::detail::gpu
