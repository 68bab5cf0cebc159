// The block's shared memory, and the rings through which the producer hands it to the consumers.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/ptx.cuh"
#include "tkern/cuda/attention/prefill/scheduler.cuh"

namespace tkern::detail::gpu::prefill {

/// A warp's place in a ring.
template <int Stages>
struct Cursor {
  int stage = 0;
  uint32_t lap = 0;  ///< Its parity only.

  __device__ __forceinline__ void advance() {
    if (++stage == Stages) stage = 0, lap ^= 1;
  }
};

/// Who reads a ring's buffers: each lane with its own loads, or whole warps through wgmma.
enum class Readers { lanes, warps };

/// Barriers for `Stages` buffers that are filled and emptied in order. Warps call with all their lanes.
template <int Stages, Readers Kind>
class Ring {
 public:
  __device__ __forceinline__ void init(int writing_warps, int reading_warps) {
    for (int stage = 0; stage < Stages; ++stage) {
      full_[stage].init(writing_warps * kWarpSize);
      empty_[stage].init(reading_warps * (Kind == Readers::lanes ? kWarpSize : 1));
    }
  }

  __device__ __forceinline__ void await_empty(const Cursor<Stages>& at) {
    empty_[at.stage].await(at.lap ^ 1);
  }
  __device__ __forceinline__ void await_full(const Cursor<Stages>& at) { full_[at.stage].await(at.lap); }
  __device__ __forceinline__ void publish(const Cursor<Stages>& at) { full_[at.stage].arrive(); }
  __device__ __forceinline__ void release(const Cursor<Stages>& at) {
    Kind == Readers::lanes ? empty_[at.stage].arrive() : empty_[at.stage].arrive_once();
  }

  /// Publishes in advance: the buffer is full once bulk copies have counted `bytes` at the returned barrier.
  __device__ __forceinline__ Barrier& promise(const Cursor<Stages>& at, int bytes) {
    if (lane_index() == 0) full_[at.stage].arrive_expecting(bytes);
    __syncwarp();
    return full_[at.stage];
  }

 private:
  Barrier full_[Stages];
  Barrier empty_[Stages];
};

/// The consumers take turns at the tensor cores, so that one's softmax runs beside another's products.
template <int Consumers>
class Turns {
 public:
  __device__ __forceinline__ explicit Turns(int consumer)
      : own_(1 + consumer), next_(1 + (consumer + 1) % Consumers) {
    if (consumer == Consumers - 1) pass();
  }

  __device__ __forceinline__ void await() const { sync_at<2 * kWarpgroupSize>(own_); }
  __device__ __forceinline__ void pass() const { arrive_at<2 * kWarpgroupSize>(next_); }

  /// Takes up the last turn that was passed, so that no arrival outlives the block.
  __device__ __forceinline__ void finish() const {
    if (own_ == 1) await();
  }

 private:
  int own_, next_;
};

/// The producer's warps form two teams: one loads K, the other V.
inline constexpr int kTeamWarps = 2;
inline constexpr int kKeyTeam = 0;
inline constexpr int kValueTeam = 1;

template <class Tiles>
struct HopperShared {
  uint16_t queries[Tiles::kQueryStages][Tiles::kRows * Tiles::kDim];
  uint16_t tiles[2][Tiles::kStages][Tiles::kKeys * Tiles::kDim];  ///< By team.
  TaskRecord<Tiles::kRows> tasks[Tiles::kTaskStages];
  SequenceWindow window;
  Ring<Tiles::kQueryStages, Readers::lanes> query_ring;
  Ring<Tiles::kStages, Readers::warps> tile_rings[2];
  Ring<Tiles::kTaskStages, Readers::lanes> task_ring;

  __device__ __forceinline__ void init(int key_warps) {
    constexpr int kConsumerWarps = Tiles::kConsumers * kWarpgroupWarps;
    query_ring.init(1, kConsumerWarps);
    tile_rings[kKeyTeam].init(key_warps, kConsumerWarps);
    tile_rings[kValueTeam].init(kTeamWarps, kConsumerWarps);
    task_ring.init(1, kConsumerWarps + kWarpgroupWarps);
    fence_async_proxy();
  }
};

}  // namespace tkern::detail::gpu::prefill
