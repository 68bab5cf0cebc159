// The main loop: a warpgroup that computes 64 rows of each task.
//
// A step starts this tile's q . K and the last tile's weights . V, and runs the softmax while the second is
// in flight. The steps run on from one task into the next, so the tensor cores do not drain between tasks.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/attention/prefill/hopper/wgmma.cuh"
#include "tkern/cuda/attention/prefill/softmax.cuh"
#include "tkern/cuda/attention/prefill/store.cuh"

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
    Pending pending = Pending::nothing;  // whose weights this step mixes
    bool is_first = true;                // whether this step scores a task's first tile
    Softmax finished;                    // the task before it, if so
    while (true) {
      start_scoring();
      start_mixing(pending);
      turns_.pass();
      finish_scoring();
      const Correction correction = weigh();
      finish_mixing(pending);
      round_to_operands<F>(scores_, weights_);
      if (!is_first) {
        correction.apply(output_);
      } else if (pending != Pending::nothing) {
        store(finished);
      }
      pending = is_first ? Pending::first_tile : Pending::later_tile;
      is_first = key_ >= end_key_;
      if (is_first) {
        finished = softmax_;
        if (!take_task()) break;
      }
    }
    start_mixing(pending);
    finish_mixing(pending);
    store(finished);
    turns_.finish();
  }

 private:
  static constexpr int kDim = Tiles::kDim;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kRows = Tiles::kRows;

  /// The block's first step has nothing to mix. It multiplies by K instead and drops the result, which costs
  /// less than fetching a second copy of the loop's instructions.
  enum class Pending : int { nothing, first_tile, later_tile };

  __device__ __forceinline__ bool take_task() {
    shared_.task_ring.await_full(taken_);
    const auto& task = shared_.tasks[taken_.stage];
    taken_.advance();
    if (uniform(task.rows) == 0) return false;
    key_ = uniform(task.tiles.begin);
    end_key_ = uniform(task.tiles.end);
    softmax_ = {};
    seen_[0] = task.seen_by_row(problem_, first_row() + slab_row(0));
    seen_[1] = task.seen_by_row(problem_, first_row() + slab_row(1));
    shared_.query_ring.await_full(query_);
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
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      multiply<F, kKeys>(scores_, left(step), keys.at(offset(step, kKeys)), step > 0);
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_scoring() {
    await_products<1>();
    pin(scores_);
    shared_.tile_rings[kKeyTeam].release(keys_);
    keys_.advance();
    if (!Tiles::kQueriesInRegisters && key_ + kKeys >= end_key_) release_queries();
  }

  __device__ __forceinline__ Correction weigh() {
    rewrite_scores(problem_, scores_, [] {});
    hide_unseen(seen_, key_, scores_);
    key_ += kKeys;
    return softmax_.absorb(problem_.rule.log2_unit, scores_);
  }

  __device__ __forceinline__ void start_mixing(Pending pending) {
    const bool real = pending != Pending::nothing;
    constexpr int kColumns = min_of(kDim, 128);
    constexpr int kPanelBytes = kKeys * kPanelRowBytes;
    const Descriptor values(shared_address(shared_.tiles[real ? kValueTeam : kKeyTeam][values_.stage]),
                            kPanelBytes);
    if (real) shared_.tile_rings[kValueTeam].await_full(values_);
    begin_products();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int column = 0; column < kDim; column += kColumns) {
        multiply<F, kColumns, 1>(
            output_ + column / 8, weights_[step],
            values.at(column / kPanelChannels * kPanelBytes + step * 16 * kPanelRowBytes),
            step > 0 || pending == Pending::later_tile);
      }
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_mixing(Pending pending) {
    await_products<0>();
    pin(output_), pin(scores_);
    if (pending == Pending::nothing) return;
    shared_.tile_rings[kValueTeam].release(values_);
    values_.advance();
  }

  __device__ __forceinline__ void store(const Softmax& softmax) {
    store_slab<F>(problem_, shared_.tasks[stored_.stage], first_row(), softmax, output_);
    shared_.task_ring.release(stored_);
    stored_.advance();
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
  Cursor<Tiles::kTaskStages> taken_, stored_;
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
