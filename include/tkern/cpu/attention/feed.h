// How threads take tasks.
#pragma once

#include <cstdint>

#include "tkern/cpu/attention/selection.h"

namespace tkern::detail::cpu {

/// One thread's end of the task queue. It takes each task a little early, so that the task's first tile can
/// be fetched during the last tile of the one before.
struct TaskFeed {
  const Plan& plan;
  const Selection& selection;  ///< Of the task that runs.
  int64_t upcoming = -1;       ///< The task taken early, if any.
  KeyTile first_tile = {};     ///< Where that task probably starts; empty if there is none.
};

TKERN_FN int64_t claim_task(const Plan& plan) {
  return __atomic_fetch_add(&plan.memory.queue->next, 1, __ATOMIC_RELAXED);
}

TKERN_FN const KeyTile& look_ahead(TaskFeed& feed) {
  if (feed.upcoming >= 0) return feed.first_tile;
  feed.upcoming = claim_task(feed.plan);
  feed.first_tile.count = 0;
  if (feed.upcoming < feed.plan.tasks) {
    Task task = task_at(feed.plan, feed.upcoming);
    const int64_t key = max_of(split_start(task.first_split, task.plan.split_unit), task.plan.seen.begin);
    KeyCursor cursor{task.first_head, key - key % task.plan.tile_keys, task.plan.seen.end};
    if (!task.call.key_indices.present()) {
      next_tile(task, cursor, feed.first_tile);
    } else if (serves(feed.selection, task)) {
      task.selection = &feed.selection;
      next_selected_tile(task, cursor, feed.first_tile);
    }
  }
  return feed.first_tile;
}

/// The number of the next task; plan.tasks or more when none is left.
TKERN_FN int64_t take_task(TaskFeed& feed) {
  const int64_t task = feed.upcoming >= 0 ? feed.upcoming : claim_task(feed.plan);
  feed.upcoming = -1;
  return task;
}

}  // namespace tkern::detail::cpu
