// The block's shared memory, and the rings through which the producer hands it to the consumers.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/prefill/hopper/ptx.cuh"
#include "tkern/cuda/attention/prefill/scheduler.cuh"

namespace tkern::detail::gpu::prefill {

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

inline constexpr int kKeySide = 0, kValueSide = 1;

/// The producer's warps that load one side. Warp 0 draws the tasks and loads q, and runs ahead unless K must
/// be gathered.
struct Team {
  int first_warp, warps;
};

template <class Tiles>
TKERN_DEVICE_FN Team team_of(int side, bool gathers_keys) {
  if (side == kValueSide) return {2, 2};
  const int end = Tiles::kValuesInKeys ? kWarpgroupWarps : 2;
  return gathers_keys ? Team{0, end} : Team{1, end - 1};
}

/// What the producer tells the consumers with a tile of K, which spares them the walk through the task's map.
struct alignas(8) TileNote {
  int next_key;
  TileMap::Work work;
};

template <class Tiles>
struct HopperShared {
  static constexpr int kQueryBytes = Tiles::kRows * Tiles::kQueryPanels * kPanelRowBytes;
  static constexpr int kKeyBytes = Tiles::kKeys * Tiles::kKeyPanels * kPanelRowBytes;
  static constexpr int kValueBytes =
      Tiles::kValuesInKeys ? 0 : Tiles::kKeys * Tiles::kValuePanels * kPanelRowBytes;
  static constexpr int kLeadBytes = Tiles::kKeys * kLeadPanels * kPanelRowBytes;
  static constexpr int kRestBytes = kKeyBytes - kLeadBytes;
  /// Where V lies inside K, the rest of a tile is read for one step longer than its lead panels.
  using RestCursor = Cursor<Tiles::kStages + 1>;

  Byte queries[Tiles::kQueryStages][kQueryBytes];
  Byte
      tiles[Tiles::kStages * (kKeyBytes + kValueBytes) + Tiles::kSparePanels * Tiles::kKeys * kPanelRowBytes];
  TaskRecord<Tiles::kRows> tasks[Tiles::kTaskStages];
  SequenceWindow window;
  TileNote notes[Tiles::kStages];  ///< Only in a biased kernel.
  Ring<Tiles::kQueryStages, Readers::lanes> query_ring;
  Ring<Tiles::kStages, Readers::warps> tile_rings[2];  ///< By side.
  Ring<Tiles::kTaskStages, Readers::lanes> task_ring;
  Barrier landed;  ///< For a tile of V that its team still has to clean.

  __device__ __forceinline__ Byte* tile(int side, int stage) {
    return tiles + stage * (kKeyBytes + kValueBytes) + side * kKeyBytes;
  }

  __device__ __forceinline__ TileAddress address_of(int side, int stage, const RestCursor& rest) {
    if (!Tiles::kValuesInKeys) return {shared_address(tile(side, stage))};
    return {shared_address(tiles) + stage * kLeadBytes,
            static_cast<uint32_t>((Tiles::kStages - 1 - stage) * kLeadBytes + rest.stage * kRestBytes)};
  }

  /// Called by a whole warp, once the tile at `key` is full.
  [[nodiscard]] __device__ __forceinline__ TileNote note(int stage, int key) const {
    if (!Tiles::kBiased) return {key + Tiles::kKeys, TileMap::Work::none};
    const TileNote own = lane_index() == 0 ? notes[stage] : TileNote{};  // the lane that releases the tile
    return {uniform(own.next_key), static_cast<TileMap::Work>(uniform(static_cast<int>(own.work)))};
  }

  __device__ __forceinline__ void init(bool gathers_keys) {
    constexpr int kConsumerWarps = Tiles::kConsumers * kWarpgroupWarps;
    constexpr int kScoringWarps = Tiles::kScorers * kWarpgroupWarps;
    const int key_warps = team_of<Tiles>(kKeySide, gathers_keys).warps;
    const int value_warps = team_of<Tiles>(kValueSide, gathers_keys).warps;
    query_ring.init(1, kScoringWarps);
    tile_rings[kKeySide].init(key_warps, Tiles::kValuesInKeys ? kConsumerWarps : kScoringWarps);
    tile_rings[kValueSide].init(value_warps, kConsumerWarps);
    task_ring.init(1, kConsumerWarps + kWarpgroupWarps);
    landed.init((Tiles::kValuesInKeys ? key_warps : value_warps) * kWarpSize);
    fence_async_proxy();
  }
};

}  // namespace tkern::detail::gpu::prefill
