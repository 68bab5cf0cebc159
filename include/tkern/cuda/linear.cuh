// The linear projection through cuBLAS, which a program that includes this must link.
#pragma once

#include <cublas_v2.h>

#include <cstdint>

#include "tkern/cuda/kv_cache.cuh"
#include "tkern/spec/linear.h"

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

TKERN_FN Status stream_of(cublasHandle_t blas, cudaStream_t& stream) {
  TKERN_REQUIRE(blas != nullptr, "blas: is null");
  return status_of(cublasGetStream(blas, &stream), "read its handle");
}

}  // namespace tkern::detail::gpu

namespace tkern::cuda {

/// y = x . weight^T + bias, as tkern::linear, on the handle's stream.
///
/// Formats: x and weight share one; y has it too, or f32. The bias is first rounded to y's format.
/// Bits:    cuBLAS chooses its kernel by the shape, so a row's result can depend on the number of rows.
template <class X>
TKERN_FN Status linear(const X& x, const ConstAnyView& weight, const AnyView& y, const LinearOptions& options,
                       cublasHandle_t blas) {
  detail::LinearCall call;
  cudaStream_t stream = nullptr;
  TKERN_TRY(detail::make_linear_call(x, weight, y, options, call));
  TKERN_TRY(detail::gpu::stream_of(blas, stream));
  TKERN_TRY(detail::gpu::check_blas_weight("weight", call.weight, call.x.format));
  if (y.format != call.x.format && y.format != Format::f32)
    return {StatusCode::unsupported, "y: cuBLAS needs it in the format of x, or f32"};
  if (call.y.empty()) return {};
  detail::gpu::flatten_rows(call.x, call.y);
  TKERN_TRY(detail::gpu::check_blas_matrix("x", call.x));
  TKERN_TRY(detail::gpu::check_blas_matrix("y", call.y));
  if (call.bias.present()) {
    detail::ConvertCall spread{call.y, call.y, {}, {}};
    spread.source = {call.bias.data,
                     call.bias.format,
                     4,
                     {call.y.extents[0], call.y.extents[1], call.y.extents[2], call.y.width()},
                     {}};
    TKERN_TRY(detail::gpu::run<detail::floats_of<X>>(spread, stream));
  }
  return detail::gpu::multiply_in_f32(call, blas);
}

}  // namespace tkern::cuda
