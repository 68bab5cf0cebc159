// The main loop: a warpgroup that computes 64 rows of each task.
//
// A step starts this tile's q . K and the last tile's weights . V, and runs the softmax while the second is
// in flight. The steps run on from one task into the next, so the tensor cores do not drain between tasks.
#pragma once

#include <cstdint>

#include "tkern/cuda/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/prefill/hopper/wgmma.cuh"
#include "tkern/cuda/prefill/softmax.cuh"
#include "tkern/cuda/prefill/store.cuh"

namespace tkern::detail::gpu::prefill {

template <Format F, class Tiles>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const Problem& problem, HopperShared<Tiles>& shared, int index)
      : problem_(problem), shared_(shared), index_(index), turns_(index) {}

  __device__ __forceinline__ void run() {
    clear(scores_);
    clear(output_);
    if (!take_task()) return turns_.finish();
    start_scoring();
    turns_.pass();
    finish_scoring<0>();
    weigh();
    round_to_operands<F>(scores_, weights_);

    while (true) {
      while (key_ < end_key_) {
        step().apply(output_);
        round_to_operands<F>(scores_, weights_);
      }
      const Softmax finished = softmax_;
      const Cursor<kTaskStages> finished_task = task_;
      task_.advance();
      if (!take_task()) {
        start_mixing();
        finish_mixing();
        store(finished_task, finished);
        return turns_.finish();
      }
      step();
      round_to_operands<F>(scores_, weights_);
      store(finished_task, finished);
      clear(output_);
    }
  }

 private:
  static constexpr int kDim = Tiles::kDim;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kRows = Tiles::kRows;

  /// Adds the last tile's values to the output, and leaves this tile's weights in `scores_`.
  __device__ __forceinline__ Correction step() {
    start_scoring();
    start_mixing();
    turns_.pass();
    finish_scoring<1>();
    const Correction correction = weigh();
    // This wait is long over, but its branch stops ptxas from putting the exponentials after the next.
    shared_.tile_rings[kValueTeam].await_full(values_);
    finish_mixing();
    return correction;
  }

  __device__ __forceinline__ bool take_task() {
    shared_.task_ring.await_full(task_);
    const Task& task = shared_.tasks[task_.stage];
    if (uniform(task.rows) == 0) return false;
    key_ = uniform(task.tiles.begin);
    end_key_ = uniform(task.tiles.end);
    softmax_ = {};
    shared_.query_ring.await_full(query_);
    seen_[0] = shared_.seen[query_.stage][first_row() + slab_row(0)];
    seen_[1] = shared_.seen[query_.stage][first_row() + slab_row(1)];
    if constexpr (Tiles::kQueriesInRegisters) {
      const uint32_t own = shared_address(shared_.queries[query_.stage]) +
                           chunk_offset<kRows>(first_row() + lane_index() % 16, lane_index() / 16);
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step)
        load_matrices(queries_[step], step_along_row<kRows>(own, step));
      release_queries();
    }
    return true;
  }

  __device__ __forceinline__ void start_scoring() {
    const Descriptor queries(shared_address(shared_.queries[query_.stage]) + index_ * 64 * kPanelRowBytes, 0);
    const Descriptor keys(shared_address(shared_.tiles[kKeyTeam][keys_.stage]), 0);
    const auto offset = [](int step, int rows) { return step / 4 * rows * kPanelRowBytes + step % 4 * 32; };
    const auto left = [&](int step) -> decltype(auto) {
      if constexpr (Tiles::kQueriesInRegisters) {
        return (queries_[step]);
      } else {
        return queries.at(offset(step, kRows));
      }
    };
    shared_.tile_rings[kKeyTeam].await_full(keys_);
    pin(scores_), pin(weights_), pin(output_);
    turns_.await();
    begin_products();
    multiply<F, kKeys, 0>(scores_, left(0), keys.at(0));
#pragma unroll
    for (int step = 1; step < kDim / 16; ++step) {
      multiply<F, kKeys, 1>(scores_, left(step), keys.at(offset(step, kKeys)));
    }
    commit_products();
  }

  template <int LaterProducts>
  __device__ __forceinline__ void finish_scoring() {
    await_products<LaterProducts>();
    pin(scores_);
    shared_.tile_rings[kKeyTeam].release(keys_);
    keys_.advance();
    if (!Tiles::kQueriesInRegisters && key_ + kKeys >= end_key_) release_queries();
  }

  __device__ __forceinline__ Correction weigh() {
    if (__builtin_expect(problem_.rule.rewrites, 0)) scale_and_cap(problem_.rule, scores_);
    hide_unseen(seen_, key_, scores_);
    key_ += kKeys;
    const Correction correction = softmax_.absorb(problem_.rule.log2_unit, scores_);
    pin(scores_);
    return correction;
  }

  __device__ __forceinline__ void start_mixing() {
    constexpr int kColumns = min_of(kDim, 128);
    constexpr int kPanelBytes = kKeys * kPanelRowBytes;
    const Descriptor values(shared_address(shared_.tiles[kValueTeam][values_.stage]), kPanelBytes);
    shared_.tile_rings[kValueTeam].await_full(values_);
    begin_products();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int column = 0; column < kDim; column += kColumns) {
        multiply<F, kColumns, 1, 1>(
            output_ + column / 8, weights_[step],
            values.at(column / kPanelChannels * kPanelBytes + step * 16 * kPanelRowBytes));
      }
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_mixing() {
    await_products<0>();
    pin(output_), pin(scores_);
    shared_.tile_rings[kValueTeam].release(values_);
    values_.advance();
  }

  __device__ __forceinline__ void store(const Cursor<kTaskStages>& task, const Softmax& softmax) {
    store_slab<F>(problem_, shared_.tasks[task.stage], first_row(), softmax, output_);
    shared_.task_ring.release(task);
  }

  __device__ __forceinline__ void release_queries() {
    shared_.query_ring.release(query_);
    query_.advance();
  }

  /// Of this warp's slab.
  TKERN_DEVICE_FN int first_row() { return (warp_index() - kWarpgroupWarps) * kSlabRows; }

  const Problem& problem_;
  HopperShared<Tiles>& shared_;
  int index_;
  Turns<Tiles::kConsumers> turns_;
  Cursor<kTaskStages> task_;
  Cursor<Tiles::kQueryStages> query_;
  Cursor<Tiles::kStages> keys_, values_;
  int key_ = 0;  ///< The first of the tile to be scored next.
  int end_key_ = 0;
  KeySpan seen_[2] = {};
  Softmax softmax_;
  uint32_t queries_[kDim / 16][4] = {};
  float scores_[kKeys / 8][4];
  uint32_t weights_[kKeys / 16][4] = {};
  float output_[kDim / 8][4];
};

}  // namespace tkern::detail::gpu::prefill
