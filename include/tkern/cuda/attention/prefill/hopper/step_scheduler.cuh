// The tasks of a plain step (see PrefillPlan::is_step), sequence by sequence.
//
// Such tasks are short, and each instruction before the first load comes from memory. So this finds the same
// tasks as Scheduler, in a quarter of the instructions and without its order.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/scheduler.cuh"

namespace tkern::detail::gpu::prefill {

/// For a whole block: asks L2 for the start of each table, where the first tasks will look.
TKERN_DEVICE_FN void prefetch_step_tables(const AttentionCall& call) {
  const int warp = warp_index();
  const Tensor& table = warp == 0 ? call.kv_lens : warp == 1 ? call.query_starts : call.pages;
  const int64_t row = warp < 2 ? 0 : blockIdx.x,
                offset = 128 * (warp < 2 ? lane_index() : threadIdx.x - 2 * kWarpSize);
  if (row < table.extents[2] && offset < 4 * table.width()) prefetch_to_l2(table.row(0, 0, row) + offset);
}

/// One warp calls it, with all its lanes.
template <class Tiles>
class StepScheduler {
 public:
  __device__ __forceinline__ StepScheduler(const Problem& problem, SequenceWindow& window)
      : problem_(problem), window_(window) {}

  /// Writes the block's next task. The first call stands for await_inputs.
  __device__ __forceinline__ void next(TaskRecord<Tiles::kRows>& task) {
    const AttentionCall& call = problem_.call;
    const auto sequences = static_cast<int>(call.sequences);
    await_earlier_kernels();
    const int number = draw_number(problem_, rounds_++), rank = problem_.kv_heads.quotient(number);
#pragma unroll 1
    for (; first_sequence_ < sequences; first_sequence_ += kWarpSize) {
      const int s = min(first_sequence_ + lane_index(), sequences - 1);
      const SequenceShape own = shape_of(call, s, sequence_at(call, s));
      const int splits = splits_of(problem_, own.queries, own.keys);
      const bool has_tasks = s == first_sequence_ + lane_index() && own.queries > problem_.decode_queries;
      const int tiles = has_tasks ? row_tiles(own.queries) * splits : 0;
      const int end = first_rank_ + warp_running_total(tiles);
      const int owner = __popc(__ballot_sync(kWholeWarp, end <= rank));
      const auto from = [](int value, int lane) { return __shfl_sync(kWholeWarp, value, lane); };
      if (owner < kWarpSize) {
        if (lane_index() == owner) window_[0] = own;
        __syncwarp();
        return describe(first_sequence_ + owner, number - rank * problem_.kv_heads.value,
                        from(end, owner) - 1 - rank, from(splits, owner), task);
      }
      first_rank_ = from(end, kWarpSize - 1);
    }
    if (lane_index() == 0) task.rows = 0;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int row_tiles(int queries) const {
    return problem_.task_rows.quotient(queries * problem_.group.value + problem_.task_rows.value - 1);
  }

  /// `tile` is one of the sequence's row tiles times its splits.
  __device__ __forceinline__ void describe(int s, int kv_head, int tile, int splits,
                                           TaskRecord<Tiles::kRows>& task) const {
    const SequenceShape shape = window_[0];
    const int split = quotient(tile, row_tiles(shape.queries));
    const int first_row = (tile - split * row_tiles(shape.queries)) * problem_.task_rows.value;
    const int rows = min(shape.queries * problem_.group.value - first_row, problem_.task_rows.value);
    const int first_query = problem_.group.quotient(first_row);
    const KeySpan share = share_of<Tiles::kKeys>({0, shape.keys}, split, splits);
    const auto seen_by_query = [&](int query) -> KeySpan {
      const int later = problem_.call.visibility.causal ? shape.queries - 1 - query : 0;
      return {share.begin, min(shape.keys - later, share.end)};
    };
#pragma unroll
    for (int i = 0; i < Tiles::kRows; i += kWarpSize)
      task.spans[i + lane_index()] = seen_by_query(first_query + i + lane_index());
    const int end = max(seen_by_query(problem_.group.quotient(first_row + rows - 1)).end, share.begin + 1);
    if (lane_index() == 0) {
      static_cast<Task&>(task) = {sequence_of(problem_.call, s, shape),
                                  s,
                                  kv_head,
                                  split,
                                  splits,
                                  kNotStaged,
                                  first_row,
                                  first_query,
                                  rows,
                                  {share.begin, end},
                                  {0, shape.keys}};
    }
    __syncwarp();
  }

  const Problem& problem_;
  SequenceWindow& window_;
  uint32_t rounds_ = 0;
  int first_sequence_ = 0;  ///< Of the 32 among which the last task lay.
  int first_rank_ = 0;      ///< The tasks of one KV head before those.
};

}  // namespace tkern::detail::gpu::prefill
