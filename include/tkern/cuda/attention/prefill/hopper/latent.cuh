// The main loop for heads as wide as MLA's, whose output no one warpgroup can hold.
//
// Both warpgroups have the same 64 rows and half of the channels each. The first scores a tile and hands the
// weights to the second, thread to thread. Where V lies inside K, one copy of the tile serves both products.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/attention/prefill/hopper/wgmma.cuh"
#include "tkern/cuda/attention/prefill/logits.cuh"
#include "tkern/cuda/attention/prefill/softmax.cuh"
#include "tkern/cuda/attention/prefill/store.cuh"

namespace tkern::detail::gpu::prefill {

template <Format F, class Tiles>
class LatentConsumer {
 public:
  struct Shared : HopperShared<Tiles> {
    uint4 weights[Tiles::kKeys / 16][kWarpgroupSize];
    float factors[Tiles::kRows];  ///< The corrections that go with the weights.
    Tally totals[Tiles::kRows];   ///< With a task's last weights.
    Ring<1, Readers::lanes> weight_ring;

    __device__ __forceinline__ void init(bool gathers_keys) {
      weight_ring.init(kWarpgroupWarps, kWarpgroupWarps);
      HopperShared<Tiles>::init(gathers_keys);
    }
  };

  __device__ __forceinline__ LatentConsumer(const Problem& problem, Shared& shared, int index)
      : problem_(problem), shared_(shared), index_(index) {}

  __device__ __forceinline__ void run() {
    if (index_ == 0) {
      for_each_task([&](const Record& task) { return lead(task); });
    } else {
      for_each_task([&](const Record& task) { return follow(task); });
    }
  }

 private:
  using Record = TaskRecord<Tiles::kRows>;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kOwnChannels = Tiles::kValueDim / 2;
  static constexpr int kMixedSide = Tiles::kValuesInKeys ? kKeySide : kValueSide;

  template <class Attend>
  __device__ __forceinline__ void for_each_task(const Attend& attend) {
    for (Cursor<Tiles::kTaskStages> at;; at.advance()) {
      shared_.task_ring.await_full(at);
      const Record& task = shared_.tasks[at.stage];
      if (uniform(task.rows) == 0) return;
      clear(output_);
      const RowTotals totals = attend(task);
      store_slab<F>(problem_, task, first_row(), totals, output_, {index_ * kOwnChannels});
      shared_.task_ring.release(at);
    }
  }

  __device__ __forceinline__ RowTotals lead(const Record& task) {
    const RowRules<true> rules(problem_, task, first_row());
    const ScoreRule& rule = problem_.rule;
    const int end = uniform(task.tiles.end);
    Softmax<> softmax;
    shared_.query_ring.await_full(query_);
    for (int key = uniform(task.tiles.begin); key < end;) {
      float scores[kKeys / 8][4];
      start_scoring(scores);
      const TileNote note = shared_.note(tile_.stage, key);
      const TileMask mask = rules.template read_mask<kKeys>(problem_, key, note.work);
      shared_.weight_ring.await_empty(handed_);
      finish_scoring(scores, note.next_key >= end);
      rules.apply(problem_, task, first_row(), key, mask, scores);
      const Correction correction = softmax.absorb({rule.log2_unit, rule.log2_unit}, scores);
      round_to_operands<F>(scores, weights_);
      key = note.next_key;
      if (key >= end) give_totals(softmax.totals({rule.unit, rule.unit}));
      give_weights(correction);
      correction.apply(output_);
      start_mixing();
      finish_mixing();
    }
    return softmax.totals({rule.unit, rule.unit});
  }

  __device__ __forceinline__ RowTotals follow(const Record& task) {
    const int end = uniform(task.tiles.end);
    RowTotals totals{};
    for (int key = uniform(task.tiles.begin); key < end;) {
      key = uniform(task.template key_after<Tiles>(problem_, key));
      shared_.weight_ring.await_full(handed_);
      const Correction correction = take_weights();
      if (key >= end) totals = take_totals();
      shared_.weight_ring.release(handed_);
      handed_.advance();
      correction.apply(output_);
      start_mixing();
      finish_mixing();
    }
    return totals;
  }

