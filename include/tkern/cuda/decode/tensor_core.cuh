// Decode on tensor cores, for f16 and bf16 queries with head sizes up to 256.
//
// Each warp streams its own tiles through its own ring in shared memory, K and V in turn, so the loop has no
// barrier. There are two loops, which give the same bits: one for any pages, and a short one for regular
// pools.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/fetch.cuh"
#include "tkern/cuda/decode/warp_attention.cuh"

namespace tkern::detail::gpu {

/// Takes any format, alignment and addressing, tile by tile.
template <Format T, int Dim>
struct AnyTiles {
  /// With three, an SM holds 16 warps at head size 128, and one block fits every GPU at 256.
  static constexpr int kSlots = 3;
  static constexpr int kRingBytes = kSlots * TileLayout<Dim>::kBytes;

  TKERN_DEVICE_FN void consume(const DecodePlan& plan, const Task& task, bool values, int first_key,
                               Format format, Byte* tile, WarpAttention<T, Dim>& state) {
    const KvStore& store = values ? plan.call.v : plan.call.k;
    const int dim = static_cast<int>(store.dim());
    const float fp8_scale = format == Format::fp8_e4m3 ? fp8_scale_at(store.fp8_scales, task.kv_head) : 1.0F;
    const auto multiply = [&](auto stored) {
      if (values)
        state.template mix<decltype(stored)::value>(tile, dim, fp8_scale);
      else
        state.template score<decltype(stored)::value>(tile, dim, fp8_scale);
    };
    if (format == Format::q8_0) {
      multiply(FormatIs<Format::q8_0>{});
    } else if (format == Format::q4_0) {
      multiply(FormatIs<Format::q4_0>{});
    } else if (format == Format::q4_1) {
      multiply(FormatIs<Format::q4_1>{});
    } else if (format == Format::fp8_e4m3) {
      multiply(FormatIs<Format::fp8_e4m3>{});
    } else {
      if (format != T) expand_tile<T, Dim>(tile, format, dim);
      multiply(FormatIs<T>{});
    }
    if (!values) state.absorb(plan, task, first_key);
  }

  /// A step is a tile's K, or then its V.
  TKERN_DEVICE_FN void attend(const DecodePlan& plan, const Task& task, Byte* ring,
                              WarpAttention<T, Dim>& state) {
    const WarpTiles tiles(task);
    const int steps = 2 * tiles.count;
    TileSource sources{};   // of 32 steps, one in each lane, so that the tables are read seldom
    uint32_t arriving = 0;  // the formats of the ring's tiles, the next one in the low four bits
    int slot = 0;
#pragma unroll 1
    for (int step = -kSlots; step < steps; ++step) {
      Byte* tile = ring + slot * TileLayout<Dim>::kBytes;
      slot = slot + 1 == kSlots ? 0 : slot + 1;
      if (step >= 0) {
        await_copies<kSlots - 1>();
        __syncwarp();
        consume(plan, task, (step & 1) != 0, tiles.key(step >> 1), static_cast<Format>(arriving & 15U), tile,
                state);
        __syncwarp();
      }
      arriving >>= 4;
      const int ahead = step + kSlots, mine = ahead + lane_index();
      if (ahead < steps) {
        if (ahead % kWarpSize == 0 && mine < steps)
          sources = find_tile(plan, task, (mine & 1) != 0, tiles.key(mine >> 1));
        const Format format = fetch_tile<T, Dim>(plan, task, (ahead & 1) != 0, tiles.key(ahead >> 1),
                                                 sources.from_lane(ahead), tile);
        arriving |= static_cast<uint32_t>(format) << 4 * (kSlots - 1);
      }
      commit_copies();
    }
  }
};

/// Whether each tile of both pools is one aligned run in `format`, as PoolTiles needs.
TKERN_FN bool has_regular_pools(const AttentionCall& call, Format format, int dim) {
  const auto regular = [&](const KvStore& store) {
    const Tensor& pool = store.pool;
    if (store.list != nullptr || pool.format != format || !is_aligned(pool.data, 16) ||
        (pool.strides[0] | pool.strides[1]) % 16 != 0)
      return false;
    if (is_float(format)) return pool.width() % kOctet == 0 && pool.strides[2] % 16 == 0;
    return pool.width() == dim && pool.strides[2] == row_bytes(format, dim) &&
           call.addressing != Addressing::ragged;
  };
  if (call.addressing == Addressing::blocks ||
      (call.addressing == Addressing::paged && call.k.page_size() % kTileKeys != 0))
    return false;
  return regular(call.k) && regular(call.v);
}

/// For pools in T or in a format that is read as codes.
template <Format T, int Dim, Format F>
struct PoolTiles {
  using Layout = TileLayout<Dim>;
  static constexpr int kRowBytes = static_cast<int>(row_bytes(F, Dim));
  static constexpr int kPitch = F == T ? kRowBytes : code_pitch<Dim>(F, Dim);
  static constexpr int kTileBytes = kTileKeys * kPitch;
  static constexpr int kSlots = kRowBytes < Dim ? 6 : F != T || Dim == 64 ? 4 : 3;
  static constexpr int kRingBytes = kSlots * kTileBytes;

