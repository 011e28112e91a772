// Advantages for libtorch's CUDA tensors, in order with libtorch's own work on them.
// This file is compiled, and has not been run on a GPU.
#include <c10/cuda/CUDAStream.h>

#include <calibrant/adapt/torch.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/backend/cuda.cuh>
#include <calibrant/pipeline.hpp>

using namespace calibrant;

// Make one for each stream, and keep it between steps, since it holds the scratch memory.
class advantage_estimator {
 public:
  diagnostics operator()(const at::TensorBase& rewards, const at::TensorBase& values,
                         const at::TensorBase& advantages);

 private:
  backend::cuda on_{c10::cuda::getCurrentCUDAStream().stream()};
};

diagnostics advantage_estimator::operator()(const at::TensorBase& rewards,
                                            const at::TensorBase& values,
                                            const at::TensorBase& advantages) {
  const batch data(column::token_rewards = torch_input<float, device_memory>(rewards),
                   column::values = torch_input<float, device_memory>(values));
  const pipeline gae(advantage::gae{.gamma = 0.99, .lambda = 0.95});
  return gae(on_, data, torch_output<float, device_memory>(advantages)).get();
}
