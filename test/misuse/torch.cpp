// As misuse.cpp, for libtorch's tensors.
#include <calibrant/adapt/torch.hpp>

using namespace calibrant;

index_t size_of(const at::TensorBase& tensor) {
#if MISUSE == 1  // pass torch_input<float>(tensor) or torch_output<float>(tensor)
  return as_view(tensor).size();
#elif MISUSE == 2  // a view of a temporary tensor could dangle
  return torch_input<float>(tensor.contiguous()).size();
#else
  return torch_input<float>(tensor).size();
#endif
}
