// Finding what a mask hides without visiting it tile by tile, so that the cost follows what it keeps.
#pragma once

#include <cstdint>

#include "tkern/cpu/attention/tiles.h"
#include "tkern/spec/mask.h"

namespace tkern::detail::cpu {

/// Cuts each row's keys down to the task's, from the first that its mask keeps to the last.
TKERN_FN void apply_mask_bounds(const Task& task, QueryRow* rows, int count) {
  const Tensor& mask = task.call.mask;
  const int64_t unit = task.plan.split_unit;
  KeyRange keys{INT64_MAX, 0};
  for (int r = 0; r < count; ++r) keys = hull(keys, rows[r].keys);
  keys = common_keys(common_keys(keys, task.plan.seen),
                     {split_start(task.first_split, unit), split_start(task.end_split, unit)});

  // Rows share a row of the mask with the head before, or with the same head of the token before.
  const auto group = static_cast<int>(min_of(task.call.group(), count));
  KeyRange kept[kMaxTaskRows];
  for (int r = 0; r < count; ++r) {
    QueryRow& row = rows[r];
    if (r >= group && rows[r - group].mask == row.mask) row.mask_twin = group;
    if (r >= 1 && rows[r - 1].mask == row.mask) row.mask_twin = 1;
    if (row.mask_twin != 0) {
      kept[r] = kept[r - row.mask_twin];
      row.plain_end = rows[r - row.mask_twin].plain_end;
    } else {
      const int64_t begin = first_kept(mask, row.mask, keys.begin, keys.end);
      kept[r] = {begin, end_of_kept(mask, row.mask, begin, keys.end)};
      row.plain_end = end_of_plain(mask, row.mask, begin, kept[r].end);
    }
    row.keys = common_keys(row.keys, kept[r]);
  }
}

/// Moves cursors over the tiles that none of some rows sees. The keys that it is asked about must not
/// decrease.
class HoleSkipper {
 public:
  TKERN_HOST_MEMBER HoleSkipper(const Task& task, const QueryRow* rows, int count)
      : task_(task),
        rows_(rows),
        count_(task.call.mask.present() || task.call.positions.present() ? count : 0) {
    for (int r = 0; r < count_; ++r) next_kept_[r] = -1;
  }

  /// Whether a row's mask hides keys between two that it keeps.
  [[nodiscard]] TKERN_HOST_MEMBER bool may_skip() const {
    for (int r = 0; r < count_; ++r) {
      if (rows_[r].plain_end < rows_[r].keys.end) return true;
    }
    return false;
  }

  TKERN_HOST_MEMBER void skip(KeyCursor& cursor) {
    if (count_ == 0 || cursor.key >= cursor.end) return;
    const int64_t tile_end = round_up(cursor.key + 1, task_.plan.tile_keys);
    int64_t next = INT64_MAX;
    for (int r = 0; r < count_ && next >= tile_end; ++r) next = min_of(next, next_seen(r, cursor));
    if (next >= tile_end)
      cursor = {cursor.kv_head, min_of(next - next % task_.plan.tile_keys, cursor.end), cursor.end};
  }

 private:
  /// Row `r` sees no key from the cursor's up to this one.
  TKERN_HOST_MEMBER int64_t next_seen(int r, const KeyCursor& cursor) {
    const QueryRow& row = rows_[r];
    if (cursor.key >= row.keys.end) return INT64_MAX;
    if (cursor.key < row.plain_end || row.mask == nullptr) return max_of(cursor.key, row.keys.begin);
    if (r >= row.mask_twin) next_kept_[r] = max_of(next_kept_[r], next_kept_[r - row.mask_twin]);
    if (next_kept_[r] < cursor.key)
      next_kept_[r] = first_kept(task_.call.mask, row.mask, cursor.key, cursor.end);
    return next_kept_[r] < row.keys.end ? max_of(next_kept_[r], row.keys.begin) : INT64_MAX;
  }

  const Task& task_;
  const QueryRow* rows_;
  int count_;  ///< 0 where the rows' keys can have no hole.
  int64_t next_kept_[kMaxTaskRows];
};

}  // namespace tkern::detail::cpu
