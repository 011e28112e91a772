#include <vector>

#if __has_include(<xtensor/views/xview.hpp>)
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/views/xview.hpp>
#else
#include <xtensor/xadapt.hpp>
#include <xtensor/xmanipulation.hpp>
#include <xtensor/xview.hpp>
#endif

#include <calibrant/adapt/xtensor.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/loss.hpp>
#include <calibrant/objective/reinforce.hpp>
#include <calibrant/pipeline.hpp>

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
  CHECK(is_viewed_in_place(xt::reshape_view(by_row, {10, 2}), 10, 2));
  CHECK(is_viewed_in_place(xt::reshape_view<xt::layout_type::column_major>(by_column, {2, 10}), 2,
                           10));
  STATIC_REQUIRE(adapter<decltype(by_row)>::owns);
}

TEST_CASE("an xarray of too many dimensions, or of none, is refused") {
  const auto deep = xt::xarray<float>::from_shape({1, 2, 3, 4});
  CHECK_THROWS_WITH(as_view(deep), "a view has at most three dimensions");
  const xt::xarray<float> unsized;
  CHECK_THROWS_WITH(as_view(unsized), StartsWith("an xarray has no shape"));
}

TEST_CASE("xtensor's expressions are evaluated, and a result is like the batch's arrays") {
  backend::cpu on;
  const pipeline centred(advantage::dr_grpo{});
  const xt::xtensor<float, 2> rewards{{3, 0, 0}, {1, 2, 6}}, expected{{2, -1, -1}, {-2, -1, 3}};
  const auto centre = [&]<class Array>(Array&& array) {
    const batch data(column::reward = std::forward<Array>(array));
    return centred(on, data);
  };
  STATIC_REQUIRE(std::is_same_v<decltype(centre(rewards + 1)), xt::xtensor<float, 2>>);
  CHECK((centre(rewards + 1) == expected));
  CHECK((centre(xt::transpose(xt::xtensor<float, 2>(xt::transpose(rewards)))) == expected));

  // These walk their arrays in another order than memory's.
  const xt::xtensor<float, 2, xt::layout_type::column_major> by_column{{3, 0}, {0, 1}, {2, 6}};
  CHECK((centre(xt::reshape_view(by_column, {2, 3})) == expected));
  const xt::xtensor<float, 1> spaced{3, 9, 0, 9, 0, 9, 1, 9, 2, 9, 6, 9};
  CHECK((centre(xt::reshape_view(xt::view(spaced, xt::range(0, 12, 2)), {2, 3})) == expected));

  const group_index groups(on, xt::arange(6) / 3);
  CHECK((centred(on, batch(groups, column::reward = xt::flatten(by_column))) ==
         xt::flatten(expected)));
}

TEST_CASE("an xarray has groups only if it is a matrix") {
  backend::cpu on;
  const pipeline centred(advantage::dr_grpo{});
  const xt::xarray<float> matrix{{3, 1}}, flat{3, 1};
  STATIC_REQUIRE(
      std::is_same_v<decltype(centred(on, batch(column::reward = flat))), xt::xarray<float>>);
  CHECK((centred(on, batch(column::reward = matrix)) == xt::xarray<float>{{1, -1}}));
  CHECK_THROWS_WITH(centred(on, batch(column::reward = flat)),
                    StartsWith("this call needs groups"));

  // A loss needs none. Its gradient is −advantage / tokens.
  const objective::aggregated loss{objective::reinforce{}};
  const xt::xtensor<float, 2> logprobs{{-1, -1}, {-1, -1}}, slopes{{-0.75, -0.75}, {-0.25, -0.25}};
  CHECK((loss(on, batch(column::advantage = flat, column::logprobs = logprobs)) == slopes));
  CHECK((loss(on, batch(column::advantage = matrix, column::logprobs = logprobs)) == slopes));
}
