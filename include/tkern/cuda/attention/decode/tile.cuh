// A tile of 16 keys in shared memory, and which tiles a warp takes.
#pragma once

#include <cstdint>

#include "tkern/cuda/attention/decode/tasks.cuh"
#include "tkern/cuda/device/kv_values.cuh"

namespace tkern::detail::gpu {

/// Rows of `Dim` 16-bit values. Each row's 16-byte chunks are permuted, so that one chunk of eight rows
/// covers all banks.
template <int Dim>
struct TileLayout {
  static constexpr int kRowBytes = 2 * Dim;
  static constexpr int kChunks = kRowBytes / 16;
  static constexpr int kBytes = kTileKeys * kRowBytes;

  TKERN_DEVICE_FN int offset(int row, int chunk) { return row * kRowBytes + (chunk ^ (row & 7)) * 16; }

  /// From the address of a row's chunk c, below 2, to that of chunk 2 * slice + c. Tiles are 128-byte
  /// aligned.
  TKERN_DEVICE_FN uint32_t in_slice(uint32_t address, int slice) {
    return (address ^ slice % 4 * 32) + slice / 4 * 128;
  }
};

/// Moves compressed rows apart that would share banks. 16 would leave no conflicts at all, but a copy whose
/// target is not aligned like its source reads each 32-byte sector from L2 twice.
inline constexpr int kCodeRowGap = 32;

/// A tile that has arrived. `pitch` is the bytes from row to row of a compressed one.
struct Tile {
  const Byte* data;
  int channels, pitch;
  float fp8_scale;
};

TKERN_DEVICE_FN float fp8_scale_of(const DecodePlan& plan, const Task& task, bool values, Format format) {
  if (format != Format::fp8_e4m3) return 1.0F;
  return fp8_scale_at((values ? plan.call.v : plan.call.k).fp8_scales, task.kv_head);
}

/// A warp rounds a tile of the other 16-bit format to T.
template <Format T, int Dim>
TKERN_DEVICE_FN void retype_tile(Byte* tile) {
#pragma unroll 2
  for (int chunk = lane_index(); chunk < TileLayout<Dim>::kBytes / 16; chunk += kWarpSize) {
    uint4& packed = reinterpret_cast<uint4*>(tile)[chunk];
    float values[kOctet];
    unpack_octet<T == Format::f16 ? Format::bf16 : Format::f16>(packed, values);
    packed = pack_octet<T>(values);
  }
  __syncwarp();
}

/// Warp w takes a task's tiles whose number is w modulo `Warps`.
template <int Warps>
struct WarpTiles {
  static constexpr int kStep = Warps * kTileKeys;

  int first_key, count;

  __device__ __forceinline__ explicit WarpTiles(const Task& task) {
    const int task_tile = task.begin / kTileKeys;
    first_key = (task_tile + ((warp_index() - task_tile) & (Warps - 1))) * kTileKeys;
    count = task.begin < task.end && first_key < task.end ? (task.end - first_key + kStep - 1) / kStep : 0;
    count = __shfl_sync(kWholeWarp, count, 0);  // tells the compiler that loops on it keep the warp together
  }

  [[nodiscard]] __device__ __forceinline__ int key(int tile) const { return first_key + tile * kStep; }
};

}  // namespace tkern::detail::gpu
