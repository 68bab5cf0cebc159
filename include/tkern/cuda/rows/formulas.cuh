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

/// Likewise. The 16-bit form has 32 plus the binary logarithm of the normal distribution's tail, from a
/// Chebyshev fit that is good to 2e-4 up to 15, where nothing is left of it.
template <Format T>
TKERN_DEVICE_FN float gelu_erf(float x) {
  if constexpr (T == Format::f32) {
    return share_of(x, 0.5F * erfcf(x * -0.70710678118654752F));
  } else {
    constexpr float kTerms[] = {7.40296088e-11F, -6.78489087e-09F, 2.76229855e-07F, -6.61093145e-06F,
                                0.000103941216F, -0.00114027504F,  0.00909778289F,  -0.05486333F,
                                -0.457794726F,   -1.15143394F,     31.0000114F};
    const float size = fminf(fabsf(x), 15.0F);
    float logarithm = kTerms[0];
#pragma unroll
    for (int i = 1; i <= 10; ++i) logarithm = fmaf(logarithm, size, kTerms[i]);
    return fmaf(size * fast_exp2(logarithm), -0x1p-32F, x < 0.0F ? 0.0F : x);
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
