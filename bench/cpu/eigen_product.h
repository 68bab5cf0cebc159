#pragma once

#include <cstdint>

namespace bench {

/// y = x . weight^T in Eigen, on compact row-major f32.
void eigen_product(const void* x, const void* weight, void* y, int64_t rows, int64_t inputs, int64_t outputs,
                   int threads);

}  // namespace bench
