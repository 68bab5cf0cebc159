// Eigen's matrices, arrays, maps, refs and blocks as views. Nothing is copied. For Eigen 3.4 and 5.
#pragma once

#include <Eigen/Core>
#include <type_traits>

#include "tkern/core/view.h"

namespace tkern {
namespace detail {

template <class Dense, class Plain = std::remove_cv_t<std::remove_reference_t<Dense>>>
using IfEigen = std::enable_if_t<std::is_base_of_v<Eigen::DenseBase<Plain>, Plain>, Plain>;

/// The memory as it lies: [outer, inner], or [size] for a vector.
template <class Dense>
TKERN_FN auto storage_view(Dense& dense) {
  static_assert((Dense::Flags & Eigen::DirectAccessBit) != 0,
                "this Eigen expression has no memory to view: evaluate it into a matrix first");
  if constexpr (Dense::IsVectorAtCompileTime) {
    return view(dense.data(), {dense.size()}, {dense.innerStride()});
  } else {
    return view(dense.data(), {dense.outerSize(), dense.innerSize()},
                {dense.outerStride(), dense.innerStride()});
  }
}

}  // namespace detail

/// A row-major matrix as [rows, cols], or a vector of either orientation as [size]. The view is const if
/// the matrix is. Operations refuse one whose inner stride is not 1.
template <class Dense, class Plain = detail::IfEigen<Dense>>
TKERN_FN auto view(Dense&& dense) {
  static_assert(Plain::IsVectorAtCompileTime || Plain::IsRowMajor,
                "this matrix is column-major: tkern::transposed_view gives it as [cols, rows]");
  return detail::storage_view(dense);
}

/// A column-major matrix as [cols, rows]: each of its columns is a row to the kernels.
template <class Dense, class Plain = detail::IfEigen<Dense>>
TKERN_FN auto transposed_view(Dense&& dense) {
  static_assert(!Plain::IsRowMajor, "this matrix is row-major: tkern::view gives it as [rows, cols]");
  if constexpr (Plain::IsVectorAtCompileTime) {
    return view(dense.data(), {1, dense.size()}, {0, dense.innerStride()});
  } else {
    return detail::storage_view(dense);
  }
}

}  // namespace tkern
