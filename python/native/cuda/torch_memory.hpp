// GPU memory from PyTorch's cache, which may hold all of a card's that is not in use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace native {

/// An allocator for the CUDA back end. Neither it nor its deleters need the GIL to be held.
struct torch_memory {
  int device;
  std::uintptr_t stream;

  std::shared_ptr<void> operator()(std::size_t bytes) const;

  /// Gives PyTorch the blocks whose deleters have run.
  static void hand_back();
};

}  // namespace native
