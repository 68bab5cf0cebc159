// The main loop: a warpgroup that computes 64 rows of each task.
//
// A step starts this tile's q . K and the last tile's weights . V, and runs the softmax while the second is
// in flight. The steps run on from one task into the next, so the tensor cores do not drain between tasks.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/attention/prefill/hopper/wgmma.cuh"
#include "tkern/cuda/attention/prefill/logits.cuh"
#include "tkern/cuda/attention/prefill/softmax.cuh"
#include "tkern/cuda/attention/prefill/store.cuh"

namespace tkern::detail::gpu::prefill {

template <Format F, class Tiles>
class Consumer {
 public:
  using Shared = HopperShared<Tiles>;

  __device__ __forceinline__ Consumer(const Problem& problem, Shared& shared, int index)
      : problem_(problem), shared_(shared), index_(index), turns_(index) {}

  __device__ __forceinline__ void run() {
    clear(scores_);
    clear(output_);
    if (!take_task()) return turns_.finish();
    Pending pending = Pending::nothing;  // whose weights this step mixes
    bool is_first = true;                // whether this step scores a task's first tile
    RowTotals finished{};                // the task before it, if so
    while (true) {
      const TileNote note = await_keys();
      const TileMask mask = rules_.template read_mask<kKeys>(problem_, key_, note.work);
      start_scoring();
      start_mixing(pending);
      turns_.pass();
      finish_scoring(note.next_key);
      rules_.apply(problem_, task(), first_row(), key_, mask, scores_);
      const Correction correction = softmax_.absorb({log2_unit(0), log2_unit(1)}, scores_);
      key_ = note.next_key;
      finish_mixing(pending);
      round_weights();
      if (!is_first) {
        correction.apply(output_);
      } else if (pending != Pending::nothing) {
        store(finished);
      }
      pending = is_first ? Pending::first_tile : Pending::later_tile;
      is_first = key_ >= end_key_;
      if (is_first) {
        finished = softmax_.totals({unit(0), unit(1)});
        taken_.advance();
        if (!take_task()) break;
      }
    }
    start_mixing(pending);
    finish_mixing(pending);
    store(finished);
    turns_.finish();
  }

 private:
  static constexpr Format kOperands = Tiles::kInBytes ? Format::fp8_e4m3 : F;
  static constexpr int kStepTerms = Tiles::kInBytes ? 32 : 16;
  static constexpr int kScoringSteps = Tiles::kKeyDim / kStepTerms;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kRows = Tiles::kRows;

  /// The block's first step has nothing to mix. It multiplies by K instead and drops the result, which costs
  /// less than fetching a second copy of the loop's instructions.
  enum class Pending : int { nothing, first_tile, later_tile };

  __device__ __forceinline__ bool take_task() {
    shared_.task_ring.await_full(taken_);
    const auto& record = task();
    if (uniform(record.rows) == 0) return false;
    key_ = uniform(record.tiles.begin);
    end_key_ = uniform(record.tiles.end);
    softmax_ = {};
    rules_ = {problem_, record, first_row()};
    shared_.query_ring.await_full(query_);
    if constexpr (Tiles::kInBytes) {
      uint32_t pairs[2 * kScoringSteps][4];
      const float unit = problem_.rule.unit * fp8_scale_at(problem_.call.k.fp8_scales, record.kv_head);
      take_queries(pairs);
      round_rows_to_bytes<F>(pairs, queries_, log2_units_);
      log2_units_[0] *= unit * kLog2E, log2_units_[1] *= unit * kLog2E;
    } else if constexpr (Tiles::kQueriesInRegisters) {
      take_queries(queries_);
    }
    return true;
  }

  template <int Steps>
  __device__ __forceinline__ void take_queries(uint32_t (&queries)[Steps][4]) {
    const uint32_t own = shared_address(shared_.queries[query_.stage]) +
                         chunk_offset<kRows>(first_row() + lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int step = 0; step < Steps; ++step) load_matrices(queries[step], step_along_row<kRows>(own, step));
    release_queries();
  }

  __device__ __forceinline__ TileNote await_keys() {
    shared_.tile_rings[kKeySide].await_full(keys_);
    return shared_.note(keys_.stage, key_);
  }

