#include "eigen_product.h"

#include <Eigen/Core>

namespace bench {

void eigen_product(const void* x, const void* weight, void* y, int64_t rows, int64_t inputs, int64_t outputs,
                   int threads) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Eigen::setNbThreads(threads);
  Matrix::Map(static_cast<float*>(y), rows, outputs).noalias() =
      Matrix::Map(static_cast<const float*>(x), rows, inputs) *
      Matrix::Map(static_cast<const float*>(weight), outputs, inputs).transpose();
}

}  // namespace bench
