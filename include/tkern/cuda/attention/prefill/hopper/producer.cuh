// The warpgroup that draws tasks and loads their tiles.
//
// TMA copies what it can, from the pools or from the staged tiles. Any other tile is gathered row by row into
// the same layout, so neither the page size nor the alignment nor the format of K and V changes the
// arithmetic.
//
// Where ptxas cannot prove that a warp stays together, as around a shuffle in a loop whose bounds depend on
// the lane, it gives up the whole producer's uniform registers and spills. That costs short prompts 30%, so
// after a change look for BRA.DIV in the SASS.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/cuda/attention/prefill/hopper/pipeline.cuh"
#include "tkern/cuda/attention/prefill/hopper/step_scheduler.cuh"
#include "tkern/cuda/attention/prefill/hopper/tensor_map.cuh"

namespace tkern::detail::gpu::prefill {

TKERN_DEVICE_FN void prefetch_maps(const TensorMaps& maps) {
  if (maps.queries.box_rows != 0) prefetch_map(maps.queries.map);
  for (const TensorMap& pool : maps.pools) {
    if (pool.box_rows != 0) prefetch_map(pool.map);
  }
}

/// Eight lanes clear a row of a tile.
template <int Rows>
TKERN_DEVICE_FN void clear_row(TileAddress tile, int row, int panels) {
#pragma unroll
  for (int panel = 0; panel < panels; ++panel)
    store_chunk(tile.for_panel(panel) + (panel * Rows + row) * kPanelRowBytes + lane_index() % 8 * 16, {});
}

/// Rows that no box of q reaches are computed and dropped. As zeros they keep the softmax on its fast path.
template <class Tiles>
TKERN_DEVICE_FN void clear_unused_queries(const Problem& problem, HopperShared<Tiles>& shared) {
  const int row = problem.task_rows.value + static_cast<int>(threadIdx.x) / 8;
  if (row >= Tiles::kRows) return;
  for (auto& tile : shared.queries) clear_row<Tiles::kRows>({shared_address(tile)}, row, Tiles::kQueryPanels);
  fence_async_proxy();
}

/// A task of one tile that reads and stores nothing. The other warps fetch their instructions on it, from
/// memory that the kernels before have most likely pushed out of L2, while the first real task is being
/// found.
template <int Rows>
TKERN_DEVICE_FN void make_rehearsal(const Problem& problem, TaskRecord<Rows>& task) {
  const int splits = problem.parts.max_splits;
  static_cast<Task&>(task) = {{0, 0, 1, 0, 0, nullptr}, 0,      0, 0, splits, kNotStaged, 2, 0,
                              Task::kRehearsal,         {0, 1}, {}};
  task.spans[0] = {0, kMaxKeys};
  task.map.first_tile = 0, task.map.shift = 0, task.map.mixed[0] = 0;
}

/// One of its four warps.
template <Format F, class Tiles>
class Producer {
 public:
  __device__ __forceinline__ Producer(const Problem& problem, const TensorMaps& maps,
                                      HopperShared<Tiles>& shared, int warp)
      : problem_(problem), maps_(maps), shared_(shared), warp_(warp) {}

  /// Only the first warp waits for the kernel before. All that the others read follows from its tasks.
  __device__ __forceinline__ void run() {
    if (!Tiles::kInBytes && member() >= 0 && pool().box_rows != 0) {
      copy_tasks();
    } else if (is_step() && !rarely(problem_.gathers_keys || maps_.queries.box_rows == 0) && warp_ == 0) {
      lead_or_gather<StepScheduler<Tiles>, false>();  // whose registers need not spill for what it never does
    } else {
      lead_or_gather<std::conditional_t<Tiles::kOfStep, StepScheduler<Tiles>, Scheduler<Tiles>>, true>();
    }
  }

 private:
  using TaskCursor = Cursor<Tiles::kTaskStages>;
  using Record = TaskRecord<Tiles::kRows>;
  static constexpr int kKeys = Tiles::kKeys;
  static constexpr int kShortTaskTiles = 4;

