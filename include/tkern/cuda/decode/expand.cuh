// A tile of 16 keys in shared memory, and turning compressed bytes there into one.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/plan.h"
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

/// One group of 32 channels in registers, in affine2 or affine3.
template <Format F>
struct PackedGroup {
  static constexpr int kCodeWords = static_cast<int>(group_bytes(F) - group_header_bytes(F)) / 4;

  uint32_t codes[kCodeWords];
  float scale, bias;

  __device__ __forceinline__ void load(const Byte* group, bool present) {
    const auto* words = reinterpret_cast<const uint32_t*>(group);
    const uint32_t header = words[0];
#pragma unroll
    for (int i = 0; i < kCodeWords; ++i) codes[i] = words[i + 1];
    const float2 pair = unpack_pair<Format::f16>(present ? header : 0);
    scale = pair.x, bias = pair.y;
  }

  /// The codes of channels 4 * quad to 4 * quad + 3, one in each byte.
  [[nodiscard]] __device__ __forceinline__ uint32_t code_bytes(int quad) const {
    const uint32_t low = codes[quad % 2] >> (quad / 2 * 2) & 0x03030303U;
    if constexpr (F == Format::affine2)
      return low;
    else
      return low | ((codes[2] >> (4 * quad) & 15U) * 0x00810204U & 0x04040404U);
  }

  /// The values that decoded_at gives, exactly.
  __device__ __forceinline__ void decode_quad(int quad, float* values) const {
    // A byte placed in the mantissa of 2^15 is added to it, which spares an integer conversion.
    const uint32_t bytes = code_bytes(quad);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values[i] =
          fmaf(__uint_as_float(__byte_perm(bytes, 0x47000000U, 0x7404U | i << 4)) - 0x1p15F, scale, bias);
  }
};

/// A warp replaces 16 rows in format F, which lie end to end, by a tile in format T. Each lane takes half a
/// row, and reads it all before any lane writes.
template <Format T, int Dim, Format F>
TKERN_DEVICE_FN void expand_tile(Byte* tile, int dim) {
  using Layout = TileLayout<Dim>;
  constexpr int kGroups = Dim / 64;
  const int row = lane_index() % kTileKeys;
  const int first_group = lane_index() / kTileKeys * kGroups;
  const int row_groups = (dim + 31) / 32;
  PackedGroup<F> groups[kGroups];
#pragma unroll
  for (int g = 0; g < kGroups; ++g) {
    groups[g].load(tile + (row * row_groups + first_group + g) * static_cast<int>(group_bytes(F)),
                   first_group + g < row_groups);
  }
  __syncwarp();
#pragma unroll
  for (int chunk = 0; chunk < 4 * kGroups; ++chunk) {
    float values[kOctet];
    groups[chunk / 4].decode_quad(chunk % 4 * 2, values);
    groups[chunk / 4].decode_quad(chunk % 4 * 2 + 1, values + 4);
    *reinterpret_cast<uint4*>(tile + Layout::offset(row, 4 * first_group + chunk)) = pack_octet<T>(values);
  }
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
}

template <Format T, int Dim>
TKERN_DEVICE_FN void expand_tile(Byte* tile, Format format, int dim) {
  if (format == Format::affine3)
    expand_tile<T, Dim, Format::affine3>(tile, dim);
  else if (format == Format::affine2)
    expand_tile<T, Dim, Format::affine2>(tile, dim);
  else
    retype_tile<T, Dim>(tile);
  __syncwarp();
}

}  // namespace tkern::detail::gpu
