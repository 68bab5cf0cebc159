// The attention algorithm, over either kernel: tiles into splits, splits into rows, and a plan's two phases.

// clang-format off
#include "tkern/cpu/attention/narrow_integer-inl.h"
#include "tkern/cpu/attention/context-inl.h"
#include "tkern/cpu/attention/bias-inl.h"
#include "tkern/cpu/attention/mass-inl.h"
#include "tkern/cpu/attention/state-inl.h"
#include "tkern/cpu/attention/narrow-inl.h"
#include "tkern/cpu/attention/wide-inl.h"
#include "tkern/cpu/attention/invariant-inl.h"
#if TKERN_AMX && HWY_TARGET <= HWY_AVX3
#include "tkern/cpu/attention/amx-inl.h"
#endif
// clang-format on

/// Online softmax of some rows over the splits of a task, one split after another.
template <class Kernel>
class Pass {
 public:
  /// Takes `count` rows of each of `heads` heads. `careful` is for a single row, and keeps it from touching
  /// the V of keys that it does not see.
  Pass(const KernelContext& context, const QueryRow* rows, int64_t heads, int64_t count, bool careful)
      : kernel_(context),
        context_(context),
        rows_(rows),
        holes_(context.task, rows, static_cast<int>(heads * count)),
        heads_(static_cast<int>(heads)),
        careful_(careful) {
    int first = 0;
    for (int64_t end = count; end <= heads * count; end += count) {
      for (; first < end; first += groups_[group_count_++].count) {
        groups_[group_count_] = group_of(rows, first, Kernel::group_rows(end - first));
        seen_ = hull(seen_, groups_[group_count_].any);
      }
    }
    head_groups_ = group_count_ / heads_;
    by_rounds_ = heads > 1 && heads_adjoin(context.task.call) && !holes_.may_skip();
    fill(bias_, int64_t{Kernel::kGroupRows} * kTileKeys, 0.0F);
  }

  [[nodiscard]] KeyRange seen() const { return seen_; }

  /// Readies the queries and the first tile of `splits`.
  void start(KeyRange splits) {
    const int64_t unit = context_.task.plan.split_unit;
    const int64_t begin =
        max_of(split_start(splits.begin, unit), seen_.begin - seen_.begin % context_.task.plan.tile_keys);
    const int64_t end = min_of(split_start(splits.end, unit), seen_.end);
    const int64_t first_head = rows_[0].index / context_.task.plan.rows;
    for (int h = 0; h < heads_; ++h) cursors_[h] = {first_head + h, min_of(begin, end), end};
    fetch(cursors_[0]);
    load_queries();
  }

  void load_queries() {
    for (int g = 0; g < group_count_; ++g) kernel_.load_queries(rows_, groups_[g]);
  }

  /// Whether a tile is left in `split`.
  [[nodiscard]] bool reaches(int64_t split) const {
    return next_->count > 0 && next_->first < split_start(split + 1, context_.task.plan.split_unit);
  }

  void run_split(int64_t split, ReadCounts* counts) {
    const Task& task = context_.task;
    for (int g = 0; g < group_count_; ++g) reset(groups_[g], split);
    while (reaches(split)) {
      KeyTile& tile = *next_;
      next_ = &tiles_[next_ == &tiles_[0] ? 1 : 0];
      const int head = next_head_;
      next_head_ = head + 1 == heads_ ? 0 : head + 1;
      fetch(cursors_[next_head_]);
      if (by_rounds_ && head == 0) prefetch_round(tile);
      if (absorb(tile, groups_ + head * head_groups_) && counts != nullptr) count_tile(task, tile, *counts);
      if (by_rounds_ && next_head_ == 0) prefetcher_.finish();
    }
  }

  /// Calls `take(row, summary, values)` with each row's result for the split just run.
  template <class Take>
  void for_each_result(const Take& take) {
    const Workspace& memory = context_.memory;
    for (int g = 0; g < group_count_; ++g) {
      const FloatRows outputs = kernel_.outputs(groups_[g]);
      for (int i = 0; i < groups_[g].count; ++i) {
        const int r = groups_[g].first + i;
        take(r, RowSummary{memory.maxima[r], kernel_.sum(r), memory.leading_masses[r]},
             outputs.data + i * outputs.stride);
      }
    }
  }

 private:
  void fetch(KeyCursor& cursor) {
    if (context_.task.selection != nullptr) return next_selected_tile(context_.task, cursor, *next_);
    holes_.skip(cursor);
    next_tile(context_.task, cursor, *next_);
  }

  /// `next`, or if that is empty the first tile of the next task, or else `present`.
  const KeyTile& or_next_task(const KeyTile* next, const KeyTile* present) {
    const KeyTile& found = next->count > 0 ? *next : look_ahead(context_.feed);
    return found.count > 0 ? found : *present;
  }

  /// Starts on the tiles that all heads take next, whose rows lie together.
  void prefetch_round(const KeyTile& present) {
    KeyCursor cursor = cursors_[0];
    (context_.task.selection != nullptr ? next_selected_tile : next_tile)(context_.task, cursor, round_);
    if (round_.count == 0) round_ = or_next_task(&round_, &present);
    prefetch_tile(context_.task.call, round_, heads_, group_count_, prefetcher_);
  }

