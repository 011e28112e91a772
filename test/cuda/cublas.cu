// cuBLAS's product against a plain one, alone and in a head.
#include <array>

#include <calibrant/adapt/cublas_product.cuh>
#include <calibrant/head.hpp>

#include "../conformance/distribution_reference.hpp"
#include "../conformance/harness.hpp"
#include "../conformance/plain_product.hpp"

namespace conformance::cublas_cases {
namespace {

struct owned_product : cublas_product {
  owned_product() : cublas_product{} { detail::check_cublas(cublasCreate(&handle)); }
  ~owned_product() { static_cast<void>(cublasDestroy(handle)); }
  owned_product(const owned_product&) = delete;
  owned_product& operator=(const owned_product&) = delete;
};

/// Each line has room to spare. Products of these numbers, and their sums, are exact in float.
template <class T>
struct padded_matrix {
  array_of<T> memory;
  array_of<T> all;

  padded_matrix(test_rig& rig, int rows, int columns, bool by_rows)
      : memory(rig.put<T>(reference::drawn(1, static_cast<unsigned>((rows + 2) * (columns + 2))))),
        all(memory.data(), {rows, columns},
            by_rows ? dimensions{columns + 2, 1} : dimensions{1, rows + 2}) {}
};

/// The log-probs and the two gradients of 21 rows, in chunks of 8. The logits' sums are exact.
template <class T, class Product>
std::array<numbers, 3> run_head(test_rig& rig, const Product& product) {
  constexpr std::size_t rows = 21;
  constexpr std::size_t size = 24;
  constexpr std::size_t vocabulary = 203;
  numbers tokens;
  for (std::size_t row = 0; row < rows; ++row) tokens.push_back(10.0 * static_cast<double>(row));
  const auto logprobs = rig.blank<float>({rows});
  const auto of_hidden = rig.blank<T>({rows, size});
  const auto of_weight = rig.blank<float>({vocabulary, size});
  const head model(product, rig.put<T>(reference::drawn(2, rows * size, 0.125), {rows, size}),
                   rig.put<T>(reference::drawn(3, vocabulary * size, 0.125), {vocabulary, size}),
                   {.chunk_rows = 8});
  model.stats(rig.on, rig.put<std::int64_t>(tokens), output::logprobs = logprobs,
              column::logprobs_gradient = rig.put<float>(reference::drawn(4, rows, 0.125)),
              output::hidden_gradient = of_hidden, output::weight_gradient = of_weight);
  return {rig.get(logprobs), rig.get(of_hidden), rig.get(of_weight)};
}

/// The gradients' sums are in another order, which may move one across a rounding of T.
template <class T>
void compare_heads(test_rig& rig, double last_place) {
  const auto got = run_head<T, cublas_product>(rig, owned_product());
  const auto wanted = run_head<T>(rig, plain_product{});
  expect_near(got[0], wanted[0]);
  expect_near(got[1], wanted[1], {1e-5, last_place});
  expect_near(got[2], wanted[2], {1e-5});
}

}  // namespace

CASE("cuBLAS multiplies bfloat16 into float, in every layout") {
  const owned_product product;
  for (const auto& [rows, depth, columns] :
       {std::array{2, 3, 4}, {1, 3, 4}, {2, 1, 4}, {2, 3, 1}}) {
    for (unsigned choice = 0; choice < 16; ++choice) {
      const array_of<const bfloat16> a = padded_matrix<bfloat16>(rig, rows, depth, choice & 1U).all;
      const array_of<const bfloat16> b =
          padded_matrix<bfloat16>(rig, depth, columns, choice & 2U).all;
      const padded_matrix<float> got(rig, rows, columns, choice & 4U);
      const padded_matrix<float> wanted(rig, rows, columns, choice & 4U);
      product(rig.on, a, b, got.all, 0.5F, choice & 8U);
      plain_product{}(rig.on, a, b, wanted.all, 0.5F, choice & 8U);
      expect_equal(rig.get(got.memory), rig.get(wanted.memory));
    }
  }
}

CASE("a head on cuBLAS gives what it does on a plain product, in each type") {
  compare_heads<float>(rig, 0);
  compare_heads<float16>(rig, 0x1p-10);
  compare_heads<bfloat16>(rig, 0x1p-7);
}

}  // namespace conformance::cublas_cases
