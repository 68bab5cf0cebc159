// The main loop for heads as wide as MLA's, whose output no one warpgroup can hold.
//
// Two warpgroups have the same 64 rows. The leader keeps most of q in registers, scores a tile, and mixes a
// quarter of the channels. The follower mixes the others. Where V lies inside K, one copy of a tile serves
// both products, and the follower runs a tile behind, so that its product hides the leader's next softmax.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/attention/prefill/hopper/wgmma.cuh"
#include "tkern/cuda/attention/prefill/logits.cuh"
#include "tkern/cuda/attention/prefill/softmax.cuh"
#include "tkern/cuda/attention/prefill/store.cuh"

namespace tkern::detail::gpu::prefill {

template <class Tiles>
struct LatentShared : HopperShared<Tiles> {
  float factors[Tiles::kRows];  ///< The corrections that go with the weights.
  Tally totals[Tiles::kRows];   ///< With a task's last weights.
  Ring<1, Readers::lanes> weight_ring;

  __device__ __forceinline__ void init(bool gathers_keys) {
    weight_ring.init(kWarpgroupWarps, kWarpgroupWarps);
    HopperShared<Tiles>::init(gathers_keys);
  }
};

/// What the leader and the follower have in common. Each mixes `Channels` from `FirstChannel` on.
template <Format F, class Tiles, int FirstChannel, int Channels>
class LatentWarpgroup {
 public:
  __device__ __forceinline__ LatentWarpgroup(const Problem& problem, LatentShared<Tiles>& shared)
      : problem_(problem), shared_(shared) {}

 protected:
  using Record = TaskRecord<Tiles::kRows>;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kPanelBytes = kKeys * kPanelRowBytes;
  static constexpr bool kLags = Tiles::kValuesInKeys;
  static constexpr int kMixedSide = Tiles::kValuesInKeys ? kKeySide : kValueSide;

  template <class Attend>
  __device__ __forceinline__ void for_each_task(const Attend& attend) {
    for (Cursor<Tiles::kTaskStages> at;; at.advance()) {
      shared_.task_ring.await_full(at);
      const Record& task = shared_.tasks[at.stage];
      if (uniform(task.rows) == 0) return;
      clear(output_);
      const RowTotals totals = attend(task);
      // The first real tile must not wait for the leader to rehearse this.
      if (FirstChannel > 0 || uniform(task.rows) > 0)
        store_slab<F>(problem_, task, first_row(), totals, output_, {FirstChannel});
      shared_.task_ring.release(at);
    }
  }

  __device__ __forceinline__ TileAddress tile(int side) {
    return shared_.address_of(side, tile_.stage, rest_);
  }

  /// Where V lies inside K they replace the last panel, which is no part of it.
  __device__ __forceinline__ uint32_t weights_address() {
    if (!kLags) return shared_address(shared_.tile(kKeySide, Tiles::kStages));
    constexpr int kLast = Tiles::kKeyPanels - 1;
    return tile(kKeySide).for_panel(kLast) + kLast * kPanelBytes;
  }

  __device__ __forceinline__ void advance() { tile_.advance(), rest_.advance(); }

  /// Of this warp's slab.
  TKERN_DEVICE_FN int first_row() { return warp_index() % kWarpgroupWarps * kSlabRows; }

  const Problem& problem_;
  LatentShared<Tiles>& shared_;
  Cursor<Tiles::kStages> tile_;
  typename HopperShared<Tiles>::RestCursor rest_;
  Cursor<1> handed_;
  float output_[Channels / 8][4];
};

template <Format F, class Tiles>
class LatentLeader : public LatentWarpgroup<F, Tiles, 0, kLeadPanels * kPanelChannels> {
  using Base = LatentWarpgroup<F, Tiles, 0, kLeadPanels * kPanelChannels>;
  using Base::handed_, Base::output_, Base::problem_, Base::shared_, Base::tile_;
  using Base::kKeys, Base::kLags, Base::kMixedSide, Base::first_row;

 public:
  using Base::Base;

  __device__ __forceinline__ void run() {
    this->for_each_task([&](const auto& task) { return attend(task); });
  }

 private:
  static constexpr int kSharedSteps = Tiles::kQueryPanels * kPanelChannels / 16;
  static constexpr int kHeldSteps = Tiles::kKeyDim / 16 - kSharedSteps;
  /// The steps of the scores that are still running while the follower wakes up.
  static constexpr int kLateSteps = 8;