  /// A loop of its own, since each cycle between a buffer's release and its copies can stall the consumers.
  __device__ __forceinline__ void copy_tasks() {
    for (TaskCursor at;; at.advance()) {
      const Record& task = shared_.tasks[at.stage];
      shared_.task_ring.await_full(at);
      if (uniform(task.rows) == 0) return;
      const bool read_once = task.sequence.queries * problem_.group.value <= problem_.task_rows.value;
      const uint64_t policy = eviction_policy(uniform(read_once ? 1 : 0) != 0);
      for_each_tile(task, [&](int key, const TileNote& note) { copy_tile(task, key, note, policy); });
      shared_.task_ring.release(at);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool is_step() const {
    return Tiles::kOfStep || (!Tiles::kBiased && !Tiles::kInBytes && problem_.is_step);
  }

  template <class TaskScheduler, bool MayGather>
  __device__ __forceinline__ void lead_or_gather() {
    const bool leads = !MayGather || warp_ == 0;
    TaskScheduler scheduler(problem_, shared_.window);
    bool was_long = false;
    TaskCursor at;
    if (Tiles::kScorers == 1 && leads && problem_.rehearses && !problem_.beside_decode) start_rehearsal(at);
    for (;; at.advance()) {
      Record& task = shared_.tasks[at.stage];
      if (leads) {
        await_slot(at, was_long);
        scheduler.next(task);
        shared_.task_ring.publish(at);
      }
      shared_.task_ring.await_full(at);
      if (uniform(task.rows) == 0) return keep_stream_order();
      was_long = uniform(task.tiles.end - task.tiles.begin) > kShortTaskTiles * kKeys;
      if (leads) load_query_tile<MayGather>(task);
      if (MayGather && member() >= 0) {
        for_each_tile(task, [&](int key, const TileNote& note) {
          const Byte* staged = staged_tile<kKeys>(problem_, task, key, side() == kValueSide);
          await_buffer(note);
          staged != nullptr ? copy_staged_tile(staged) : gather_tile(task, key);
        });
      }
      shared_.task_ring.release(at);
    }
  }

  /// The leading warp's part in the rehearsal, which is to pass it on.
  __device__ __forceinline__ void start_rehearsal(TaskCursor& at) {
    shared_.task_ring.publish(at), shared_.task_ring.release(at), shared_.query_ring.publish(query_);
    if (member() >= 0) await_buffer({kKeys, TileMap::Work::none}), ring().publish(tile_);
    at.advance(), query_.advance(), tile_.advance(), rest_.advance();
  }

  /// The latent kernel reads most of q itself, and would wait for memory between its tasks.
  __device__ __forceinline__ void prefetch_queries(const Task& task) const {
    const auto bytes = static_cast<int>(2 * problem_.call.head_dim());
#pragma unroll 1
    for (int row = lane_index(); row < task.rows; row += kWarpSize) {
      const QueryRow query = query_row(problem_, task, row);
      const Byte* data = problem_.call.q.row(task.sequence.batch, query.head, query.token);
#pragma unroll 1
      for (int at = Tiles::kQueryPanels * kPanelRowBytes; at < bytes; at += kPanelRowBytes)
        prefetch_to_l2(data + at);
    }
    __syncwarp();
  }

  template <class Load>
  __device__ __forceinline__ void for_each_tile(const Record& task, const Load& load) {
    const int end = uniform(task.tiles.end);
    for (int key = uniform(task.tiles.begin); key < end; tile_.advance(), rest_.advance()) {
      const int next_key = task.template key_after<Tiles>(problem_, key);
      load(key, TileNote{next_key, task.template mask_work<Tiles>(problem_, key)});
      key = Tiles::kBiased ? uniform(next_key) : next_key;
    }
  }

  __device__ __forceinline__ void await_buffer(const TileNote& note) {
    ring().await_empty(tile_);
    if (Tiles::kBiased && side() == kKeySide && member() == 0 && lane_index() == 0)
      shared_.notes[tile_.stage] = note;
  }

  /// Where blocks compete for long tasks, drawing more than one ahead would spoil the balance between them.
  __device__ __forceinline__ void await_slot(TaskCursor at, bool after_long_task) {
    shared_.task_ring.await_empty(at);
    if (!problem_.draws || !after_long_task) return;
    for (int ahead = 2; ahead < Tiles::kTaskStages; ++ahead) at.advance();
    shared_.task_ring.await_empty(at);
  }

  template <bool MayGather>
  __device__ __forceinline__ void load_query_tile(const Task& task) {
    const uint32_t tile = shared_address(shared_.queries[query_.stage]);
    const QueryRow first = query_row(problem_, task, 0);
    if constexpr (Tiles::kScorers == 1) prefetch_queries(task);
    shared_.query_ring.await_empty(query_);
    if (MayGather && rarely(maps_.queries.box_rows == 0)) {
#pragma unroll 1
      for (int slab = 0; slab < Tiles::kRows / kSlabRows; ++slab)
        load_queries<F, Tiles::kRows, Tiles::kQueryPanels>(problem_, task, slab, tile);
      await_gathered();
      shared_.query_ring.publish(query_);
    } else {
      Barrier& barrier = shared_.query_ring.full(query_);
      barrier.arrive_expecting(maps_.queries.box_rows * Tiles::kQueryPanels * kPanelRowBytes);
      if (is_elected()) {
        copy_rows<Tiles::kRows>({tile}, Tiles::kQueryPanels, maps_.queries,
                                static_cast<int>(task.sequence.batch), first.token, first.head,
                                eviction_policy(false), barrier);
      }
      __syncwarp();
    }
    query_.advance();
  }

  template <int TileRows>
  TKERN_DEVICE_FN void copy_rows(TileAddress target, int panels, const TensorMap& tensor, int i0, int i1,
                                 int i2, uint64_t policy, Barrier& barrier) {
#pragma unroll
    for (int panel = 0; panel < max_of(Tiles::kQueryPanels, Tiles::kKeyPanels); ++panel) {
      if (panel >= panels) break;
      copy_box(target.for_panel(panel) + panel * TileRows * kPanelRowBytes, tensor.map, i0, i1, i2,
               panel * kPanelChannels, policy, barrier);
    }
  }

  /// K's keys that are not live may be anything. V's must be zeros, which TMA gives only past the tensor's
  /// end.
  __device__ __forceinline__ bool needs_cleaning(const Task& task, int first_key) const {
    const AttentionCall& call = problem_.call;
    const bool ends_pool = call.addressing == Addressing::dense && task.live.end == call.k.page_size();
    const bool clean = first_key >= task.live.begin && (first_key + kKeys <= task.live.end || ends_pool) &&
                       first_key < task.live.end;
    return !clean && (Tiles::kValuesInKeys || side() == kValueSide);
  }

  /// The lanes look up where this warp's boxes lie while the buffer is still in use.
  __device__ __forceinline__ void copy_tile(const Task& task, int first_key, const TileNote& note,
                                            uint64_t policy) {
    const int box_rows = pool().box_rows;
    const int row = (lane_index() * team().warps + member()) * box_rows;
    const bool copies =
        row < kKeys && first_key + row < task.live.end && first_key + row + box_rows > task.live.begin;
    const KeyPlace place = copies ? place_of_key(problem_, task.sequence, first_key + row) : KeyPlace{};
    uint32_t boxes = __ballot_sync(kWholeWarp, copies);
    const bool cleans = needs_cleaning(task, first_key);
    await_buffer(note);
    Barrier& barrier = cleans ? shared_.landed : ring().full(tile_);
    barrier.arrive_expecting(__popc(boxes) * box_rows * panels() * kPanelRowBytes);
    // Lanes that issue their own copies take turns once for each panel, which is the faster way for few
    // panels.
    if constexpr (Tiles::kKeyPanels <= 2) {
      if (copies) {
        copy_rows<kKeys>(tile_address() + row * kPanelRowBytes, panels(), pool(),
                         static_cast<int>(place.page), task.kv_head, static_cast<int>(place.slot), policy,
                         barrier);
      }
      __syncwarp();
    } else {
#pragma unroll 1
      for (; boxes != 0; boxes &= boxes - 1) {
        const int owner = __ffs(static_cast<int>(boxes)) - 1;
        const auto from_owner = [&](int64_t value) {
          return __shfl_sync(kWholeWarp, static_cast<int>(value), owner);
        };
        const TileAddress target = tile_address() + from_owner(row) * kPanelRowBytes;
        const int page = from_owner(place.page);
        const int slot = from_owner(place.slot);
        if (is_elected())
          copy_rows<kKeys>(target, panels(), pool(), page, task.kv_head, slot, policy, barrier);
        __syncwarp();
      }
    }
    if (rarely(cleans)) clean_tile(task, first_key);
  }

  __device__ __forceinline__ void clean_tile(const Task& task, int first_key) {
    const KeySpan live{task.live.begin - first_key, task.live.end - first_key};
    shared_.landed.await(landings_);
    landings_ ^= 1;
#pragma unroll 2
    for (int row = 4 * member() + lane_index() / 8; row < kKeys; row += 4 * team().warps) {
      if (row < live.begin || row >= live.end) clear_row<kKeys>(tile_address(), row, Tiles::kValuePanels);
    }
    fence_async_proxy();
    ring().publish(tile_);
  }

  __device__ __forceinline__ void copy_staged_tile(const Byte* staged) {
    const int bytes = kKeys * panels() * kPanelRowBytes;
    ring().full(tile_).arrive_expecting(member() == 0 ? bytes : 0);
    if (member() == 0 && is_elected()) {
      const int lead = Tiles::kValuesInKeys ? HopperShared<Tiles>::kLeadBytes : 0;
      if (lead != 0) copy_bytes(tile_address().start, staged, lead, ring().full(tile_));
      copy_bytes(tile_address().for_panel(kLeadPanels) + lead, staged + lead, bytes - lead,
                 ring().full(tile_));
    }
    __syncwarp();
  }

  __device__ __forceinline__ void gather_tile(const Task& task, int first_key) {
    if constexpr (Tiles::kInBytes) {
      const bool values = side() == kValueSide;
      const auto row_of = [&](int key) {
        return source_of_key(problem_, values, task, first_key + key).data;
      };
      const auto dim = static_cast<int>(values ? problem_.call.value_dim() : problem_.call.head_dim());
#pragma unroll 1
      for (int item = member() * kWarpSize + lane_index(); item < kByteTileItems;
           item += team().warps * kWarpSize)
        lay_out_bytes<1>(row_of, values, dim, item, 0, shared_.tile(side(), tile_.stage));
    } else {
#pragma unroll 1
      for (int slab = member(); slab < kKeys / kSlabRows; slab += team().warps)
        load_keys<F, kKeys>(problem_, side() == kValueSide, task, first_key, slab, tile_address(), panels());
    }
    // The latent kernel's tiles take too long to come one at a time. Its leader fences them instead.
    Tiles::kValuesInKeys ? ring().full(tile_).expect_own_copies() : await_gathered();
    ring().publish(tile_);
  }

  TKERN_DEVICE_FN void await_gathered() {
    commit_copies();
    await_copies<0>();
    fence_async_proxy();
  }

  __device__ __forceinline__ int side() const { return Tiles::kValuesInKeys ? kKeySide : warp_ / 2; }
  __device__ __forceinline__ Team team() const { return team_of<Tiles>(side(), problem_.gathers_keys); }
  __device__ __forceinline__ int member() const { return warp_ - team().first_warp; }
  __device__ __forceinline__ int panels() const {
    return side() == kKeySide ? Tiles::kKeyPanels : Tiles::kValuePanels;
  }
  __device__ __forceinline__ const TensorMap& pool() const { return maps_.pools[side()]; }
  __device__ __forceinline__ auto& ring() const { return shared_.tile_rings[side()]; }
  __device__ __forceinline__ TileAddress tile_address() const {
    return shared_.address_of(side(), tile_.stage, rest_);
  }

  const Problem& problem_;
  const TensorMaps& maps_;
  HopperShared<Tiles>& shared_;
  int warp_;
  uint32_t landings_ = 0;  ///< Their parity only.
  Cursor<Tiles::kQueryStages> query_;
  Cursor<Tiles::kStages> tile_;
  typename HopperShared<Tiles>::RestCursor rest_;
};

}  // namespace tkern::detail::gpu::prefill
