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

/// One group of 32 channels in registers, in fp8 or an affine format.
template <Format F>
struct PackedGroup {
  static constexpr int kCodeWords =
      F == Format::fp8_e4m3 ? 8 : static_cast<int>(group_bytes(F) - group_header_bytes(F)) / 4;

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
    if constexpr (F == Format::q4_1) {
      return codes[quad % 4] >> (quad / 4 * 4) & 0x0F0F0F0FU;
    } else {
      const uint32_t low = codes[quad % 2] >> (quad / 2 * 2) & 0x03030303U;
      if constexpr (F == Format::affine2)
        return low;
      else
        return low | ((codes[2] >> (4 * quad) & 15U) * 0x00810204U & 0x04040404U);
    }
  }

  /// The values that decoded_at gives, exactly.
  __device__ __forceinline__ void decode_quad(int quad, float* values) const {
    if constexpr (F == Format::fp8_e4m3) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float2 pair =
            unpack_pair<Format::f16>(fp8_pair_to_f16(static_cast<uint16_t>(codes[quad] >> (16 * i))));
        values[2 * i] = pair.x * scale, values[2 * i + 1] = pair.y * scale;
      }
    } else {
      // A byte placed in the mantissa of 2^15 is added to it, which spares an integer conversion.
      const uint32_t bytes = code_bytes(quad);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float raised = __uint_as_float(__byte_perm(bytes, 0x47000000U, 0x7404U | i << 4));
        values[i] = fmaf(raised - 0x1p15F, scale, bias);
      }
    }
  }

  TKERN_DEVICE_FN uint32_t fp8_pair_to_f16(uint16_t pair) {
#if __CUDA_ARCH__ >= 890
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return halves;
#else
    const uint32_t spread = __byte_perm(pair, 0, 0x1404);
    const uint32_t magnitudes = (spread & 0x7F007F00U) >> 1;
    const uint32_t nans = ((magnitudes + 0x00800080U) & 0x40004000U);
    const auto scaled = bit_cast<__half2>(magnitudes | nans | (spread & 0x80008000U));
    return bit_cast<uint32_t>(__hmul2(scaled, __float2half2_rn(256.0F)));
#endif
  }
};

/// A warp replaces 16 rows in format F by a tile in format T. Grouped rows lie end to end; fp8 rows lie in
/// the first half of the tile's chunks. Each lane takes half a row, and reads it all before any lane writes.
template <Format T, int Dim, Format F>
TKERN_DEVICE_FN void expand_tile(Byte* tile, int dim, float fp8_scale) {
  using Layout = TileLayout<Dim>;
  constexpr int kGroups = Dim / 64;
  const int row = lane_index() % kTileKeys;
  const int first_group = lane_index() / kTileKeys * kGroups;
  const int row_groups = (dim + 31) / 32;
  PackedGroup<F> groups[kGroups];
#pragma unroll
  for (int g = 0; g < kGroups; ++g) {
    if constexpr (F == Format::fp8_e4m3) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 chunk =
            *reinterpret_cast<const uint4*>(tile + Layout::offset(row, 2 * (first_group + g) + half));
        uint32_t* codes = groups[g].codes + 4 * half;
        codes[0] = chunk.x, codes[1] = chunk.y, codes[2] = chunk.z, codes[3] = chunk.w;
      }
      groups[g].scale = fp8_scale;
    } else {
      groups[g].load(tile + (row * row_groups + first_group + g) * static_cast<int>(group_bytes(F)),
                     first_group + g < row_groups);
    }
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
TKERN_DEVICE_FN void expand_tile(Byte* tile, Format format, int dim, float fp8_scale) {
  if (format == Format::q4_1)
    expand_tile<T, Dim, Format::q4_1>(tile, dim, fp8_scale);
  else if (format == Format::fp8_e4m3)
    expand_tile<T, Dim, Format::fp8_e4m3>(tile, dim, fp8_scale);
  else if (format == Format::affine3)
    expand_tile<T, Dim, Format::affine3>(tile, dim, fp8_scale);
  else if (format == Format::affine2)
    expand_tile<T, Dim, Format::affine2>(tile, dim, fp8_scale);
  else
    retype_tile<T, Dim>(tile);
  __syncwarp();
}

}  // namespace tkern::detail::gpu
