// The loop over tiles for aligned pools in q's format whose pages are not whole tiles, such as pages of one
// key.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/warp_attention.cuh"

namespace tkern::detail::gpu {

template <Format T, int Dim>
struct ScatteredTiles {
  using State = WarpAttention<T, Dim, set_of(T)>;
  using Layout = TileLayout<Dim>;
  static constexpr bool kGuesses = false;
  static constexpr int kSlots = Dim == 64 ? 4 : 3;
  static constexpr int kRingBytes = kSlots * Layout::kBytes;

  const DecodePlan& plan;
  const Task& task;
  WarpTiles<kTaskWarps> tiles;
  /// Each lane has the page id of one key of two tiles, and has asked for that of the two after them. It is
  /// negative for a key outside the task.
  int page = -1, next_page = -1;

  __device__ __forceinline__ ScatteredTiles(const DecodePlan& call_plan, const Task& own)
      : plan(call_plan), task(own), tiles(own) {
    next_page = read_page(0);
  }

  [[nodiscard]] __device__ __forceinline__ int own_key(int tile) const {
    return tiles.key(tile / 2 * 2 + lane_index() / kTileKeys) + lane_index() % kTileKeys;
  }

  [[nodiscard]] __device__ __forceinline__ int read_page(int tile) const {
    const int key = own_key(tile);
    if (key < task.begin || key >= task.end) return -1;
    // Ids are below 2^31, so the low word of a 64-bit one is enough.
    const int words = plan.call.pages.format == Format::i32 ? 1 : 2;
    return reinterpret_cast<const int*>(task.sequence.pages)[plan.by_page_size.divide(key) * words];
  }

  __device__ __forceinline__ void fetch(int tile, bool values, const Byte* slot) {
    constexpr int kRowStep = kWarpSize / Layout::kChunks;
    if (tile < tiles.count) {
      if (!values && tile % 2 == 0) page = next_page, next_page = read_page(tile + 2);
      const Tensor& pool = values ? plan.call.v.pool : plan.call.k.pool;
      auto key = static_cast<uint32_t>(own_key(tile));
      const Byte* own_row = pool.row(max(page, 0), task.kv_head, plan.by_page_size.split(key));
      const int chunk = lane_index() % Layout::kChunks, row = lane_index() / Layout::kChunks;
      const int owner = tile % 2 * kTileKeys + row;
      const uint32_t target = opaque(shared_address(slot) + Layout::offset(row, chunk));
      const uint32_t present = __ballot_sync(kWholeWarp, page >= 0);
      const uint32_t wanted = chunk * kOctet < pool.width() ? present >> owner : 0;
#pragma unroll
      for (int step = 0; step < kTileKeys; step += kRowStep) {
        const uintptr_t source = __shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(own_row), owner + step);
        copy_part_async((target ^ step % 8 * 16) + step * Layout::kRowBytes,
                        reinterpret_cast<const Byte*>(source) + chunk * 16, (wanted >> step & 1) * 16,
                        eviction_policy(plan.reads_once));
      }
    }
    commit_copies();
  }

  template <class Body>
  TKERN_DEVICE_FN void with_stored(Format /*format*/, const Body& body) {
    body(FormatIs<T>{});
  }

  /// As AnyTiles::stream.
  template <class Start, class Consume>
  __device__ __forceinline__ void stream(Byte* ring, const Start& start, const Consume& consume) {
#pragma unroll 1
    for (int step = 0; step < kSlots; ++step) fetch(step / 2, step % 2 != 0, ring + step * Layout::kBytes);
    start();
    int offset = 0;
#pragma unroll 1
    for (int tile = 0; tile < tiles.count; ++tile) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        await_copies<kSlots - 1>();
        __syncwarp();
        consume(side != 0, tiles.key(tile), T, Tile{ring + offset, Dim, Layout::kRowBytes, 1.0F});
        __syncwarp();
        fetch(tile + (side + kSlots) / 2, (side + kSlots) % 2 != 0, ring + offset);
        offset = offset + Layout::kBytes == kRingBytes ? 0 : offset + Layout::kBytes;
      }
    }
  }
};

}  // namespace tkern::detail::gpu
