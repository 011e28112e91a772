#include <vector>

#if __has_include(<xtensor/views/xview.hpp>)
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/containers/xarray.hpp>
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/views/xstrided_view.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xadapt.hpp>
#include <xtensor/xarray.hpp>
#include <xtensor/xstrided_view.hpp>
#include <xtensor/xtensor.hpp>
#include <xtensor/xview.hpp>
#endif

#include <calibrant/adapt/xtensor.hpp>

#include "adapted.hpp"
#include "catch.hpp"

using namespace calibrant;

namespace {

/// Temporaries go to `as_view` as temporaries, so this also shows that they are accepted.
template <class Matrix>
bool is_viewed_in_place(Matrix&& matrix, index_t rows, index_t columns) {
  const auto element = [&](index_t row, index_t column) -> auto& {
    return matrix(row, column);
  };
  return aliases(as_view(std::forward<Matrix>(matrix)), rows, columns, element);
}

}  // namespace

TEST_CASE("xtensor containers, adaptors and views are viewed in place") {
  auto by_row = xt::xtensor<float, 2>::from_shape({4, 5});
  auto by_column = xt::xtensor<double, 2, xt::layout_type::column_major>::from_shape({4, 5});
  auto any_rank = xt::xarray<float>::from_shape({2, 3, 4});
  auto thin = xt::xtensor<float, 2>::from_shape({1, 5});
  std::vector<float> memory(6);
  auto adapted = xt::adapt(memory, std::vector<std::size_t>{2, 3});

  CHECK(is_viewed_in_place(by_row, 4, 5));
  CHECK(is_viewed_in_place(by_column, 4, 5));
  CHECK(is_viewed_in_place(thin, 1, 5));
  CHECK(is_viewed_in_place(adapted, 2, 3));
  CHECK(is_viewed_in_place(xt::view(by_row, xt::range(1, 4), xt::range(0, 5, 2)), 3, 3));
  CHECK(is_viewed_in_place(xt::view(by_row, xt::range(3, 0, -1), xt::all()), 3, 5));
  CHECK(is_viewed_in_place(xt::view(any_rank, 1, xt::all(), xt::range(1, 3)), 3, 2));
  CHECK(is_viewed_in_place(xt::strided_view(any_rank, {xt::all(), 2, xt::all()}), 2, 4));
  STATIC_REQUIRE(adapter<decltype(by_row)>::owns);
}

TEST_CASE("an xarray of too many dimensions is refused") {
  const auto deep = xt::xarray<float>::from_shape({1, 2, 3, 4});
  CHECK_THROWS_WITH(as_view(deep), "a view has at most three dimensions");
}
