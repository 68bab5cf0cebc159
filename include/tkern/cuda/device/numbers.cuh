// Conversions, exponentials and reductions over a warp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "tkern/core/format.h"
#include "tkern/cuda/device/launch.cuh"

namespace tkern::detail::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFFU;
inline constexpr float kLog2E = 1.4426950408889634F;

TKERN_DEVICE_FN int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
TKERN_DEVICE_FN int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

/// As warp_index, in a way that tells the compiler that branches on it do not divide the warp.
TKERN_DEVICE_FN int uniform_warp_index() { return __shfl_sync(kWholeWarp, warp_index(), 0); }

/// Two values rounded to f16 or bf16, `low` at the lower address.
template <Format F>
TKERN_DEVICE_FN uint32_t pack_pair(float low, float high) {
  if constexpr (F == Format::f16)
    return bit_cast<uint32_t>(__floats2half2_rn(low, high));
  else
    return bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
}

template <Format F>
TKERN_DEVICE_FN float2 unpack_pair(uint32_t pair) {
  if constexpr (F == Format::f16)
    return __half22float2(bit_cast<__half2>(pair));
  else
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
}

/// Element `i` of an aligned row of f32, f16 or bf16.
TKERN_DEVICE_FN float load_float(const void* row, Format format, int64_t i) {
  if (format == Format::f32) return static_cast<const float*>(row)[i];
  const uint32_t bits = static_cast<const uint16_t*>(row)[i];
  return format == Format::f16 ? unpack_pair<Format::f16>(bits).x : unpack_pair<Format::bf16>(bits).x;
}

/// As load_float, but it does not wait for the load, so that several can be in flight.
class PendingFloat {
 public:
  PendingFloat() = default;

  /// 0 unless it is `wanted`.
  __device__ __forceinline__ PendingFloat(const void* row, Format format, int i, bool wanted) {
    const bool is_wide = format == Format::f32;
    const auto* halves = static_cast<const uint16_t*>(row) + (is_wide ? 2 * int64_t{i} : i);
    if (wanted) low_ = halves[0];
    if (wanted && is_wide) high_ = halves[1];
  }

  [[nodiscard]] __device__ __forceinline__ float as(Format format) const {
    const float widened = __uint_as_float(__byte_perm(low_, high_, format == Format::f32 ? 0x5410 : 0x1054));
    return format == Format::f16 ? unpack_pair<Format::f16>(low_).x : widened;
  }

 private:
  uint32_t low_ = 0, high_ = 0;  // apart, since a load waits for any other into its register
};

TKERN_DEVICE_FN void store_float(void* row, Format format, int64_t i, float value) {
  if (format == Format::f32) {
    static_cast<float*>(row)[i] = value;
  } else {
    static_cast<uint16_t*>(row)[i] = static_cast<uint16_t>(
        format == Format::f16 ? pack_pair<Format::f16>(value, 0.0F) : pack_pair<Format::bf16>(value, 0.0F));
  }
}

/// 2^x within 2 units in the last place; results below 2^-126 become 0.
TKERN_DEVICE_FN float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// e^(x - peak) for x <= peak. Subtracting first keeps any finite x finite; a peak of -inf gives 0.
TKERN_DEVICE_FN float weight_of(float x, float peak) {
  return fast_exp2((x - (peak == -kInfinity ? 0.0F : peak)) * kLog2E);
}

/// Adds to `sum`, and to `lost` what rounding took, so that many small terms survive beside a large one.
TKERN_DEVICE_FN void add_keeping_error(float& sum, float& lost, float term) {
  const float before = sum;
  sum = __fadd_rn(before, term);
  lost = __fadd_rn(lost, __fsub_rn(term, __fsub_rn(sum, before)));
}

/// The error of an infinite sum is NaN, and is left out.
TKERN_DEVICE_FN float with_error(float sum, float lost) { return lost == lost ? __fadd_rn(sum, lost) : sum; }

/// Over the lanes whose numbers differ only in the bits from `First` up to, but not including, `End`.
template <int First = 1, int End = kWarpSize>
TKERN_DEVICE_FN float warp_sum(float value) {
#pragma unroll
  for (int bit = First; bit < End; bit *= 2) value += __shfl_xor_sync(kWholeWarp, value, bit);
  return value;
}

/// As warp_sum. Ignores NaN.
template <int First = 1, int End = kWarpSize>
TKERN_DEVICE_FN float warp_max(float value) {
#pragma unroll
  for (int bit = First; bit < End; bit *= 2) value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, bit));
  return value;
}

TKERN_DEVICE_FN int warp_highest(int value) {
#if __CUDA_ARCH__ >= 800
  value = __reduce_max_sync(kWholeWarp, value);
#endif
  return value;
}

TKERN_DEVICE_FN int warp_lowest(int value) { return -warp_highest(-value); }

TKERN_DEVICE_FN int warp_total(int value) {
#if __CUDA_ARCH__ >= 800
  value = __reduce_add_sync(kWholeWarp, value);
#endif
  return value;
}

TKERN_DEVICE_FN uint32_t warp_or(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  bits = __reduce_or_sync(kWholeWarp, bits);
#endif
  return bits;
}

}  // namespace tkern::detail::gpu
