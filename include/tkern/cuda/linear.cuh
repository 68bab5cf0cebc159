// The linear projection through cuBLAS, which a program that includes this must link.
#pragma once

#include <cublas_v2.h>

#include <cstdint>

#include "tkern/cuda/kv_cache.cuh"
#include "tkern/seam/rows.h"

namespace tkern::detail::gpu {

TKERN_FN Status status_of(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  return failure(StatusCode::device_error, "cuBLAS could not %s: %s", action, cublasGetStatusString(status));
}

TKERN_FN cudaDataType blas_type(Format format) {
  if (format == Format::f32) return CUDA_R_32F;
  return format == Format::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// Elements from one row to the next.
TKERN_FN int64_t leading_dimension(const Tensor& matrix) {
  return matrix.extents[2] <= 1 || matrix.empty() ? max_of(matrix.width(), 1)
                                                  : matrix.strides[2] / stride_unit(matrix.format);
}

TKERN_FN Status check_blas_matrix(const char* name, const Tensor& matrix) {
  if (leading_dimension(matrix) >= matrix.width()) return {};
  return failure(StatusCode::unsupported, "%s: cuBLAS needs a row stride of at least the width", name);
}

TKERN_FN Status check_blas_weight(const char* name, const Tensor& weight, Format activations) {
  if (weight.format == activations) return check_blas_matrix(name, weight);
  return failure(StatusCode::unsupported, "%s: cuBLAS needs it in the activations' format, %s, not %s", name,
                 format_name(activations), format_name(weight.format));
}

/// Moves leading axes into the rows while x and y both allow it, so that one product serves them.
TKERN_FN void flatten_rows(Tensor& x, Tensor& y) {
  for (int axis = 1; axis >= 0; --axis) {
    if (x.extents[2] == 1 && x.strides[axis] >= row_bytes(x.format, x.width()) && y.strides[axis] > 0) {
      swap_axes(x, axis, 2), swap_axes(y, axis, 2);
    } else if (x.extents[2] > 1 && x.strides[axis] == x.strides[2] * x.extents[2] &&
               y.strides[axis] == y.strides[2] * y.extents[2]) {
      x.extents[2] = y.extents[2] = x.extents[2] * x.extents[axis];
      x.extents[axis] = y.extents[axis] = 1;
    }
  }
}

TKERN_FN Status multiply(const LinearCall& call, cublasHandle_t blas) {
  const float alpha = 1.0F, beta = call.bias.present() ? 1.0F : 0.0F;
  const Tensor &x = call.x, &weight = call.weight, &y = call.y;
  for (int64_t i = 0; i < x.extents[0] * x.extents[1]; ++i) {
    const int64_t i0 = i / x.extents[1], i1 = i % x.extents[1];
    TKERN_TRY(status_of(
        cublasGemmEx_64(blas, CUBLAS_OP_T, CUBLAS_OP_N, y.width(), y.extents[2], x.width(), &alpha,
                        weight.data, blas_type(weight.format), leading_dimension(weight), x.row(i0, i1, 0),
                        blas_type(x.format), leading_dimension(x), &beta, y.row(i0, i1, 0),
                        blas_type(y.format), leading_dimension(y), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "multiply"));
  }
  return {};
}

/// With scalars on the host and sums in f32 throughout. The handle's own modes are put back.
TKERN_FN Status multiply_in_f32(const LinearCall& call, cublasHandle_t blas) {
  cublasPointerMode_t pointers{};
  cublasMath_t math{};
  TKERN_TRY(status_of(cublasGetPointerMode(blas, &pointers), "read its handle"));
  TKERN_TRY(status_of(cublasGetMathMode(blas, &math), "read its handle"));
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST);
  cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  const Status status = multiply(call, blas);
  cublasSetMathMode(blas, math);
  cublasSetPointerMode(blas, pointers);
  return status;
}

template <FormatSet Floats>
TKERN_FN Status run_linear(LinearCall call, cublasHandle_t blas, cudaStream_t stream) {
  TKERN_TRY(check_blas_weight("weight", call.weight, call.x.format));
  if (call.y.format != call.x.format && call.y.format != Format::f32)
    return {StatusCode::unsupported, "y: cuBLAS needs it in the format of x, or f32"};
  if (call.y.empty()) return {};
  flatten_rows(call.x, call.y);
  TKERN_TRY(check_blas_matrix("x", call.x));
  TKERN_TRY(check_blas_matrix("y", call.y));
  if (call.bias.present()) {
    ConvertCall spread{call.y, call.y, {}, {}};
    spread.source = {call.bias.data,
                     call.bias.format,
                     4,
                     {call.y.extents[0], call.y.extents[1], call.y.extents[2], call.y.width()},
                     {}};
    TKERN_TRY(run<Floats>(spread, stream));
  }
  return multiply_in_f32(call, blas);
}

}  // namespace tkern::detail::gpu

namespace tkern::detail::seam {

/// CUDA with matrix products. `stream` is the handle's.
struct Blas : Cuda {
  cublasHandle_t handle;

  using Cuda::run;
  template <FormatSet Weights, FormatSet Others>
  TKERN_HOST_MEMBER Status run(RowFormats<Weights, Others> /*formats*/, const LinearCall& call) const {
    return gpu::run_linear<Weights>(call, handle, stream);
  }
};

TKERN_FN Status make_blas(cublasHandle_t handle, Blas& backend) {
  TKERN_REQUIRE(handle != nullptr, "blas: is null");
  backend.handle = handle;
  return gpu::status_of(cublasGetStream(handle, &backend.stream), "read its handle");
}

}  // namespace tkern::detail::seam

namespace tkern::cuda {

/// y = x . weight^T + bias, as tkern::linear, on the handle's stream.
///
/// Formats: x and weight share one; y has it too, or f32. The bias is first rounded to y's format.
/// Bits:    cuBLAS chooses its kernel by the shape, so a row's result can depend on the number of rows.
template <class X, class Weight = ConstAnyView, class Y = AnyView>
TKERN_FN Status linear(const X& x, const Weight& weight, const Y& y, const LinearOptions& options,
                       cublasHandle_t blas) {
  detail::seam::Blas backend{};
  TKERN_TRY(detail::seam::make_blas(blas, backend));
  return detail::seam::linear(backend, x, weight, y, options);
}

}  // namespace tkern::cuda
