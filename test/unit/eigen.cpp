#include <calibrant/adapt/eigen.hpp>

#include "adapted.hpp"
#include "catch.hpp"

using namespace calibrant;

namespace {

template <class Matrix>
bool is_viewed_in_place(Matrix&& matrix) {
  return aliases(
      as_view(matrix), matrix.rows(), matrix.cols(), [&](index_t row, index_t column) -> auto& {
        return matrix.coeffRef(row, column);
      });
}

template <class Array>
constexpr bool owns = adapter<Array>::owns;

}  // namespace

TEST_CASE("Eigen matrices, blocks and maps are viewed in place") {
  Eigen::MatrixXf by_column(4, 5);
  Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> by_row(4, 5);
  CHECK(is_viewed_in_place(by_column));
  CHECK(is_viewed_in_place(by_row));
  CHECK(is_viewed_in_place(by_column.block(1, 2, 3, 2)));
  CHECK(is_viewed_in_place(by_row.block(1, 2, 3, 2)));
  CHECK(is_viewed_in_place(by_column.transpose()));
  CHECK(is_viewed_in_place(by_column.array()));
  CHECK(is_viewed_in_place(Eigen::Ref<Eigen::MatrixXf>(by_column.leftCols(2))));
  using strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  CHECK(
      is_viewed_in_place(Eigen::Map<Eigen::MatrixXf, 0, strides>(by_column.data(), 2, 3, {7, 2})));
}

TEST_CASE("an Eigen vector has one dimension, even if it is a strided row") {
  Eigen::MatrixXf matrix(4, 5);
  const auto row = as_view(matrix.row(2));
  CHECK(row.data() == &matrix(2, 0));
  CHECK((row.shape() == dimensions{5} && row.strides() == dimensions{4}));
  const auto column = as_view(matrix.col(1));
  CHECK((column.shape() == dimensions{4} && column.strides() == dimensions{1}));
}

TEST_CASE("Eigen's half floats are viewed as ours, and const stays const") {
  const Eigen::Matrix<Eigen::half, 1, 1> half(Eigen::half(1.5F));
  const Eigen::Matrix<Eigen::bfloat16, 1, 1> brain(Eigen::bfloat16(-3.0F));
  const view<const float16> of_half = as_view(half);
  const view<const bfloat16> of_brain = as_view(brain);
  CHECK(static_cast<float>(*of_half.data()) == 1.5F);
  CHECK(static_cast<float>(*of_brain.data()) == -3.0F);
  STATIC_REQUIRE(std::is_same_v<decltype(as_view(half)), view<const float16>>);
  STATIC_REQUIRE(owns<Eigen::MatrixXf> && !owns<Eigen::Map<Eigen::MatrixXf>>);
}