  __device__ __forceinline__ RowTotals attend(const TaskRecord<Tiles::kRows>& task) {
    load_held_queries(task);
    const RowRules<Tiles::kBiased> rules(problem_, task, first_row());
    const ScoreRule& rule = problem_.rule;
    const int begin = uniform(task.tiles.begin), end = uniform(task.tiles.end);
    Softmax<> softmax;
    shared_.query_ring.await_full(query_);
    for (int key = begin; key < end;) {
      float scores[kKeys / 8][4];
      start_scoring(scores);
      const TileNote note = shared_.note(tile_.stage, key);
      const TileMask mask = rules.template read_mask<kKeys>(problem_, key, note.work);
      finish_scoring(scores, key > begin, note.next_key >= end);
      rules.apply(problem_, task, first_row(), key, mask, scores);
      const Correction correction = softmax.absorb({rule.log2_unit, rule.log2_unit}, scores);
      uint32_t weights[kKeys / 16][4];
      round_to_operands<F>(scores, weights);
      key = note.next_key;
      shared_.weight_ring.await_empty(handed_);
      store_weights(weights, correction);
      if (key >= end) store_totals(softmax.totals({rule.unit, rule.unit}));
      correction.apply(output_);
      mix(weights, !kLags || key >= end);
    }
    return softmax.totals({rule.unit, rule.unit});
  }

  /// A rehearsal reads nothing.
  __device__ __forceinline__ void load_held_queries(const Task& task) {
    constexpr int kFirst = 16 * kSharedSteps;
    const int channels = uniform(task.rows) > 0 ? static_cast<int>(problem_.call.head_dim()) - kFirst : 0;
    const uint16_t* rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const QueryRow row = query_row(problem_, task, first_row() + slab_row(half));
      rows[half] =
          reinterpret_cast<const uint16_t*>(problem_.call.q.row(task.sequence.batch, row.head, row.token)) +
          kFirst + slab_column();
    }
    const auto load = [&](const auto& pair_at) {
#pragma unroll
      for (int i = 0; i < 4 * kHeldSteps; ++i) queries_[i / 4][i % 4] = pair_at(rows[i % 2], i / 2 * 8);
    };
    if (!rarely(!problem_.has_whole_queries)) {
      return load([&](const uint16_t* row, int at) {
        return at / kPanelChannels * kPanelChannels < channels ? *reinterpret_cast<const uint32_t*>(row + at)
                                                               : 0;
      });
    }
    const int own = channels - slab_column();
    load([&](const uint16_t* row, int at) {
      return (at < own ? row[at] : 0U) | (at + 1 < own ? row[at + 1] : 0U) << 16;
    });
  }

  /// From the last channel to the first, so that the last panel is the first to fall free.
  __device__ __forceinline__ void start_scoring(float (&scores)[kKeys / 8][4]) {
    const TileAddress tile = this->tile(kKeySide);
    const Descriptor queries(shared_address(shared_.queries[0]), 0);
    const Descriptor lead(tile.start, 0), rest(tile.for_panel(kLeadPanels), 0);
    shared_.tile_rings[kKeySide].await_full(tile_);
    if (kLags && problem_.gathers_keys) fence_async_proxy();
    clear(scores);
    pin(scores), pin(queries_);
    begin_products();
#pragma unroll
    for (int step = kSharedSteps + kHeldSteps - 1; step >= 0; --step) {
      const uint64_t keys = (step < 4 * kLeadPanels ? lead : rest).at(step_offset(step, kKeys));
      if (step >= kSharedSteps)
        multiply<F, kKeys>(scores, queries_[max(step - kSharedSteps, 0)], keys,
                           step + 1 < kSharedSteps + kHeldSteps);
      else
        multiply<F, kKeys>(scores, queries.at(step_offset(step, Tiles::kRows)), keys, true);
      if (step == kLateSteps || step == 0) commit_products();
    }
  }

  __device__ __forceinline__ void finish_scoring(float (&scores)[kKeys / 8][4], bool has_earlier,
                                                 bool is_last) {
    if constexpr (kLags) {
      await_products<1>();
      if (has_earlier) hand_over();
      sync_at<kWarpgroupSize>(1);  // no warp reads the last panel any more
    }
    await_products<0>();
    pin(scores);
    if (!kLags) shared_.tile_rings[kKeySide].release(tile_);
    if (!is_last) return;
    shared_.query_ring.release(query_);
    query_.advance();
  }

