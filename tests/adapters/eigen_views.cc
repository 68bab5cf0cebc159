#include <gtest/gtest.h>

#include <string>
#include <type_traits>
#include <utility>

#include "tkern/adapters/eigen.h"
#include "tkern/norm.h"

namespace tkern {
namespace {

template <class T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Rows<float> normalized_rows(Rows<float> x, const Eigen::VectorXf& weight) {
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    const float rms = std::sqrt(x.row(row).squaredNorm() / static_cast<float>(x.cols()) + 1e-6F);
    x.row(row) = x.row(row).cwiseProduct(weight.transpose()) / rms;
  }
  return x;
}

template <class Dense>
using ViewOf = decltype(view(std::declval<Dense>()));
static_assert(std::is_same_v<ViewOf<Rows<float>&>, View<float, 2>>);
static_assert(std::is_same_v<ViewOf<const Rows<float>&>, View<const float, 2>>);
static_assert(std::is_same_v<ViewOf<Eigen::Map<const Rows<float>>>, View<const float, 2>>);
static_assert(std::is_same_v<ViewOf<Eigen::Ref<Rows<float>>>, View<float, 2>>);
static_assert(std::is_same_v<ViewOf<Eigen::ArrayXf&>, View<float, 1>>);
static_assert(std::is_same_v<ViewOf<Eigen::RowVectorXf&>, View<float, 1>>);

TEST(EigenView, BlockIsNormalizedInPlaceAndItsSurroundingsStay) {
  Rows<float> x = Rows<float>::Random(7, 50);
  const Eigen::VectorXf weight = Eigen::VectorXf::Random(33);
  Rows<float> expected = x;
  expected.block(2, 5, 4, 33) = normalized_rows(x.block(2, 5, 4, 33), weight);
  const auto block = view(x.block(2, 5, 4, 33));
  EXPECT_EQ(block.data, &x(2, 5));
  ASSERT_TRUE(rms_norm(block, view(weight), block).ok());
  EXPECT_TRUE(x.isApprox(expected, 1e-6F));
}

TEST(EigenView, ColumnsOfAColumnMajorMatrixAreTheRows) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(33, 5);
  const Eigen::VectorXf weight = Eigen::VectorXf::Random(33);
  Eigen::MatrixXf y(33, 5);
  ASSERT_TRUE(rms_norm(transposed_view(x), view(weight), transposed_view(y)).ok());
  EXPECT_TRUE(y.transpose().isApprox(normalized_rows(x.transpose(), weight), 1e-6F));

  Eigen::VectorXf column(33);
  ASSERT_TRUE(rms_norm(transposed_view(x.col(3)), view(weight), transposed_view(column)).ok());
  EXPECT_TRUE(column == y.col(3));
  EXPECT_EQ(view(x.transpose()).extents[0], 5);
}

TEST(EigenView, MapKeepsItsOuterStride) {
  float data[24] = {};
  const auto result = view(Eigen::Map<Rows<float>, 0, Eigen::OuterStride<>>(data, 3, 5, {8}));
  EXPECT_EQ(result.data, data);
  EXPECT_EQ(std::make_pair(result.extents[0], result.extents[1]), std::make_pair(int64_t{3}, int64_t{5}));
  EXPECT_EQ(std::make_pair(result.strides[0], result.strides[1]), std::make_pair(int64_t{8}, int64_t{1}));
}

TEST(EigenView, HalfTypesNeedNoCast) {
  Rows<Eigen::half> x = Rows<Eigen::half>::Constant(2, 9, Eigen::half(4.0F));
  const auto weight = Eigen::VectorX<Eigen::bfloat16>::Constant(9, Eigen::bfloat16(1.5F)).eval();
  ASSERT_TRUE(rms_norm(view(x), view(weight), view(x)).ok());
  EXPECT_EQ(static_cast<float>(x(1, 8)), 1.5F);
}

TEST(EigenView, StridedVectorIsRefused) {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Ones(4, 6);
  Eigen::VectorXf y = Eigen::VectorXf::Zero(6);
  const Status status = rms_norm(view(x.row(1)), view(Eigen::VectorXf::Ones(6).eval()), view(y));
  EXPECT_EQ(status.code(), StatusCode::invalid_argument);
  EXPECT_EQ(std::string(status.message()).substr(0, 2), "x:");
  EXPECT_TRUE(y.isZero());
}

}  // namespace
}  // namespace tkern
