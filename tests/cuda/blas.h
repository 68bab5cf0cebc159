// One cuBLAS handle for all the tests.
#pragma once

#include <cublas_v2.h>
#include <gtest/gtest.h>

#include "cuda/mirror.h"

namespace tkern::test {

/// On test_stream().
inline cublasHandle_t test_blas() {
  static cublasHandle_t blas = nullptr;
  if (blas == nullptr) {
    EXPECT_EQ(cublasCreate(&blas), CUBLAS_STATUS_SUCCESS);
    EXPECT_EQ(cublasSetStream(blas, test_stream()), CUBLAS_STATUS_SUCCESS);
  }
  return blas;
}

}  // namespace tkern::test
