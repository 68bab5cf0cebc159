// q8_0 and q4_0 as operands of the tensor cores. Their codes are exact in f16 and bf16, so they go in as they
// are, straight from the rows' bytes, and the scales are applied to the few numbers on the other side.
#pragma once

#include <cstdint>

#include "tkern/cuda/decode/expand.cuh"

namespace tkern::detail::gpu {

TKERN_SHARED_FN constexpr bool is_read_as_codes(Format format) {
  return format == Format::q8_0 || format == Format::q4_0;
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

/// Bytes 0 and 2 as a pair in format T: their codes, or in q4_0 those of their low or high halves. A code set
/// into the mantissa of a power of two whose last place is 1 is added to it.
template <Format T, Format F>
TKERN_DEVICE_FN uint32_t code_pair(uint32_t bytes, bool high) {
  constexpr uint32_t kBase = T == Format::f16 ? 0x64006400U : 0x43004300U;
  if constexpr (F == Format::q4_0) {
    return subtract_pairs<T>(set_into(high ? bytes >> 4 : bytes, 0x000F000FU, kBase), kBase | 0x00080008U);
  } else if constexpr (T == Format::f16) {
    return subtract_pairs<T>(set_into(bytes, 0x00FF00FFU, kBase | 0x00800080U), kBase | 0x00800080U);
  } else {  // bf16 has room for seven bits; the sign bit doubles what is taken away
    return subtract_pairs<T>(set_into(bytes, 0x007F007FU, kBase), set_into(bytes, 0x00800080U, kBase));
  }
}

/// One group of the 16 rows of a tile, which lie `pitch` bytes apart.
template <Format T, Format F>
struct CodeGroup {
  const Byte* start;
  int pitch;

  [[nodiscard]] __device__ __forceinline__ uint32_t unit(int key, int offset) const {
    return *reinterpret_cast<const uint16_t*>(start + key * pitch + offset);
  }

  [[nodiscard]] __device__ __forceinline__ float scale(int key) const {
    return unpack_pair<Format::f16>(unit(key, 0)).x;
  }

  /// Where the codes of channels 16 * slice on lie.
  TKERN_DEVICE_FN constexpr int codes_of(int slice) { return 2 + (F == Format::q8_0 ? 16 * slice : 0); }

  /// The mma operand of 16 keys by the 16 channels of `slice`.
  __device__ __forceinline__ void keys(int slice, uint32_t (&operand)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t codes =
          unit(lane_index() / 4 + i % 2 * 8, codes_of(slice) + lane_index() % 4 * 2 + i / 2 * 8);
      operand[i] = code_pair<T, F>(__byte_perm(codes, 0, 0x4140), slice == 1);
    }
  }

  /// The mma operand of the 16 channels of `slice` by 16 keys. In f16, whose range is too narrow for weights
  /// times scales, it is already scaled.
  __device__ __forceinline__ void values(int slice, uint32_t (&operand)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = lane_index() % 4 * 2 + i / 2 * 8;
      const Byte* code = start + key * pitch + codes_of(slice) + lane_index() / 4 + i % 2 * 8;
      operand[i] = code_pair<T, F>(code[0] + code[pitch] * 0x10000U, slice == 1);
      if constexpr (T == Format::f16) {
        const auto scales = bit_cast<__half2>(unit(key, 0) + unit(key + 1, 0) * 0x10000U);
        operand[i] = bit_cast<uint32_t>(__hmul2(bit_cast<__half2>(operand[i]), scales));
      }
    }
  }
};

}  // namespace tkern::detail::gpu
