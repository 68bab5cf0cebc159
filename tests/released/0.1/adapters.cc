// The adapters of release 0.1.
#include "expect.h"
#include "tkern/adapters/eigen.h"
#include "tkern/adapters/eigen_thread_pool.h"
#include "tkern/adapters/openmp.h"

int main() {
  Eigen::Matrix<float, 2, 3, Eigen::RowMajor> rows;
  Eigen::MatrixXf columns(2, 3);
  EXPECT(tkern::view(rows).extents[0] == 2 && tkern::transposed_view(columns).extents[0] == 3);
  Eigen::ThreadPool pool(2);
  EXPECT(tkern::eigen_executor(pool).threads == 2);
  EXPECT(tkern::openmp_executor(3).threads == 3 && tkern::openmp_executor().threads >= 1);
}
