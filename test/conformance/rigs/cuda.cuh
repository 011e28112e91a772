// The suite on a GPU, on a stream that the default stream does not wait for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <calibrant/backend/cuda.cuh>

#include "variant.hpp"

namespace conformance {

using backend_type = calibrant::backend::cuda;

inline void check_cuda(cudaError_t code) {
  calibrant::detail::check_cuda(code, "run the test");
}

inline std::vector<variant<backend_type>> variants() {
  int devices = 0;
  const cudaError_t found = cudaGetDeviceCount(&devices);
  const std::string why_skipped =
      devices > 0 ? "" : std::string("there is no GPU: ") + cudaGetErrorString(found);
  return {{"cuda", why_skipped, [] {
             cudaStream_t stream = nullptr;
             check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
             return std::make_unique<backend_type>(stream);
           }}};
}

inline void copy_bytes(backend_type& on, void* target, const void* source, std::size_t bytes) {
  check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, on.stream()));
  check_cuda(cudaStreamSynchronize(on.stream()));
}

}  // namespace conformance
