// The warpgroup that draws tasks and loads their tiles.
//
// TMA copies what it can. Any other tile is gathered row by row into the same layout, so neither the page
// size nor the alignment nor the format of K and V changes the arithmetic.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/attention/prefill/hopper/tensor_map.cuh"
#include "tkern/cuda/attention/prefill/load.cuh"
#include "tkern/cuda/attention/prefill/scheduler.cuh"

namespace tkern::detail::gpu::prefill {

/// The last warp of K's team draws the tasks and loads q. It runs a task ahead unless K must be gathered.
TKERN_DEVICE_FN int key_warps(const TensorMaps& maps) {
  return maps.pools[kKeyTeam].box_rows != 0 ? 1 : kTeamWarps;
}

TKERN_DEVICE_FN void prefetch_maps(const TensorMaps& maps) {
  if (maps.queries.box_rows != 0) prefetch_map(maps.queries.map);
  for (const TensorMap& pool : maps.pools) {
    if (pool.box_rows != 0) prefetch_map(pool.map);
  }
}

/// Rows that no box of q reaches are computed and dropped. As zeros they keep the softmax on its fast path.
template <class Tiles>
TKERN_DEVICE_FN void clear_unused_queries(const Problem& problem, HopperShared<Tiles>& shared) {
  const int row = problem.task_rows.value + static_cast<int>(threadIdx.x) / 8;
  if (row >= Tiles::kRows) return;
  for (auto& tile : shared.queries) {
    for (int chunk = lane_index() % 8; chunk < Tiles::kDim / kChunkChannels; chunk += 8) {
      store_chunk(shared_address(tile) + chunk_offset<Tiles::kRows>(row, chunk), {});
    }
  }
  fence_async_proxy();
}

/// One of its four warps.
template <Format F, class Tiles>
class Producer {
 public:
  __device__ __forceinline__ Producer(const Problem& problem, const TensorMaps& maps,
                                      HopperShared<Tiles>& shared, int warp)
      : problem_(problem),
        maps_(maps),
        shared_(shared),
        team_(warp / kTeamWarps),
        member_(warp % kTeamWarps) {}

  __device__ __forceinline__ void run() {
    const bool leads = team_ == kKeyTeam && member_ == kTeamWarps - 1;
    Scheduler<Tiles> scheduler(problem_, shared_.window);
    if (!leads) await_earlier_kernels();
    for (TaskCursor at;; at.advance()) {
      auto& task = shared_.tasks[at.stage];
      if (leads) {
        await_slot(at);
        scheduler.next(task);
        shared_.task_ring.publish(at);
      }
      shared_.task_ring.await_full(at);
      if (uniform(task.rows) == 0) return;
      if (leads) load_query_tile(task);
      if (member_ < team_size()) load_key_tiles(task);
      shared_.task_ring.release(at);
    }
  }

 private:
  using TaskCursor = Cursor<Tiles::kTaskStages>;
  static constexpr int kPanels = Tiles::kDim / kPanelChannels;

  /// Where blocks compete for tasks, drawing more than one ahead would spoil the balance between them.
  __device__ __forceinline__ void await_slot(TaskCursor at) {
    shared_.task_ring.await_empty(at);
    at.advance();
    if (Tiles::kTaskStages > 2 && problem_.counter != nullptr) shared_.task_ring.await_empty(at);
  }

  __device__ __forceinline__ void load_query_tile(const Task& task) {
    const uint32_t tile = shared_address(shared_.queries[query_.stage]);
    const QueryRow first = query_row(problem_, task, 0);
    shared_.query_ring.await_empty(query_);
    if (rarely(maps_.queries.box_rows == 0)) {
#pragma unroll 1
      for (int slab = 0; slab < Tiles::kRows / kSlabRows; ++slab)
        load_queries<F, Tiles>(problem_, task, slab, tile);
      await_gathered();
      shared_.query_ring.publish(query_);
    } else {
      Barrier& barrier =
          shared_.query_ring.promise(query_, maps_.queries.box_rows * kPanels * kPanelRowBytes);
      if (is_elected())
        copy_rows<Tiles::kRows>(tile, maps_.queries, static_cast<int>(task.sequence.batch), first.token,
                                first.head, barrier);
      __syncwarp();
    }
    query_.advance();
  }

