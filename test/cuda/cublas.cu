// cuBLAS's product against a plain one. The numbers are small and whole, so both are exact.
#include <calibrant/adapt/cublas_product.cuh>

#include "../conformance/harness.hpp"
#include "../conformance/plain_product.hpp"

namespace conformance::cublas_cases {

CASE("cuBLAS multiplies bfloat16 into float, by rows and by columns") {
  cublasHandle_t handle = nullptr;
  detail::check_cublas(cublasCreate(&handle));
  const auto rows = rig.put<bfloat16>({1, 2, 3, 4, 5, 6}, {2, 3});
  const array_of<const bfloat16> a = rows;
  const array_of<const bfloat16> b(rig.put<bfloat16>({1, 0, -1, 2, 7, 3}).data(), {3, 2}, {1, 3});
  const auto got = rig.blank<float>({2, 2});
  const auto wanted = rig.blank<float>({2, 2});
  cublas_product{handle}(rig.on, a, b, got, 0.5F, true);
  plain_product{}(rig.on, a, b, wanted, 0.5F, true);
  expect_equal(rig.get(got), rig.get(wanted));
  detail::check_cublas(cublasDestroy(handle));
}

}  // namespace conformance::cublas_cases