  __device__ __forceinline__ void start_scoring(float (&scores)[kKeys / 8][4]) {
    const Descriptor queries(shared_address(shared_.queries[0]), 0);
    const Descriptor keys(shared_address(shared_.tile(kKeySide, tile_.stage)), 0);
    shared_.tile_rings[kKeySide].await_full(tile_);
    clear(scores);
    pin(scores);
    begin_products();
#pragma unroll
    for (int step = 0; step < Tiles::kKeyDim / 16; ++step) {
      multiply<F, kKeys>(scores, queries.at(step_offset(step, Tiles::kRows)),
                         keys.at(step_offset(step, kKeys)), step > 0);
    }
    commit_products();
  }

  __device__ __forceinline__ void finish_scoring(float (&scores)[kKeys / 8][4], bool is_last) {
    await_products<0>();
    pin(scores);
    if (!Tiles::kValuesInKeys) shared_.tile_rings[kKeySide].release(tile_);
    if (!is_last) return;
    shared_.query_ring.release(query_);
    query_.advance();
  }

  __device__ __forceinline__ void start_mixing() {
    const uint32_t values =
        shared_address(shared_.tile(kMixedSide, tile_.stage)) + index_ * 2 * kOwnChannels * kKeys;
    shared_.tile_rings[kMixedSide].await_full(tile_);
    pin(weights_), pin(output_);
    begin_products();
    mix_values<F, kKeys>(output_, weights_, values, true);
    commit_products();
  }

  __device__ __forceinline__ void finish_mixing() {
    await_products<0>();
    pin(output_);
    shared_.tile_rings[kMixedSide].release(tile_);
    tile_.advance();
  }

  __device__ __forceinline__ void give_weights(const Correction& correction) {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
      own_weights(step) = {weights_[step][0], weights_[step][1], weights_[step][2], weights_[step][3]};
    if (slab_column() == 0) {
      shared_.factors[first_row() + slab_row(0)] = correction.factors[0];
      shared_.factors[first_row() + slab_row(1)] = correction.factors[1];
    }
    shared_.weight_ring.publish(handed_);
    handed_.advance();
  }

  __device__ __forceinline__ Correction take_weights() {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      const uint4 words = own_weights(step);
      weights_[step][0] = words.x, weights_[step][1] = words.y, weights_[step][2] = words.z,
      weights_[step][3] = words.w;
    }
    const float early = shared_.factors[first_row() + slab_row(0)],
                late = shared_.factors[first_row() + slab_row(1)];
    return {__any_sync(kWholeWarp, early != 1.0F || late != 1.0F) != 0, {early, late}};
  }

  __device__ __forceinline__ void give_totals(const RowTotals& totals) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = warp_sum<1, 4>(totals.sum[half]);
      if (slab_column() == 0) shared_.totals[first_row() + slab_row(half)] = {totals.peak[half], sum};
    }
  }

  /// The first lane of a quad gets the whole sum.
  __device__ __forceinline__ RowTotals take_totals() const {
    const Tally early = shared_.totals[first_row() + slab_row(0)],
                late = shared_.totals[first_row() + slab_row(1)];
    const bool first = slab_column() == 0;
    return {{early.peak, late.peak}, {first ? early.sum : 0.0F, first ? late.sum : 0.0F}};
  }

  __device__ __forceinline__ uint4& own_weights(int step) {
    return shared_.weights[step][threadIdx.x % kWarpgroupSize];
  }

  /// Of this warp's slab.
  TKERN_DEVICE_FN int first_row() { return warp_index() % kWarpgroupWarps * kSlabRows; }

  const Problem& problem_;
  Shared& shared_;
  int index_;
  Cursor<Tiles::kQueryStages> query_;
  Cursor<Tiles::kStages> tile_;
  Cursor<1> handed_;
  uint32_t weights_[kKeys / 16][4];
  float output_[kOwnChannels / 8][4];
};

}  // namespace tkern::detail::gpu::prefill
