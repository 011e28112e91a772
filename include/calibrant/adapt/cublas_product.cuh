// cuBLAS's matrix product, for a `head` on the GPU. Link with cuBLAS.
#pragma once

#include <climits>
#include <type_traits>

#include <cublas_v2.h>

#include <calibrant/core/half.hpp>
#include <calibrant/core/math.hpp>
#include <calibrant/core/view.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

template <class T>
inline constexpr cudaDataType cuda_type_of = std::is_same_v<T, float>     ? CUDA_R_32F
                                             : std::is_same_v<T, float16> ? CUDA_R_16F
                                                                          : CUDA_R_16BF;

/// A matrix as cuBLAS takes it: by columns, or as the transpose of that.
struct blas_layout {
  bool by_columns;
  int leading;

  template <class T>
  static blas_layout of(const view<T, device_memory>& matrix) {
    for (const int inner : {0, 1}) {
      const index_t length = math::max<index_t>(matrix.shape()[inner], 1);
      const index_t leading = matrix.shape()[1 - inner] > 1 ? matrix.strides()[1 - inner] : length;
      const bool adjacent = matrix.strides()[inner] == 1 || length == 1;
      if (adjacent && leading >= length && math::max(leading, matrix.shape()[1 - inner]) <= INT_MAX)
        return {inner == 0, static_cast<int>(leading)};
    }
    fail("cuBLAS needs adjacent rows or columns, and sizes below 2^31, but a matrix has shape ",
         to_text(matrix.shape()), " and strides ", to_text(matrix.strides()));
  }
};

inline void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(message("cuBLAS failed: ", cublasGetStatusString(status)));
}

}  // namespace detail

/// It has run only on a mock of cuBLAS. Each product sets the handle's stream.
struct cublas_product {
  /// The caller's handle, in its default pointer mode.
  cublasHandle_t handle;

  /// Sets c to scale · a · b, plus c itself if `add`.
  template <class Backend, class T, class Result>
  void operator()(Backend& on, const view<const T, device_memory>& a,
                  const view<const T, device_memory>& b, const view<Result, device_memory>& c,
                  float scale, bool add) const {
    // A result that lies by rows is the transpose of bᵀ · aᵀ.
    const auto [by_columns, leading] = detail::blas_layout::of(c);
    const auto& left = by_columns ? a : b;
    const auto& right = by_columns ? b : a;
    const auto of_left = detail::blas_layout::of(left);
    const auto of_right = detail::blas_layout::of(right);
    const float keep = add ? 1 : 0;
    detail::check_cublas(cublasSetStream(handle, on.stream()));
    detail::check_cublas(cublasGemmEx(
        handle, of_left.by_columns == by_columns ? CUBLAS_OP_N : CUBLAS_OP_T,
        of_right.by_columns == by_columns ? CUBLAS_OP_N : CUBLAS_OP_T,
        static_cast<int>(c.shape()[by_columns ? 0 : 1]),
        static_cast<int>(c.shape()[by_columns ? 1 : 0]), static_cast<int>(a.shape()[1]), &scale,
        left.data(), detail::cuda_type_of<T>, of_left.leading, right.data(),
        detail::cuda_type_of<T>, of_right.leading, &keep, c.data(), detail::cuda_type_of<Result>,
        leading, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