  const DecodePlan& plan;
  const Task& task;
  WarpTiles tiles;
  int end;
  const Byte* starts[2];  ///< K and V of 32 tiles, one in each lane.

  __device__ __forceinline__ void find(int first_tile) {
    const AttentionCall& call = plan.call;
    auto key = static_cast<uint32_t>(tiles.key(min(first_tile + lane_index(), tiles.count - 1)));
    int64_t page = task.sequence.batch, slot = task.sequence.first_slot + key;
    if (call.addressing == Addressing::paged) {
      slot = plan.by_page_size.split(key);
      page = index_at(task.sequence.pages, call.pages.format, key);
    }
    starts[0] = call.k.pool.row(page, task.kv_head, slot),
    starts[1] = call.v.pool.row(page, task.kv_head, slot);
  }

  /// Keys from the task's end on become zeros.
  template <bool Whole>
  __device__ __forceinline__ void copy(const Tensor& pool, const Byte* source, int keys,
                                       uint32_t target) const {
    if constexpr (F == T) {
      constexpr int kRowStep = kWarpSize / Layout::kChunks;
      const int chunk = lane_index() % Layout::kChunks, row = lane_index() / Layout::kChunks;
      const int bytes = chunk * kOctet < pool.width() ? 16 : 0;
      source += row * pool.strides[2] + chunk * 16;
#pragma unroll
      for (int step = 0; step < kTileKeys; step += kRowStep, source += kRowStep * pool.strides[2]) {
        const uint32_t address = ((target + Layout::offset(row, chunk)) ^ step % 8 * 16) + step * kRowBytes;
        copy_part_async(address, source, Whole || row + step < keys ? bytes : 0);
      }
    } else {
      const int offset = lane_index() * 16;
      const int gaps = offset / kRowBytes * (kPitch - kRowBytes);
#pragma unroll
      for (int first = 0; first < kTileKeys * kRowBytes; first += kWarpSize * 16) {
        const int bytes = Whole ? 16 : clamp_to(keys * kRowBytes - first - offset, 0, 16);
        if (first + offset >= kTileKeys * kRowBytes) break;
        copy_part_async(target + offset + gaps + first + first / kRowBytes * (kPitch - kRowBytes),
                        source + offset + first, bytes);
      }
    }
  }

  __device__ __forceinline__ void fetch(int tile, int side, const Byte* slot) {
    if (tile < tiles.count) {
      if (side == 0 && tile % kWarpSize == 0) find(tile);
      const auto* source = reinterpret_cast<const Byte*>(
          __shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(starts[side]), tile));
      const Tensor& pool = side == 0 ? plan.call.k.pool : plan.call.v.pool;
      const int keys = end - tiles.key(tile);
      if (__builtin_expect(keys >= kTileKeys, 1))
        copy<true>(pool, source, keys, shared_address(slot));
      else
        copy<false>(pool, source, keys, shared_address(slot));
    }
    commit_copies();
  }