  __device__ __forceinline__ void start_scoring() {
    const Descriptor queries(shared_address(shared_.queries[query_.stage]) + index_ * 64 * kPanelRowBytes, 0);
    const Descriptor keys(shared_address(shared_.tile(kKeySide, keys_.stage)), 0);
    const auto left = [&](int step) -> decltype(auto) {
      if constexpr (Tiles::kQueriesInRegisters) {
        return (queries_[step]);
      } else {
        return queries.at(step_offset(step, kRows));
      }
    };
    pin(scores_), pin(weights_), pin(output_);
    turns_.await();
    begin_products();
#pragma unroll
    for (int step = 0; step < kScoringSteps; ++step) {
      multiply<kOperands, kKeys>(scores_, left(step), keys.at(step_offset(step, kKeys)), step > 0);
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_scoring(int next_key) {
    await_products<1>();
    pin(scores_);
    shared_.tile_rings[kKeySide].release(keys_);
    keys_.advance();
    if (!Tiles::kQueriesInRegisters && next_key >= end_key_) release_queries();
  }

  __device__ __forceinline__ void round_weights() {
    if constexpr (Tiles::kInBytes)
      round_to_bytes(scores_, weights_);
    else
      round_to_operands<F>(scores_, weights_);
  }

  __device__ __forceinline__ void start_mixing(Pending pending) {
    const bool real = pending != Pending::nothing;
    const uint32_t values = shared_address(shared_.tile(real ? kValueSide : kKeySide, values_.stage));
    if (real) shared_.tile_rings[kValueSide].await_full(values_);
    begin_products();
    mix_values<kOperands, kKeys>(output_, weights_, values, pending == Pending::later_tile);
    commit_products();
  }

  __device__ __forceinline__ void finish_mixing(Pending pending) {
    await_products<0>();
    pin(output_), pin(scores_);
    if (pending == Pending::nothing) return;
    shared_.tile_rings[kValueSide].release(values_);
    values_.advance();
  }

  __device__ __forceinline__ void store(const RowTotals& totals) {
    const Task& stored = shared_.tasks[stored_.stage];
    SlabValues values;
    if constexpr (Tiles::kInBytes)
      values.scale = fp8_scale_at(problem_.call.v.fp8_scales, stored.kv_head) / softmax_.kPeakWeight;
    store_slab<F>(problem_, stored, first_row(), totals, output_, values);
    shared_.task_ring.release(stored_);
    stored_.advance();
  }

  __device__ __forceinline__ void release_queries() {
    shared_.query_ring.release(query_);
    query_.advance();
  }

  __device__ __forceinline__ const TaskRecord<kRows>& task() const { return shared_.tasks[taken_.stage]; }

  /// What a score of 1 stands for in one of this thread's rows.
  __device__ __forceinline__ float unit(int half) const {
    return Tiles::kInBytes ? log2_units_[half] * (1.0F / kLog2E) : problem_.rule.unit;
  }
  __device__ __forceinline__ float log2_unit(int half) const {
    return Tiles::kInBytes ? log2_units_[half] : problem_.rule.log2_unit;
  }

  /// Of this warp's slab.
  TKERN_DEVICE_FN int first_row() { return (warp_index() - kWarpgroupWarps) * kSlabRows; }

  const Problem& problem_;
  Shared& shared_;
  int index_;
  Turns<Tiles::kConsumers> turns_;
  Cursor<Tiles::kTaskStages> taken_, stored_;
  Cursor<Tiles::kQueryStages> query_;
  Cursor<Tiles::kStages> keys_, values_;
  int key_ = 0;  ///< The first of the tile to be scored next.
  int end_key_ = 0;
  RowRules<Tiles::kBiased> rules_;
  Softmax<Tiles::kInBytes ? kByteHeadroom : 0> softmax_;
  float log2_units_[2] = {};  ///< In fp8, where each row of q has a scale of its own.
  uint32_t queries_[kScoringSteps][4] = {};
  float scores_[kKeys / 8][4];
  uint32_t weights_[kKeys / kStepTerms][4] = {};
  float output_[Tiles::kValueDim / 8][4];
};

}  // namespace tkern::detail::gpu::prefill
