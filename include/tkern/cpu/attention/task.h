// One task of a plan, and its query rows.
#pragma once

#include <cstdint>

#include "tkern/cpu/attention/plan.h"

namespace tkern::detail::cpu {

struct Task {
  const AttentionCall& call;
  const SequencePlan& plan;
  int64_t first_head, heads;  ///< KV heads.
  int64_t first_row, rows;    ///< Of each head.
  int64_t first_split, end_split;
  const Selection* selection = nullptr;  ///< With key_indices, once it runs.
};

/// Within a head the last rows come first: under a causal mask they take longest.
TKERN_FN Task task_at(const Plan& plan, int64_t index) {
  const SequencePlan& sequence = *last_at_most(plan.memory.sequences, plan.sequences, index,
                                               [](const SequencePlan& s) { return s.first_task; });
  const int64_t pieces = tasks_for_each_block(sequence);
  const int64_t block = (index - sequence.first_task) / pieces;
  const int64_t piece = (index - sequence.first_task) % pieces;
  const int64_t first_row = (sequence.row_blocks - 1 - block % sequence.row_blocks) * sequence.task_rows;
  const int64_t first_head = block / sequence.row_blocks * sequence.task_heads;
  return {plan.call,
          sequence,
          first_head,
          min_of(sequence.task_heads, plan.call.kv_heads() - first_head),
          first_row,
          min_of(sequence.task_rows, sequence.rows - first_row),
          sequence.first_split + piece * sequence.splits / pieces,
          sequence.first_split + (piece + 1) * sequence.splits / pieces};
}

/// Describes `count` rows of one KV head from `first` on.
TKERN_FN void describe_rows(const AttentionCall& call, const SequencePlan& plan, int64_t kv_head,
                            int64_t first, int64_t count, QueryRow* rows) {
  const int64_t group = call.group();
  int64_t query = first / group;
  int64_t member = first % group;
  QueryRow row{};
  for (int64_t r = 0; r < count; ++r) {
    if (r == 0 || member == 0) {
      row.position = query_position(call, plan.sequence, query);
      row.keys = keys_seen(call, plan, row.position);
      row.plain_end = row.keys.end;
      row.batch = plan.sequence.batch;
      row.token = plan.sequence.first_token + query;
      row.tree = tree_row(call, plan.sequence, row.token);
    }
    row.head = kv_head * group + member;
    row.index = kv_head * plan.rows + first + r;
    if (call.mask.present()) row.mask = call.mask.row(row.batch, row.head, row.token);
    if (call.alibi_slopes.present()) row.slope = float_at(call.alibi_slopes, row.head);
    if (call.page_mass.present()) {
      row.mass = static_cast<float*>(static_cast<void*>(call.page_mass.row(row.batch, row.head, row.token)));
    }
    rows[r] = row;
    if (++member == group) member = 0, ++query;
  }
}

}  // namespace tkern::detail::cpu
