// What attention adds to the caller's Trace.
#pragma once

#include <cstdint>

#include "tkern/core/trace.h"
#include "tkern/cpu/attention/selection.h"
#include "tkern/spec/page_formats.h"

namespace tkern::detail::cpu {

/// What a task has read, until it is added to the caller's Trace.
struct ReadCounts {
  int64_t payload_bytes = 0;
  int64_t metadata_bytes = 0;
  int64_t pages = 0;
  int64_t pages_ends[kMaxTaskHeads] = {};  ///< For each head, where the counted pages end.
};

TKERN_FN void count_rows(Format format, int64_t dim, int64_t rows, ReadCounts& counts) {
  const int64_t metadata = metadata_bytes(format, dim);
  counts.metadata_bytes += rows * metadata;
  counts.payload_bytes += rows * (row_bytes(format, dim) - metadata);
}

TKERN_FN void count_tile(const Task& task, const KeyTile& tile, ReadCounts& counts) {
  count_rows(tile.k_format, task.call.head_dim(), tile.count, counts);
  count_rows(tile.v_format, task.call.value_dim(), tile.count, counts);
  if (task.selection != nullptr) {
    counts.pages += count_selected_pages(task, tile);
    return;
  }
  int64_t& counted = counts.pages_ends[tile.kv_head - task.first_head];
  // A page that spans two tasks belongs to the earlier one.
  if (counted == 0 && task.first_split > task.plan.first_split) {
    counted = page_of(task, split_start(task.first_split, task.plan.split_unit) - 1) + 1;
  }
  const int64_t end = page_of(task, tile.first + tile.count - 1) + 1;
  counts.pages += end - max_of(page_of(task, tile.first), counted);
  counted = end;
}

/// The first task of a block of rows counts all pages as skipped, and each takes back those it visited.
TKERN_FN void report(const Task& task, const ReadCounts& counts, Trace& trace) {
  const int64_t keys = task.plan.sequence.keys;
  const bool first = task.first_split == task.plan.first_split;
  trace_add(trace.payload_bytes, counts.payload_bytes);
  trace_add(trace.metadata_bytes, counts.metadata_bytes);
  trace_add(trace.pages_visited, counts.pages);
  trace_add(trace.pages_skipped,
            (first && keys > 0 ? task.heads * (page_of(task, keys - 1) + 1) : 0) - counts.pages);
}

}  // namespace tkern::detail::cpu
