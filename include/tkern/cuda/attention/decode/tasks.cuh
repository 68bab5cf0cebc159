// Finding a decode block's tasks.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/logits.cuh"
#include "tkern/cuda/attention/decode/queue.cuh"

namespace tkern::detail::gpu {

inline constexpr int kTaskThreads = kTaskWarps * kWarpSize;
inline constexpr unsigned kEarlyBlocks = 528;  // as many as the largest GPUs hold at once

TKERN_DEVICE_FN void await_inputs(const DecodePlan& plan) {
  await_earlier_kernels_unless(plan.beside_prefill);
}

struct Task {
  KeySequence sequence;
  int s, kv_head;
  int count;  ///< Of the tasks of this sequence and KV head.
  int split, splits;
  int begin, end;              ///< The keys of this split that any row sees.
  int plain_begin, plain_end;  ///< The keys whose scores are every row's logits as they stand.
  int row_count;
  Row rows[kWideTaskRows];  ///< Those past row_count repeat the last.
};

/// Called by a whole warp. The task may not exist, and then only `task.count` is set.
template <int Rows>
TKERN_DEVICE_FN void describe_task(const DecodePlan& plan, const TaskName& name, Task& task) {
  const auto [s, kv_head, index] = name;
  if (s == plan.call.sequences) {
    if (lane_index() == 0) task.count = 0;
    return;
  }
  const KeySequence sequence = find_sequence(plan, s);
  const int rows = decoded_rows(plan, sequence);
  const int row_blocks = (rows + Rows - 1) / Rows;
  const Splits splits = splits_of(plan, sequence);
  if (lane_index() == 0) task.count = row_blocks * splits.count;
  if (index >= row_blocks * splits.count) return;

  const int split = row_blocks == 1 ? index : index / row_blocks;
  const int first_row = ((split + 1) * row_blocks - 1 - index) * Rows;  // causal rows: the longest first
  auto query = static_cast<uint32_t>(min(first_row + lane_index() % Rows, rows - 1));
  const int head = kv_head * plan.group + plan.by_group.split(query);
  const Row row = find_row(plan, sequence, static_cast<int>(query), head);
  const int begin = warp_lowest(row.begin), end = warp_highest(row.end);
  const int plain_begin = warp_highest(row.begin),
            plain_end = static_cast<int>(clamp_to(first_draft(plan.call, sequence), 0, warp_lowest(row.end)));
  if (lane_index() < Rows) task.rows[lane_index()] = row;
  if (lane_index() != 0) return;
  task.sequence = sequence;
  task.s = s, task.kv_head = kv_head;
  task.split = split, task.splits = splits.count;
  const int first = splits.first + split * splits.keys;
  task.begin = max(begin, first), task.end = min(end, first + splits.keys);
  task.plain_begin = plain_begin, task.plain_end = reshapes_scores(plan.call) ? 0 : plain_end;
  task.row_count = min(rows - first_row, Rows);
}

/// Brings a sequence's length and the start of its page ids into L2.
TKERN_DEVICE_FN void prefetch_tables(const AttentionCall& call, uint32_t s) {
  if (call.kv_lens.present() && threadIdx.x == 0)
    prefetch_to_l2(call.kv_lens.data + s * stride_unit(call.kv_lens.format));
  if (call.pages.rank == 2 && threadIdx.x * 128 < call.pages.width() * 4)
    prefetch_to_l2(call.pages.row(0, 0, s) + threadIdx.x * 128);
}

/// Whether a sequence that was read from stale tables can be run without leaving the call's tensors.
TKERN_DEVICE_FN bool is_harmless(const DecodePlan& plan, const Sequence& sequence) {
  const auto within = [](int64_t value, int64_t most) {
    return static_cast<uint64_t>(value) <= static_cast<uint64_t>(most);
  };
  const int64_t tokens = plan.call.q.extents[2];
  return within(sequence.keys, plan.guessed_keys) && within(sequence.first_token, tokens) &&
         within(sequence.queries, tokens - sequence.first_token);
}

TKERN_DEVICE_FN bool has_changed(const DecodePlan& plan, const Task& task) {
  const Sequence now = sequence_at(plan.call, task.s);
  const Sequence& then = task.sequence;
  return now.first_token != then.first_token || now.queries != then.queries || now.keys != then.keys;
}

/// Calls `body(task, guessed)` in all threads for each task of this block. The first is found while the
/// kernel before may still run, so `body` must call await_inputs.
///
/// With `Guesses`, that holds even if finding it reads tables, and the task is then `guessed`. A body that
/// finds them changed stores nothing and returns false, and is called again.
template <int Rows, bool Guesses = false, class Body>
TKERN_DEVICE_FN void for_each_task(const DecodePlan& plan, const Body& body) {
  __shared__ Task task;
  const bool queued = plan.queue.starts != nullptr;
  uint32_t s = blockIdx.x;
  const int kv_head = plan.by_kv_heads.split(s);
  int index = plan.by_task_lanes.split(s);
  bool guessed = Guesses && plan.guessed_keys > 0 && blockIdx.x < kEarlyBlocks;
  if (plan.reads_tables && !queued) prefetch_tables(plan.call, s);
  for (bool first = true;; first = guessed = false) {
    if (plan.reads_tables && !guessed) await_inputs(plan);
    if (uniform_warp_index() == 0) {
      describe_task<Rows>(
          plan, queued ? draw_task(plan, first) : TaskName{static_cast<int>(s), kv_head, index}, task);
    }
    __syncthreads();
    const int count = task.count;
    if (queued) index = 0;
    const bool runs = index < count && (!guessed || __all_sync(kWholeWarp, is_harmless(plan, task.sequence)));
    if (!runs) await_inputs(plan);
    const bool done = runs ? body(task, guessed) : !guessed;
    if (queued && runs) {
      if (task.splits > 1) merge_if_last(plan, task.s, task.kv_head, task.splits, count);
    } else if (done) {
      index += plan.task_lanes;
      if (index >= count) return keep_stream_order();
    }
    __syncthreads();
  }
}

}  // namespace tkern::detail::gpu
