// Where a task's rows go.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/tasks.cuh"

namespace tkern::detail::gpu {

/// Called by the warp that holds a task's row: its place in the output, or among the partial results.
TKERN_DEVICE_FN RowTarget target_of(const DecodePlan& plan, const Task& task, int r, Tally tally) {
  const Row& row = task.rows[r];
  if (task.sequence.list.count < 0) tally.sum = __builtin_nanf("");
  if (task.splits == 1) return finish_row(plan.call, task.sequence.batch, row.token, row.head, tally);
  const int query = row.token - static_cast<int>(task.sequence.first_token);
  const int64_t part =
      first_part(plan.parts, plan.call, split_sequence(task.sequence, task.s, task.splits), query, row.head) +
      task.split;
  if (lane_index() == 0) plan.parts.tallies[part] = tally;
  return {reinterpret_cast<Byte*>(plan.parts.values + part * plan.parts.pitch), Format::f32,
          tally.sum == 0.0F ? 0.0F : 1.0F};
}

}  // namespace tkern::detail::gpu
