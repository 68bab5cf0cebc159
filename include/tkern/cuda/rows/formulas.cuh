// The arithmetic of the row kernels. Each rounding is spelled out, so that fused passes get the same bits.
#pragma once

#include "tkern/cuda/device/kv_values.cuh"
#include "tkern/spec/activation.h"
#include "tkern/spec/norm.h"

namespace tkern::detail::gpu {

TKERN_DEVICE_FN float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  return __fdividef(x < 0.0F ? small : 1.0F, 1.0F + small);
}

/// x * share, and 0 even for -inf when the share is 0.
TKERN_DEVICE_FN float share_of(float x, float share) { return share == 0.0F ? 0.0F : x * share; }

/// Accurate enough for results in format T. The 16-bit form keeps the exponential 2^32 below its overflow.
template <Format T>
TKERN_DEVICE_FN float silu(float x) {
  if constexpr (T == Format::f32) {
    return share_of(x, sigmoid(x));
  } else {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(0x1p-32F + fast_exp2(fmaf(x, -kLog2E, -32.0F))));
    return fmaxf(x, -kLargestFloat) * (inverse * 0x1p-32F);
  }
}

TKERN_DEVICE_FN float sum_of_squares(const float (&values)[kOctet], float prescale) {
  float sum = 0.0F;
#pragma unroll
  for (const float value : values) sum = fmaf(value * prescale, value * prescale, sum);
  return sum;
}

/// A row is multiplied by `prescale`, a power of two that keeps its squares in range, and then by `inverse`.
struct NormScale {
  float prescale = 1.0F, inverse = 0.0F;

  /// Takes the row's sum of prescaled squares. If they left f32's range it picks a prescale and returns
  /// false: sum them again.
  __device__ __forceinline__ bool settle(float squares, int width, float eps) {
    const float mean =
        fmaf(eps * prescale, prescale, __fmul_rn(squares, __fdividef(1.0F, static_cast<float>(width))));
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(mean));
    if (prescale != 1.0F || !(mean == kInfinity || mean < 0x1p-90F)) return true;
    prescale = mean == kInfinity ? 0x1p-80F : 0x1p90F;
    return false;
  }

  __device__ __forceinline__ void apply(float (&x)[kOctet], const float (&weights)[kOctet],
                                        float weight_offset) const {
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      x[i] = __fmul_rn(__fmul_rn(x[i] * prescale, inverse), __fadd_rn(weights[i], weight_offset));
  }
};

TKERN_DEVICE_FN void rotate_pair(float& a, float& b, float cos, float sin) {
  const float first = fmaf(a, cos, -__fmul_rn(b, sin));
  b = fmaf(b, cos, __fmul_rn(a, sin));
  a = first;
}

}  // namespace tkern::detail::gpu