  void reset(const RowGroup& group, int64_t split) {
    kernel_.reset(group);
    const bool mass = context_.task.call.page_mass.present();
    if (mass) own_pages_ = pages_of_split(context_.task.call, context_.task.plan, split);
    for (int r = group.first; r < group.first + group.count; ++r) {
      context_.memory.leading_masses[r] = 0.0F;
      if (mass) clear_mass(rows_[r].mass, own_pages_.begin, own_pages_.end);
    }
  }

  Coverage coverage_of(const RowGroup& group, const KeyTile& tile) {
    const Task& task = context_.task;
    if (task.selection == nullptr || !has_bias(task.call)) return cover(task.call, rows_, group, tile, bias_);
    return {find_selected_biases(task, rows_ + group.first, group.count, tile, bias_) ? tile.count : 0, true};
  }

  /// Returns whether any row saw the tile.
  bool absorb(KeyTile& tile, const RowGroup* groups) {
    const AttentionCall& call = context_.task.call;
    bool opened = false;
    for (int g = 0; g < head_groups_; ++g) {
      const RowGroup& group = groups[g];
      const Coverage coverage = coverage_of(group, tile);
      if (coverage.keys == 0) continue;
      if (careful_) hide_values(bias_, coverage, tile);
      if (!opened) {
        kernel_.open(tile);
        if (!by_rounds_) prefetch_tile(call, or_next_task(next_, &tile), 1, head_groups_ - g, prefetcher_);
        opened = true;
      }

      kernel_.score(group, tile, coverage.keys, prefetcher_);
      kernel_.adjust(group, coverage, bias_);
      kernel_.weigh(group, coverage.keys);
      kernel_.mix(group, tile, coverage.keys, prefetcher_);
      if (call.page_mass.present()) {
        add_mass(call.mass_page_size, own_pages_.begin, rows_ + group.first, group.count, tile.first,
                 coverage.keys, kernel_.weights(), kernel_.rescales(),
                 context_.memory.leading_masses + group.first);
      }
    }
    if (opened && !by_rounds_) prefetcher_.finish();
    return opened;
  }

  HWY_ALIGN float bias_[size_t{Kernel::kGroupRows} * kTileKeys];
  Kernel kernel_;
  const KernelContext& context_;
  const QueryRow* rows_;
  HoleSkipper holes_;
  RowGroup groups_[kMaxTaskRows / 8];  ///< Head by head.
  int heads_;
  int group_count_ = 0, head_groups_ = 0;
  bool careful_;
  KeyRange seen_{INT64_MAX, 0};
  KeyRange own_pages_{0, 0};
  KeyCursor cursors_[kMaxTaskHeads];
  int next_head_ = 0;
  KeyTile tiles_[2];
  KeyTile* next_ = &tiles_[0];
  Prefetcher prefetcher_{};
  bool by_rounds_;  ///< Prefetching takes a tile of all heads at once, not of one.
  KeyTile round_;
};

inline bool has_nan(const float* values, int64_t dim) {
  Mask found = first_lanes(0);
  for (int64_t i = 0; i < dim; i += kLanes) found = hn::Or(found, hn::IsNaN(load(values + i)));
  return !hn::AllFalse(Floats(), found);
}

HWY_INLINE float* partial_at(const Plan& plan, const SequencePlan& sequence, const QueryRow& row,
                             int64_t split) {
  const int64_t index = row.index * sequence.splits + split - sequence.first_split;
  return plan.memory.partials + (sequence.first_partial + index) * partial_floats(plan.call.value_dim());
}

