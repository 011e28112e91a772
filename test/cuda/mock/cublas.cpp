// Matrices lie by columns, and the product takes its turn on the handle's stream.
#include <algorithm>

#include <calibrant/core/half.hpp>

#include "cublas_v2.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace {

/// Calls `use` with the element at that place, in its own type.
float element(const void* matrix, cudaDataType type, int place, const auto& use) {
  void* const data = const_cast<void*>(matrix);
  if (type == CUDA_R_16F) return use(static_cast<calibrant::float16*>(data)[place]);
  if (type == CUDA_R_16BF) return use(static_cast<calibrant::bfloat16*>(data)[place]);
  return use(static_cast<float*>(data)[place]);
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "an invalid value";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t /*compute*/, cublasGemmAlgo_t /*algorithm*/) {
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  if (lda < std::max(1, plain_a ? m : k) || ldb < std::max(1, plain_b ? k : n) ||
      ldc < std::max(1, m) || b_type != a_type || (c_type != a_type && c_type != CUDA_R_32F)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const float scale = *static_cast<const float*>(alpha);
  const float keep = *static_cast<const float*>(beta);
  mock::enqueue(handle->stream, [=] {
    const auto read = [](auto value) { return static_cast<float>(value); };
    for (int i = 0; i < m * n; ++i) {
      const int row = i % m;
      const int column = i / m;
      float sum = 0;
      for (int j = 0; j < k; ++j) {
        sum += element(a, a_type, plain_a ? row + j * lda : j + row * lda, read) *
               element(b, b_type, plain_b ? j + column * ldb : column + j * ldb, read);
      }
      element(c, c_type, row + column * ldc, [&]<class T>(T& target) {
        return read(target = T(scale * sum + (keep == 0 ? 0 : keep * read(target))));
      });
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
