// The warpgroup that draws tasks and loads their tiles.
//
// TMA copies what it can. Any other tile is gathered row by row into the same layout, so neither the page
// size nor the alignment nor the format of K and V changes the arithmetic.
#pragma once

#include <cstdint>

#include "tkern/cuda/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/prefill/hopper/tensor_map.cuh"
#include "tkern/cuda/prefill/load.cuh"
#include "tkern/cuda/prefill/scheduler.cuh"

namespace tkern::detail::gpu::prefill {

struct PoolMaps {
  PoolMap of_team[2];
};

/// One of its four warps.
template <Format F, class Tiles>
class Producer {
 public:
  __device__ __forceinline__ Producer(const Problem& problem, const PoolMaps& maps,
                                      HopperShared<Tiles>& shared, int warp)
      : problem_(problem),
        maps_(maps),
        shared_(shared),
        team_(warp / kTeamWarps),
        member_(warp % kTeamWarps) {}

  __device__ __forceinline__ void run() {
    Scheduler<Tiles> scheduler;
    for (Cursor<kTaskStages> at;; at.advance()) {
      Task& task = shared_.tasks[at.stage];
      if (team_ == kKeyTeam && member_ == 0) {
        shared_.task_ring.await_empty(at);
        scheduler.next(problem_, task);
        shared_.task_ring.publish(at);
      }
      shared_.task_ring.await_full(at);
      if (task.rows == 0) return;
      if (team_ == kKeyTeam) start_queries(task);
      for (int key = task.tiles.begin; key < task.tiles.end; key += Tiles::kKeys) {
        if (is_copyable(task, key)) {
          copy_tile(task, key);
        } else {
          gather_tile(task, key);
        }
        tile_.advance();
        if (team_ == kKeyTeam && key == task.tiles.begin) finish_queries();
      }
      shared_.task_ring.release(at);
    }
  }

 private:
  __device__ __forceinline__ void start_queries(const Task& task) {
    shared_.query_ring.await_empty(query_);
#pragma unroll 1
    for (int slab = member_; slab < Tiles::kRows / kSlabRows; slab += kTeamWarps) {
      load_queries<F, Tiles>(problem_, task, slab, shared_address(shared_.queries[query_.stage]));
    }
#pragma unroll 1
    for (int row = member_ * kWarpSize + lane_index(); row < Tiles::kRows; row += kTeamWarps * kWarpSize) {
      shared_.seen[query_.stage][row] =
          keys_seen_by(problem_.call, task.sequence, query_row(problem_, task, row).query);
    }
  }

  __device__ __forceinline__ void finish_queries() {
    await_gathered();
    shared_.query_ring.publish(query_);
    query_.advance();
  }

  /// Whether every key of the tile is live, or lies past the end of a dense tensor, where TMA gives zeros.
  __device__ __forceinline__ bool is_copyable(const Task& task, int first_key) const {
    const AttentionCall& call = problem_.call;
    const bool ends_pool = call.addressing == Addressing::dense && task.live.end == call.k.page_size();
    return pool().box_keys != 0 && first_key >= task.live.begin &&
           (first_key + Tiles::kKeys <= task.live.end || ends_pool);
  }

  /// Each lane looks up one box and starts its copy.
  __device__ __forceinline__ void copy_tile(const Task& task, int first_key) {
    constexpr int kPanels = Tiles::kDim / kPanelChannels;
    static_assert(Tiles::kKeys / 8 * kPanels <= kTeamWarps * kWarpSize);
    const int box = lane_index() * kTeamWarps + member_;
    const int panel = box % kPanels;
    const int row = box / kPanels * pool().box_keys;
    const bool copies = row < Tiles::kKeys;
    const KeyPlace place = copies ? place_of_key(problem_.call, task.sequence, first_key + row) : KeyPlace{};
    const int bytes = __popc(__ballot_sync(kWholeWarp, copies)) * pool().box_keys * kPanelRowBytes;
    ring().await_empty(tile_);
    Barrier& barrier = ring().promise(tile_, bytes);
    if (copies) {
      copy_box(tile_address() + (panel * Tiles::kKeys + row) * kPanelRowBytes, pool().map,
               static_cast<int>(place.page), task.kv_head, static_cast<int>(place.slot),
               panel * kPanelChannels, barrier);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void gather_tile(const Task& task, int first_key) {
    const KvStore& store = team_ == kKeyTeam ? problem_.call.k : problem_.call.v;
    ring().await_empty(tile_);
#pragma unroll 1
    for (int slab = member_; slab < Tiles::kKeys / kSlabRows; slab += kTeamWarps) {
      load_keys<F, Tiles>(problem_.call, store, task, first_key, slab, tile_address());
    }
    await_gathered();
    ring().publish(tile_);
  }

  TKERN_DEVICE_FN void await_gathered() {
    commit_copies();
    await_copies<0>();
    fence_async_proxy();
  }

  __device__ __forceinline__ const PoolMap& pool() const { return maps_.of_team[team_]; }
  __device__ __forceinline__ Ring<Tiles::kStages>& ring() const { return shared_.tile_rings[team_]; }
  __device__ __forceinline__ uint32_t tile_address() const {
    return shared_address(shared_.tiles[team_][tile_.stage]);
  }

  const Problem& problem_;
  const PoolMaps& maps_;
  HopperShared<Tiles>& shared_;
  int team_, member_;
  Cursor<Tiles::kQueryStages> query_;
  Cursor<Tiles::kStages> tile_;
};

}  // namespace tkern::detail::gpu::prefill
