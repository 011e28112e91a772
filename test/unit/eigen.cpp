#include <cmath>
#include <vector>

#include <unsupported/Eigen/CXX11/Tensor>

#include <calibrant/adapt/eigen.hpp>
#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/token_stats.hpp>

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

template <class Given, class Expected>
bool is_exactly(const Given& given, const Expected& expected) {
  static_assert(std::is_same_v<Given, Expected>);
  return given.rows() == expected.rows() && given.cols() == expected.cols() &&
         given.matrix() == expected.matrix();
}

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

TEST_CASE("Eigen tensors and their maps are viewed in place") {
  Eigen::Tensor<float, 3> by_column(2, 3, 4);
  const Eigen::TensorMap<Eigen::Tensor<float, 3, Eigen::RowMajor>> by_row(by_column.data(), 2, 3,
                                                                          4);
  Eigen::TensorFixedSize<float, Eigen::Sizes<2, 3>> fixed;
  CHECK((as_view(by_column).data() == by_column.data() && as_view(by_row).data() == by_row.data()));
  CHECK(as_view(by_column).shape() == dimensions{2, 3, 4});
  CHECK(as_view(by_column).strides() == dimensions{1, 2, 6});
  CHECK(as_view(by_row).strides() == dimensions{12, 4, 1});
  CHECK(aliases(
      as_view(fixed), 2, 3, [&](index_t i, index_t j) -> auto& { return fixed(i, j); }));
  STATIC_REQUIRE(owns<decltype(fixed)> && !owns<std::remove_const_t<decltype(by_row)>>);
}

TEST_CASE("a tensor of logits may be an expression") {
  backend::cpu on;
  Eigen::Tensor<double, 3> odds(1, 2, 2);
  odds.setValues({{{1, 3}, {4, 1}}});
  Eigen::MatrixXf logprobs(1, 2);
  token_stats{}(on, odds.log().cast<float>(), Eigen::MatrixXi::Ones(1, 2),
                output::logprobs = logprobs)
      .get();
  CHECK_THAT(logprobs(0, 0), WithinAbs(std::log(0.75), 1e-6));
  CHECK_THAT(logprobs(0, 1), WithinAbs(std::log(0.2), 1e-6));
}

TEST_CASE("the rows of an Eigen matrix of rewards are the groups, in either order") {
  backend::cpu on;
  const pipeline centred(advantage::dr_grpo{});
  using by_rows = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Eigen::MatrixXf rewards{{3, 0, 0}, {1, 2, 6}}, expected{{2, -1, -1}, {-2, -1, 3}};
  const batch data(column::reward = rewards);
  CHECK(is_exactly(centred(on, data), expected));
  const auto shifted = (rewards.transpose().array() + 1).transpose();
  CHECK(centred(on, batch(column::reward = shifted)).matrix() == expected);
  CHECK(is_exactly(centred(on, batch(column::reward = by_rows(rewards.cast<double>()))),
                   by_rows(expected.cast<double>())));

  // Eigen 3.4 misreports the memory of these views.
  const Eigen::MatrixXf table{{9, 9, 9, 9, 9, 9}, {3, 0, 0, 1, 2, 6}};
  const auto folded = table.row(1).reshaped<Eigen::RowMajor>(2, 3);
  CHECK(centred(on, batch(column::reward = folded)) == expected);
  CHECK(centred(on, batch(column::reward = folded.array())).matrix() == expected);
  STATIC_REQUIRE(!adapter<decltype(table.reshaped(4, 3))>::owns);  // needs no copy
  const auto backwards = rewards(Eigen::seqN(1, 2, -1), Eigen::seqN(0, 3));
  CHECK(centred(on, batch(column::reward = backwards)) == expected.colwise().reverse());

  // Whatever is flat, or has a row for each rollout, counts prompt by prompt.
  Eigen::VectorXf flat(6);
  centred(on, data, flat).get();
  CHECK(flat == expected.reshaped<Eigen::RowMajor>());
  const pipeline on_tokens(centred, advantage::broadcast{});
  const batch masked(column::reward = rewards, column::mask = Eigen::MatrixXi::Ones(6, 2));
  CHECK(is_exactly(on_tokens(on, masked), Eigen::MatrixXf(flat.replicate(1, 2))));

  group_index groups(on, fixed_groups{.rollouts = 6, .size = 3});
  CHECK(is_exactly(centred(on, batch(groups, column::reward = rewards)), expected));
  Eigen::MatrixXf transposed(3, 2);
  CHECK_THROWS_WITH(centred(on, data, transposed),
                    "advantages has 2 rollouts a prompt, but reward has 3");
  CHECK_THROWS_WITH(batch(groups, column::reward = transposed),
                    StartsWith("reward has shape [3, 2], so its rows are the groups"));
  CHECK(batch(groups, column::reward = Eigen::MatrixXf::Ones(6, 1)).rollouts() == 6);
  groups.assign(on, Eigen::Vector2i(0, 1).replicate<3, 1>());
  CHECK_THROWS_WITH(batch(groups, column::reward = rewards),
                    StartsWith("reward has shape [2, 3], so its rows are the groups"));
}

TEST_CASE("a batch keeps an expression's values, and a result is like the batch's arrays") {
  backend::cpu on;
  const pipeline summed(advantage::discounted_return{.gamma = 1});
  const auto make_batch = [] {
    Eigen::Tensor<float, 2> rewards(1, 2);
    rewards.setValues({{1, 2}});
    return batch(column::token_rewards = rewards + rewards);
  };
  const auto returns = summed(on, make_batch());
  STATIC_REQUIRE(std::is_same_v<decltype(returns), const Eigen::Tensor<float, 2>>);
  CHECK((returns.dimension(0) == 1 && returns(0, 0) == 6 && returns(0, 1) == 4));

  const std::vector<int> offsets{0, 2, 3};
  const batch packed(column::offsets = offsets,
                     column::token_rewards = Eigen::RowVector3d(1, 2, 4));
  CHECK(is_exactly(summed(on, packed), Eigen::RowVectorXd{{3, 2, 4}}));

  const std::vector<float> plain{1, 2, 4, 8};
  CHECK(summed(on, batch(column::token_rewards = reshape(plain, {2, 2}))) ==
        std::vector<float>{3, 2, 12, 8});
}
