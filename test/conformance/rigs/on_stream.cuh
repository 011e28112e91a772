// What the rigs for a GPU and for its mock share.
#pragma once

#include <calibrant/backend/cuda.cuh>

#include "variant.hpp"

namespace conformance {

using backend_type = calibrant::backend::cuda;

inline void check_cuda(cudaError_t code) {
  calibrant::detail::check_cuda(code, "run the test");
}

/// One that the default stream does not wait for.
inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline void copy_bytes(backend_type& on, void* target, const void* source, std::size_t bytes) {
  check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, on.stream()));
  check_cuda(cudaStreamSynchronize(on.stream()));
}

}  // namespace conformance
