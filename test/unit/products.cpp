// The matrix products, in every layout, against a plain loop. A host function stands in for
// cuBLAS's, as its manual defines it: that checks our arguments, and nothing of a GPU.
#include <vector>

#include <calibrant/adapt/eigen_product.hpp>

#include "catch.hpp"

#if __has_include(<cublas_v2.h>)
#include <calibrant/adapt/cublas_product.cuh>
#endif

using namespace calibrant;

namespace {

/// Small whole numbers, so that every sum is exact. A line has room to spare.
template <class T, class Space>
struct padded_matrix {
  std::vector<T> values;
  view<T, Space> all;

  padded_matrix(index_t rows, index_t columns, bool by_rows)
      : values(static_cast<std::size_t>((rows + 2) * (columns + 2))) {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = T(static_cast<float>(i * i % 7) - 2);
    all = {values.data(),
           {rows, columns},
           by_rows ? dimensions{columns + 2, 1} : dimensions{1, rows + 2}};
  }
  [[nodiscard]] float at(index_t row, index_t column) const {
    return static_cast<float>(all.data()[row * all.strides()[0] + column * all.strides()[1]]);
  }
};

template <class T, class Space>
int wrong_elements(const auto& product, auto& on, index_t rows, index_t depth, index_t columns) {
  int wrong = 0;
  for (unsigned choice = 0; choice < 16; ++choice) {
    const padded_matrix<T, Space> a(rows, depth, (choice & 1U) != 0);
    const padded_matrix<T, Space> b(depth, columns, (choice & 2U) != 0);
    const padded_matrix<float, Space> c(rows, columns, (choice & 4U) != 0);
    const padded_matrix<float, Space> before(rows, columns, (choice & 4U) != 0);
    const bool add = (choice & 8U) != 0;
    product(on, view<const T, Space>(a.all), view<const T, Space>(b.all), c.all, 0.5F, add);
    for (index_t i = 0; i < rows * columns; ++i) {
      float sum = add ? before.at(i / columns, i % columns) : 0;
      for (index_t k = 0; k < depth; ++k) sum += a.at(i / columns, k) * b.at(k, i % columns) / 2;
      wrong += c.at(i / columns, i % columns) != sum ? 1 : 0;
    }
  }
  return wrong;
}

}  // namespace

TEST_CASE("Eigen's product is exact across its tiles") {
  backend::cpu on;
  CHECK(wrong_elements<float, host_memory>(eigen_product{}, on, 515, 3, 2) == 0);
  CHECK(wrong_elements<float, host_memory>(eigen_product{}, on, 1, 2, 515) == 0);
  CHECK(wrong_elements<bfloat16, host_memory>(eigen_product{}, on, 2, 2051, 1) == 0);
}

#if __has_include(<cublas_v2.h>)
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// readability-named-parameter)
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) {
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t) {
  return "an invalid value";
}

cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type,
                            int lda, const void* b, cudaDataType b_type, int ldb, const void* beta,
                            void* c, cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t) {
  if (lda < (op_a == CUBLAS_OP_N ? m : k) || ldb < (op_b == CUBLAS_OP_N ? k : n) || ldc < m ||
      a_type != CUDA_R_16BF || b_type != a_type || c_type != CUDA_R_32F ||
      compute != CUBLAS_COMPUTE_32F)
    return CUBLAS_STATUS_INVALID_VALUE;
  const auto at = [](const void* matrix, cublasOperation_t op, int leading, int row, int column) {
    return static_cast<float>(static_cast<const bfloat16*>(
        matrix)[op == CUBLAS_OP_N ? row + column * leading : column + row * leading]);
  };
  for (int i = 0; i < m * n; ++i) {
    float sum = 0;
    for (int j = 0; j < k; ++j) sum += at(a, op_a, lda, i % m, j) * at(b, op_b, ldb, j, i / m);
    float& target = static_cast<float*>(c)[i % m + i / m * ldc];
    target = *static_cast<const float*>(alpha) * sum + *static_cast<const float*>(beta) * target;
  }
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// readability-named-parameter)

namespace {
struct default_stream {
  static cudaStream_t stream() { return nullptr; }
};
}  // namespace

TEST_CASE("cuBLAS gets the arguments that its manual asks for") {
  default_stream on;
  for (const auto& [rows, depth, columns] : {std::array{2, 3, 4}, {1, 3, 4}, {2, 1, 4}, {2, 3, 1}})
    CHECK(wrong_elements<bfloat16, device_memory>(cublas_product{}, on, rows, depth, columns) == 0);
}
#endif
