// The short loop over tiles, for regular pools.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/warp_attention.cuh"

namespace tkern::detail::gpu {

/// For pools in T or in a compressed format. `Warps` share the tiles. `Sides` is 1 where V lies inside K.
template <Format T, int Dim, Format F, int Warps = kTaskWarps, int Sides = 2>
struct PoolTiles {
  using State = WarpAttention<T, Dim, set_of(F)>;
  using Layout = TileLayout<Dim>;
  static constexpr bool kGuesses = true;
  static constexpr int kRowBytes = static_cast<int>(row_bytes(F, Dim));
  static constexpr int kPitch = F != T && kRowBytes % 64 == 0 ? kRowBytes + kCodeRowGap : kRowBytes;
  static constexpr int kTileBytes = kTileKeys * kPitch;
  /// Such a loop is bound by its instructions, and an eviction policy would only add to them.
  static constexpr bool kNarrowCodes = kRowBytes < Dim;
  /// Small tiles need more in flight, and the ring must hold the warp's result in the end.
  static constexpr int kSlots = max_of(kNarrowCodes          ? 6
                                       : F != T || Dim == 64 ? 4
                                                             : 3,
                                       ceil_div(kTaskRows* State::kResultPitch * 4, kTileBytes));
  static constexpr int kRingBytes = kSlots * kTileBytes;

  const DecodePlan& plan;
  const Task& task;
  WarpTiles<Warps> tiles;
  int end, first_channel;
  int64_t page;  ///< Of 32 tiles, one in each lane; so are the addresses of their K and V.
  const Byte *keys_start, *values_start;

  /// Reads only the tables, and so may come before the wait.
  __device__ __forceinline__ PoolTiles(const DecodePlan& call_plan, const Task& own, int channel = 0)
      : plan(call_plan), task(own), tiles(own), end(own.end), first_channel(channel) {
    if (tiles.count > 0) find(0);
  }

  /// A guessed task may meet any page id, and any task a freed page. Those become -1.
  [[nodiscard]] __device__ __forceinline__ KeyPlace place_of_tile(int first_tile) const {
    const AttentionCall& call = plan.call;
    auto key = static_cast<uint32_t>(tiles.key(min(first_tile + lane_index(), tiles.count - 1)));
    if (call.addressing != Addressing::paged) return {task.sequence.batch, task.sequence.first_slot + key};
    const int slot = plan.by_page_size.split(key);
    const int64_t id = index_at(task.sequence.pages, call.pages.format, key);
    return {is_page_of(call.k, id) ? id : -1, slot};
  }

  __device__ __forceinline__ void find(int first_tile) {
    const KeyPlace place = place_of_tile(first_tile);
    page = place.page;
    keys_start = plan.call.k.pool.row(page, task.kv_head, place.slot) + row_bytes(F, first_channel);
    values_start = plan.call.v.pool.row(page, task.kv_head, place.slot) + row_bytes(F, first_channel);
    if (page < 0) keys_start = values_start = nullptr;
  }

  /// Whether the page ids that the constructor read are no longer those in the table.
  [[nodiscard]] __device__ __forceinline__ bool have_moved() const {
    return tiles.count > 0 && place_of_tile(0).page != page;
  }

  /// Keys from the task's end on become zeros.
  template <bool Whole>
  __device__ __forceinline__ void copy(const Tensor& pool, const Byte* source, int keys,
                                       uint32_t target) const {
    [[maybe_unused]] const uint64_t policy = eviction_policy(plan.reads_once);
    if constexpr (F == T) {
      constexpr int kRowStep = kWarpSize / Layout::kChunks;
      const int chunk = lane_index() % Layout::kChunks, row = lane_index() / Layout::kChunks;
      const int bytes = first_channel + chunk * kOctet < pool.width() ? 16 : 0;
      target = opaque(target + Layout::offset(row, chunk));
      source += row * pool.strides[2] + chunk * 16;
#pragma unroll
      for (int step = 0; step < kTileKeys; step += kRowStep, source += kRowStep * pool.strides[2]) {
        const uint32_t address = (target ^ step % 8 * 16) + step * kRowBytes;
        copy_part_async(address, source, Whole || row + step < keys ? bytes : 0, policy);
      }
    } else {
      const int offset = lane_index() * 16;
      target += offset + offset / kRowBytes * (kPitch - kRowBytes);
      if constexpr (!kNarrowCodes) target = opaque(target);
#pragma unroll
      for (int first = 0; first < kTileKeys * kRowBytes; first += kWarpSize * 16) {
        const int bytes = Whole ? 16 : clamp_to(keys * kRowBytes - first - offset, 0, 16);
        if (first + offset >= kTileKeys * kRowBytes) break;
        static_assert(kPitch == kRowBytes || kWarpSize * 16 % kRowBytes == 0);
        const uint32_t address = target + first + first / kRowBytes * (kPitch - kRowBytes);
        if constexpr (kNarrowCodes)
          copy_part_async(address, source + offset + first, bytes);
        else
          copy_part_async(address, source + offset + first, bytes, policy);
      }
    }
  }

  __device__ __forceinline__ void fetch(int tile, bool values, const Byte* slot) const {
    if (tile < tiles.count) {
      const auto* source = reinterpret_cast<const Byte*>(
          __shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(values ? values_start : keys_start), tile));
      const Tensor& pool = values ? plan.call.v.pool : plan.call.k.pool;
      const int keys = source == nullptr ? 0 : end - tiles.key(tile);
      if (__builtin_expect(keys >= kTileKeys, 1))
        copy<true>(pool, source, keys, shared_address(slot));
      else
        copy<false>(pool, source, keys, shared_address(slot));
    }
    commit_copies();
  }

  TKERN_DEVICE_FN bool has_values_in_keys() { return Sides == 1; }

  template <class Body>
  TKERN_DEVICE_FN void with_stored(Format /*format*/, const Body& body) {
    body(FormatIs<F>{});
  }

  /// As AnyTiles::stream.
  template <class Start, class Consume>
  __device__ __forceinline__ void stream(Byte* ring, const Start& start, const Consume& consume) {
#pragma unroll 1
    for (int step = 0; step < kSlots; ++step)
      fetch(step / Sides, step % Sides != 0, ring + step * kTileBytes);
    const float fp8_scales[] = {fp8_scale_of(plan, task, false, F), fp8_scale_of(plan, task, true, F)};
    start();
    int offset = 0;
#pragma unroll 1
    for (int tile = 0; tile < tiles.count; ++tile) {
#pragma unroll
      for (int side = 0; side < Sides; ++side) {
        await_copies<kSlots - 1>();
        __syncwarp();
        consume(side != 0, tiles.key(tile), F, Tile{ring + offset, Dim, kPitch, fp8_scales[side]});
        __syncwarp();
        const int ahead = tile + (side + kSlots) / Sides;
        const bool values = (side + kSlots) % Sides != 0;
        if (!values && ahead % kWarpSize == 0 && ahead < tiles.count) find(ahead);
        fetch(ahead, values, ring + offset);
        offset = offset + kTileBytes == kRingBytes ? 0 : offset + kTileBytes;
      }
    }
  }
};

}  // namespace tkern::detail::gpu
