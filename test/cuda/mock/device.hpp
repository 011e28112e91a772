// The mock's device, as its streams use it.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cuda_runtime.h"

namespace mock {

/// For what would hang a GPU, or give undefined results.
inline void require(bool holds, const char* otherwise) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "mock CUDA: %s\n", otherwise));
  std::abort();
}

/// Null if the device has no room.
void* allocate(std::size_t bytes);
void deallocate(void* block);
bool is_on_device(const void* address);

/// Device memory can be touched only while one of these lives.
struct device_access {
  device_access();
  ~device_access();
  device_access(const device_access&) = delete;
  device_access& operator=(const device_access&) = delete;
};

/// A copy of a kernel's parameters, in which each pointer to host memory leads nowhere.
std::vector<uint4> as_device_sees(const void* parameters, std::size_t bytes);

void run_grid(const cudaLaunchConfig_t& shape, erased_kernel kernel, const void* parameters);

}  // namespace mock
