// The suite on a GPU.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "on_stream.cuh"

namespace conformance {

inline std::vector<variant<backend_type>> variants() {
  int devices = 0;
  const cudaError_t found = cudaGetDeviceCount(&devices);
  const std::string why_skipped =
      devices > 0 ? "" : std::string("there is no GPU: ") + cudaGetErrorString(found);
  return {{"cuda", why_skipped, [] { return std::make_unique<backend_type>(new_stream()); }}};
}

}  // namespace conformance
