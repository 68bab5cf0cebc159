// Each macro selects a mistake that must not compile.
#include "tkern/adapters/eigen.h"

void misuse(Eigen::Matrix3f& columns, Eigen::Matrix<float, 3, 3, Eigen::RowMajor>& rows) {
#if defined(COLUMN_MAJOR)
  tkern::view(columns);
#elif defined(ROW_MAJOR)
  tkern::transposed_view(rows);
#elif defined(EXPRESSION)
  tkern::view(rows + rows);
#endif
  tkern::transposed_view(columns);
  tkern::view(rows);
}