  __device__ __forceinline__ void store_weights(const uint32_t (&weights)[kKeys / 16][4],
                                                const Correction& correction) {
    const uint32_t own = this->weights_address() +
                         chunk_offset<Tiles::kRows>(first_row() + lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
      store_matrices(step_along_row<Tiles::kRows>(own, step), weights[step]);
    if (slab_column() != 0) return;
    shared_.factors[first_row() + slab_row(0)] = correction.factors[0];
    shared_.factors[first_row() + slab_row(1)] = correction.factors[1];
  }

  __device__ __forceinline__ void store_totals(const RowTotals& totals) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = warp_sum<1, 4>(totals.sum[half]);
      if (slab_column() == 0) shared_.totals[first_row() + slab_row(half)] = {totals.peak[half], sum};
    }
  }

  __device__ __forceinline__ void mix(uint32_t (&weights)[kKeys / 16][4], bool hands_over) {
    if (!kLags) shared_.tile_rings[kValueSide].await_full(tile_);
    pin(weights), pin(output_);
    begin_products();
    mix_values<F, kKeys>(output_, weights, this->tile(kMixedSide).start, true);
    commit_products();
    fence_async_proxy();
    if (hands_over) hand_over();
    await_products<0>();
    pin(output_);
    shared_.tile_rings[kMixedSide].release(tile_);
    this->advance();
  }

  __device__ __forceinline__ void hand_over() {
    shared_.weight_ring.publish(handed_);
    handed_.advance();
  }

  Cursor<Tiles::kQueryStages> query_;
  uint32_t queries_[kHeldSteps][4];
};

inline constexpr int kFollowerChannels = kLatentValueDim - kLeadPanels * kPanelChannels;

template <Format F, class Tiles>
class LatentFollower : public LatentWarpgroup<F, Tiles, kLeadPanels * kPanelChannels, kFollowerChannels> {
  using Base = LatentWarpgroup<F, Tiles, kLeadPanels * kPanelChannels, kFollowerChannels>;
  using Base::handed_, Base::output_, Base::problem_, Base::shared_, Base::tile_;
  using Base::kKeys, Base::kLags, Base::kMixedSide, Base::kPanelBytes, Base::first_row;

 public:
  using Base::Base;

  /// Running behind, it releases a stage a step ahead: the tile that comes next in that stage replaces the
  /// rest of the tile before.
  __device__ __forceinline__ void run() {
    if (kLags) shared_.tile_rings[kMixedSide].release(tile_);
    this->for_each_task([&](const auto& task) { return attend(task); });
  }

 private:
  __device__ __forceinline__ RowTotals attend(const TaskRecord<Tiles::kRows>& task) {
    const int end = uniform(task.tiles.end);
    RowTotals totals{};
    for (int key = uniform(task.tiles.begin); key < end;) {
      key = uniform(task.template key_after<Tiles>(problem_, key));
      shared_.weight_ring.await_full(handed_);
      const Correction correction = take_correction();
      if (key >= end) totals = take_totals();
      if (kLags) shared_.weight_ring.release(handed_);
      correction.apply(output_);
      mix();
      if (!kLags) shared_.weight_ring.release(handed_), shared_.tile_rings[kMixedSide].release(tile_);
      handed_.advance(), this->advance();
      if (kLags) shared_.tile_rings[kMixedSide].release(tile_);
    }
    return totals;
  }

  /// The leader has waited for the tile.
  __device__ __forceinline__ void mix() {
    constexpr int kColumns = kFollowerChannels / 2;
    const Descriptor weights(this->weights_address(), 0);
    const Descriptor values(this->tile(kMixedSide).for_panel(kLeadPanels) + kLeadPanels * kPanelBytes,
                            kPanelBytes);
    pin(output_);
    begin_products();
#pragma unroll
    for (int i = 0; i < 2 * kKeys / 16; ++i) {
      const int step = i / 2, column = i % 2 * kColumns;
      multiply<F, kColumns, 1>(output_ + column / 8, weights.at(step_offset(step, Tiles::kRows)),
                               values.at(column / kPanelChannels * kPanelBytes + step * 16 * kPanelRowBytes),
                               true);
    }
    commit_products();
    await_products<0>();
    pin(output_);
  }

  __device__ __forceinline__ Correction take_correction() const {
    const float early = shared_.factors[first_row() + slab_row(0)],
                late = shared_.factors[first_row() + slab_row(1)];
    return {__any_sync(kWholeWarp, early != 1.0F || late != 1.0F) != 0, {early, late}};
  }

  /// The first lane of a quad gets the whole sum.
  __device__ __forceinline__ RowTotals take_totals() const {
    const Tally early = shared_.totals[first_row() + slab_row(0)],
                late = shared_.totals[first_row() + slab_row(1)];
    const bool first = slab_column() == 0;
    return {{early.peak, late.peak}, {first ? early.sum : 0.0F, first ? late.sum : 0.0F}};
  }
};

}  // namespace tkern::detail::gpu::prefill