  template <int TileRows>
  TKERN_DEVICE_FN void copy_rows(uint32_t target, const TensorMap& tensor, int i0, int i1, int i2,
                                 Barrier& barrier) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      copy_box(target + panel * TileRows * kPanelRowBytes, tensor.map, i0, i1, i2, panel * kPanelChannels,
               barrier);
    }
  }

  __device__ __forceinline__ void load_key_tiles(const Task& task) {
    const int end = uniform(task.tiles.end);
    for (int key = uniform(task.tiles.begin); key < end; key += Tiles::kKeys) {
      if (rarely(!is_copyable(task, key))) {
        gather_tile(task, key);
      } else {
        copy_tile(task, key);
      }
      tile_.advance();
    }
  }

  /// K's keys that are not live may be anything. V's must be zeros, which TMA gives only past the tensor's
  /// end.
  __device__ __forceinline__ bool is_copyable(const Task& task, int first_key) const {
    const AttentionCall& call = problem_.call;
    const bool ends_pool = call.addressing == Addressing::dense && task.live.end == call.k.page_size();
    const bool clean =
        first_key >= task.live.begin && (first_key + Tiles::kKeys <= task.live.end || ends_pool);
    return pool().box_rows != 0 && (team_ == kKeyTeam || clean);
  }

  /// The lanes look up where this warp's boxes lie while the buffer is still in use.
  __device__ __forceinline__ void copy_tile(const Task& task, int first_key) {
    const int box_rows = pool().box_rows;
    const int row = (lane_index() * team_size() + member_) * box_rows;
    const bool copies =
        row < Tiles::kKeys && first_key + row < task.live.end && first_key + row + box_rows > task.live.begin;
    const KeyPlace place = copies ? place_of_key(problem_, task.sequence, first_key + row) : KeyPlace{};
    uint32_t boxes = __ballot_sync(kWholeWarp, copies);
    ring().await_empty(tile_);
    Barrier& barrier = ring().promise(tile_, __popc(boxes) * box_rows * kPanels * kPanelRowBytes);
    // Lanes that issue their own copies take turns once for each panel, which is the faster way for few
    // panels.
    if constexpr (kPanels <= 2) {
      if (copies) {
        copy_rows<Tiles::kKeys>(tile_address() + row * kPanelRowBytes, pool(), static_cast<int>(place.page),
                                task.kv_head, static_cast<int>(place.slot), barrier);
      }
      __syncwarp();
    } else {
#pragma unroll 1
      for (; boxes != 0; boxes &= boxes - 1) {
        const int owner = __ffs(static_cast<int>(boxes)) - 1;
        const auto from_owner = [&](int64_t value) {
          return __shfl_sync(kWholeWarp, static_cast<int>(value), owner);
        };
        const uint32_t target = tile_address() + from_owner(row) * kPanelRowBytes;
        const int page = from_owner(place.page);
        const int slot = from_owner(place.slot);
        if (is_elected()) copy_rows<Tiles::kKeys>(target, pool(), page, task.kv_head, slot, barrier);
        __syncwarp();
      }
    }
  }

  __device__ __forceinline__ void gather_tile(const Task& task, int first_key) {
    const KvStore& store = team_ == kKeyTeam ? problem_.call.k : problem_.call.v;
    ring().await_empty(tile_);
#pragma unroll 1
    for (int slab = member_; slab < Tiles::kKeys / kSlabRows; slab += kTeamWarps) {
      load_keys<F, Tiles>(problem_, store, task, first_key, slab, tile_address());
    }
    await_gathered();
    ring().publish(tile_);
  }

  TKERN_DEVICE_FN void await_gathered() {
    commit_copies();
    await_copies<0>();
    fence_async_proxy();
  }

  __device__ __forceinline__ int team_size() const {
    return team_ == kKeyTeam ? key_warps(maps_) : kTeamWarps;
  }
  __device__ __forceinline__ const TensorMap& pool() const { return maps_.pools[team_]; }
  __device__ __forceinline__ auto& ring() const { return shared_.tile_rings[team_]; }
  __device__ __forceinline__ uint32_t tile_address() const {
    return shared_address(shared_.tiles[team_][tile_.stage]);
  }

  const Problem& problem_;
  const TensorMaps& maps_;
  HopperShared<Tiles>& shared_;
  int team_, member_;
  Cursor<Tiles::kQueryStages> query_;
  Cursor<Tiles::kStages> tile_;
};

}  // namespace tkern::detail::gpu::prefill