  TKERN_DEVICE_FN void attend(const DecodePlan& plan, const Task& task, Byte* ring,
                              WarpAttention<T, Dim>& state) {
    PoolTiles pools{plan, task, WarpTiles(task), task.end, {}};
#pragma unroll
    for (int step = 0; step < kSlots; ++step) pools.fetch(step / 2, step % 2, ring + step * kTileBytes);
    float fp8_scales[2] = {};
    if constexpr (F == Format::fp8_e4m3) {
      fp8_scales[0] = fp8_scale_at(plan.call.k.fp8_scales, task.kv_head),
      fp8_scales[1] = fp8_scale_at(plan.call.v.fp8_scales, task.kv_head);
    }
    int offset = 0;
#pragma unroll 1
    for (int tile = 0; tile < pools.tiles.count; ++tile) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        await_copies<kSlots - 1>();
        __syncwarp();
        if (side == 0)
          state.template score<F>(ring + offset, Dim, fp8_scales[side]);
        else
          state.template mix<F>(ring + offset, Dim, fp8_scales[side]);
        __syncwarp();
        pools.fetch(tile + (side + kSlots) / 2, (side + kSlots) % 2, ring + offset);
        offset = offset + kTileBytes == kRingBytes ? 0 : offset + kTileBytes;
        if (side == 0) state.absorb(plan, task, pools.tiles.key(tile));
      }
    }
  }
};

template <Format T, int Dim, class Tiles>
static __global__ void __launch_bounds__(kTaskThreads, Dim <= 128 ? 4 : 2)
    decode_on_tensor_cores(const __grid_constant__ DecodePlan plan) {
  using State = WarpAttention<T, Dim>;
  static_assert(kTaskRows * State::kResultPitch * 4 <= Tiles::kRingBytes,
                "a warp leaves its result in its ring");
  extern __shared__ __align__(128) Byte decode_rings[];
  Byte* ring = decode_rings + uniform_warp_index() * Tiles::kRingBytes;
  for_each_task(plan, [&](const Task& task) {
    State state;
    state.load_queries(plan.call, task);
    Tiles::attend(plan, task, ring, state);
    state.publish(reinterpret_cast<float*>(ring));
    __syncthreads();
    combine_warps<Dim, State::kResultPitch, Tiles::kRingBytes>(plan, task,
                                                               reinterpret_cast<const float*>(decode_rings));
  });
}

template <Format T, int Dim, class Tiles>
TKERN_FN Status launch_tiles(const DecodePlan& plan, int64_t blocks, cudaStream_t stream) {
  return launch<decode_on_tensor_cores<T, Dim, Tiles>>({blocks, kTaskThreads, kTaskWarps * Tiles::kRingBytes},
                                                       stream, plan);
}

template <Format T, int Dim>
TKERN_FN Status launch_on_tensor_cores(const DecodePlan& plan, int64_t blocks, cudaStream_t stream) {
  constexpr FormatSet kPooled = set_of(T) | set_of(Format::q8_0) | set_of(Format::q4_0) |
                                set_of(Format::q4_1) | set_of(Format::fp8_e4m3);
  const Format format = plan.call.k.pool.format;
  if (!contains(kPooled, format) || !has_regular_pools(plan.call, format, Dim))
    return launch_tiles<T, Dim, AnyTiles<T, Dim>>(plan, blocks, stream);
  return with_format<kPooled>(format, [&](auto stored) {
    return launch_tiles<T, Dim, PoolTiles<T, Dim, decltype(stored)::value>>(plan, blocks, stream);
  });
}

}  // namespace tkern::detail::gpu
