// The 8-bit and 4-bit formats as operands of the tensor cores. Their codes are exact in f16 and bf16, so they
// go in as they are, straight from the rows' bytes, and the scales are applied to the few numbers on the
// other side.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/expand.cuh"

namespace tkern::detail::gpu {

TKERN_SHARED_FN constexpr bool is_read_as_codes(Format format) {
  return format == Format::q8_0 || format == Format::q4_0 || format == Format::q4_1 ||
         format == Format::fp8_e4m3;
}

/// Bytes from row to row of a tile that is read as codes. fp8 rows are padded with zeros, and moved apart so
/// that they lie in different banks.
template <int Dim>
TKERN_SHARED_FN constexpr int code_pitch(Format format, int dim) {
  return format == Format::fp8_e4m3 ? Dim + 16 : (dim + 31) / 32 * static_cast<int>(group_bytes(format));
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

template <Format T>
TKERN_DEVICE_FN uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  if constexpr (T == Format::f16)
    return bit_cast<uint32_t>(__hsub2(bit_cast<__half2>(a), bit_cast<__half2>(b)));
  else
    return bit_cast<uint32_t>(__hsub2(bit_cast<__nv_bfloat162>(a), bit_cast<__nv_bfloat162>(b)));
}

/// (bits & mask) ^ base, as the one instruction that it can be.
TKERN_DEVICE_FN uint32_t set_into(uint32_t bits, uint32_t mask, uint32_t base) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(bits), "r"(mask), "r"(base));
  return result;
}

/// Bytes 0 and 2 as a pair in format T: their codes, or those of their low or high halves less 8. A code set
/// into the mantissa of a power of two whose last place is 1 is added to it.
template <Format T, Format F>
TKERN_DEVICE_FN uint32_t code_pair(uint32_t bytes, bool high) {
  constexpr uint32_t kBase = T == Format::f16 ? 0x64006400U : 0x43004300U;
  if constexpr (F == Format::q4_0 || F == Format::q4_1) {
    return subtract_pairs<T>(set_into(high ? bytes >> 4 : bytes, 0x000F000FU, kBase), kBase | 0x00080008U);
  } else if constexpr (T == Format::f16) {
    return subtract_pairs<T>(set_into(bytes, 0x00FF00FFU, kBase | 0x00800080U), kBase | 0x00800080U);
  } else {  // bf16 has room for seven bits; the sign bit doubles what is taken away
    return subtract_pairs<T>(set_into(bytes, 0x007F007FU, kBase), set_into(bytes, 0x00800080U, kBase));
  }
}

/// 32 channels of the 16 rows of a tile, which lie `pitch` bytes apart. A value is scale * code + center.
template <Format T, Format F>
struct CodeGroup {
  static constexpr bool kFp8 = F == Format::fp8_e4m3;
  static constexpr int kBytes = static_cast<int>(row_bytes(F, kGroupSize));

  const Byte* start;
  int pitch;
  float fp8_scale;

  [[nodiscard]] __device__ __forceinline__ uint32_t unit(int key, int offset) const {
    return *reinterpret_cast<const uint16_t*>(start + key * pitch + offset);
  }

  /// These two are for key l / 4 + 8 * half.
  [[nodiscard]] __device__ __forceinline__ float scale(int half) const {
    return kFp8 ? fp8_scale : unpack_pair<Format::f16>(unit(lane_index() / 4 + 8 * half, 0)).x;
  }

  [[nodiscard]] __device__ __forceinline__ float center(int half) const {
    return fmaf(8.0F, scale(half), unpack_pair<Format::f16>(unit(lane_index() / 4 + 8 * half, 2)).x);
  }

  /// Where the codes of channels 16 * slice on lie.
  TKERN_DEVICE_FN constexpr int codes_of(int slice) {
    return static_cast<int>(group_header_bytes(F)) + (kBytes >= 32 ? 16 * slice : 0);
  }

  TKERN_DEVICE_FN uint32_t fp8_pair(uint32_t bytes, float factor) {
    const float2 pair = unpack_pair<Format::f16>(fp8_pair_to_f16(static_cast<uint16_t>(bytes)));
    return pack_pair<T>(pair.x * factor, pair.y * factor);
  }

  /// The mma operand of 16 keys by the 16 channels of `slice`.
  __device__ __forceinline__ void keys(int slice, uint32_t (&operand)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t codes =
          unit(lane_index() / 4 + i % 2 * 8, codes_of(slice) + lane_index() % 4 * 2 + i / 2 * 8);
      if constexpr (!kFp8)
        operand[i] = code_pair<T, F>(__byte_perm(codes, 0, 0x4140), slice == 1);
      else
        operand[i] = T == Format::f16 ? fp8_pair_to_f16(static_cast<uint16_t>(codes)) : fp8_pair(codes, 1.0F);
    }
  }

  /// The mma operand of the 16 channels of `slice` by 16 keys. In f16, whose range is too narrow for weights
  /// times scales, it holds the values instead of their codes.
  __device__ __forceinline__ void values(int slice, uint32_t (&operand)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = lane_index() % 4 * 2 + i / 2 * 8;
      const Byte* code = start + key * pitch + codes_of(slice) + lane_index() / 4 + i % 2 * 8;
      if constexpr (kFp8)
        operand[i] = fp8_pair(code[0] + code[pitch] * 0x100U, T == Format::f16 ? fp8_scale : 1.0F);
      else
        operand[i] = code_pair<T, F>(code[0] + code[pitch] * 0x10000U, slice == 1);
      if constexpr (T == Format::f16 && !kFp8) {
        const auto header = [&](int offset) {
          return bit_cast<__half2>(unit(key, offset) + unit(key + 1, offset) * 0x10000U);
        };
        const auto codes = bit_cast<__half2>(operand[i]);
        operand[i] = bit_cast<uint32_t>(
            is_affine(F) ? __hfma2(__hadd2(codes, __float2half2_rn(8.0F)), header(0), header(2))
                         : __hmul2(codes, header(0)));
      }
    }
  }
};

}  // namespace tkern::detail::gpu