template <class Kernel>
HWY_NOINLINE void run_task(const Plan& plan, const KernelContext& context) {
  const Task& task = context.task;
  const AttentionCall& call = task.call;
  const Workspace& memory = context.memory;
  const int64_t dim = call.value_dim();
  for (int64_t h = 0; h < task.heads; ++h) {
    describe_rows(call, task.plan, task.first_head + h, task.first_row, task.rows,
                  memory.rows + h * task.rows);
  }
  const auto rows = static_cast<int>(task.heads * task.rows);
  if (task.selection != nullptr) {
    apply_selection(*task.selection, memory.rows, rows);
  } else if (call.mask.present()) {
    apply_mask_bounds(task, memory.rows, rows);
  }
  Pass<Kernel> pass(context, memory.rows, task.heads, task.rows, false);

  const bool stores_partials = task.plan.task_splits > 0;
  KeyRange splits{task.first_split, task.end_split};
  if (!stores_partials) {  // at least one split, so that rows that see nothing are finished too
    const KeyRange seen = pass.seen().begin < pass.seen().end ? pass.seen() : KeyRange{0, 1};
    splits = {split_of(seen.begin, task.plan.split_unit), split_of(seen.end - 1, task.plan.split_unit) + 1};
  }
  ReadCounts counts;
  pass.start(splits);
  for (int64_t split = splits.begin; split < splits.end; ++split) {
    if (!pass.reaches(split) && may_skip(call, stores_partials ? splits_of(task.plan) : splits, split)) {
      for (int r = 0; stores_partials && r < rows; ++r) {
        write_as(partial_at(plan, task.plan, memory.rows[r], split) + padded_dim(dim), RowSummary{});
      }
      continue;
    }
    const auto keep = [&](int r, const RowSummary& summary, const float* values) {
      if (stores_partials) {
        float* partial = partial_at(plan, task.plan, memory.rows[r], split);
        memcpy(partial, values, static_cast<size_t>(round_up(dim, kLanes)) * sizeof(float));
        return write_as(partial + padded_dim(dim), summary);
      }
      absorb_split(call, task.plan, memory.rows[r], splits, split, summary, values, memory.totals[r],
                   memory.total_outputs + r * padded_dim(dim));
    };
    // NaN values under a sound sum may have come from a hidden key's V. Such rows are redone one by one.
    int suspects[kMaxTaskRows];
    int suspect_count = 0;
    pass.run_split(split, call.trace != nullptr ? &counts : nullptr);
    pass.for_each_result([&](int r, const RowSummary& summary, const float* values) {
      if (summary.sum >= 0.0F && has_nan(values, dim)) {
        suspects[suspect_count++] = r;
      } else {
        keep(r, summary, values);
      }
    });
    for (int i = 0; i < suspect_count; ++i) {
      Pass<Kernel> careful(context, memory.rows + suspects[i], 1, 1, true);
      careful.start({split, split + 1});
      careful.run_split(split, nullptr);
      careful.for_each_result(
          [&](int, const RowSummary& summary, const float* values) { keep(suspects[i], summary, values); });
    }
    if (suspect_count > 0 && split + 1 < splits.end) pass.load_queries();
  }
  if (call.trace != nullptr) report(task, counts, *call.trace);
}

inline void run_tasks(const Plan& plan, const Codecs& codecs, int thread, int threads) {
  Arena arena(plan.memory.workspaces + static_cast<size_t>(thread) * plan.memory.workspace_bytes);
  const Workspace memory = take_workspace(arena, plan.shape);
  TaskQueue& queue = *plan.memory.queue;
  Selection selection = memory.selection;
  TaskFeed feed{plan, selection};
  for (int64_t i = take_task(feed); i < plan.tasks; i = take_task(feed)) {
    Task task = task_at(plan, i);
    if (plan.call.key_indices.present()) select_keys(task, selection), task.selection = &selection;
    const KernelContext context{task, memory, codecs, feed};
    if (!task.plan.wide) {
      run_task<NarrowKernel>(plan, context);
    } else if (plan.call.chunk_invariant) {
      run_task<InvariantKernel>(plan, context);
#if TKERN_AMX && HWY_TARGET <= HWY_AVX3
    } else if (codecs.dots.panel.on_amx) {
      const AmxScope tiles;
      run_task<AmxKernel>(plan, context);
#endif
    } else {
      run_task<WideKernel>(plan, context);
    }
  }
  if (__atomic_add_fetch(&queue.threads_done, 1, __ATOMIC_ACQ_REL) == threads) queue = {};
}

inline void run_merges(const Plan& plan, int thread, int threads) {
  const AttentionCall& call = plan.call;
  HWY_ALIGN double totals[kMaxHeadDim];
  for (int64_t i = plan.merges * thread / threads; i < plan.merges * (thread + 1) / threads; ++i) {
    const SequencePlan& sequence = *last_at_most(plan.memory.sequences, plan.sequences, i,
                                                 [](const SequencePlan& s) { return s.first_merge; });
    const int64_t kv_head = (i - sequence.first_merge) / sequence.rows;
    const int64_t r = (i - sequence.first_merge) % sequence.rows;
    QueryRow row{};
    describe_rows(call, sequence, kv_head, r, 1, &row);
    const KeyRange splits = splits_of(sequence);
    RowTotal total{};
    for (int64_t split = splits.begin; split < splits.end; ++split) {
      const float* partial = partial_at(plan, sequence, row, split);
      const auto summary = read_as<RowSummary>(partial + padded_dim(call.value_dim()));
      if (summary.sum == 0.0F && may_skip(call, splits, split)) continue;
      absorb_split(call, sequence, row, splits, split, summary, partial, total, totals);
    }
  }
}

template <FormatSet Keys, FormatSet Values>
void run_kernel(Target, Formats<Keys, Values>, const AttentionStep& step, const Executor& /*executor*/) {
  const Plan& plan = *step.plan;
  const int threads = step.phase == Phase::tasks ? min_of(step.threads, plan.shape.threads) : step.threads;
  if (plan.tasks == 0 || step.thread < 0 || step.thread >= threads) return;
  if (step.phase == Phase::merges) return run_merges(plan, step.thread, threads);
  run_tasks(plan,
            {score_tile<Keys>, score_integer_tile<Keys>, mix_tile<Values>, decode_rows<Keys>,
             decode_rows<Values>, dot_products_for<HWY_TARGET, Keys, Values>(plan.call)},
            step.thread, threads);
}
