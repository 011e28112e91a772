// The adapter for Thrust, which only nvcc compiles.
#include <calibrant/adapt/thrust.cuh>
#include <calibrant/token_stats.hpp>

#include "../conformance/harness.hpp"

namespace conformance::thrust_cases {

CASE("Thrust's vectors and CUDA's bfloat16 are used where they lie") {
  const thrust::device_vector<__nv_bfloat16> logits(4, __float2bfloat16(1));
  const thrust::device_vector<int> tokens(1, 2);
  thrust::device_vector<float> logprobs(1);
  check_cuda(cudaDeviceSynchronize());
  token_stats{}(rig.on, reshape(logits, {1, 4}), tokens, output::logprobs = logprobs).get();
  const thrust::host_vector<float> copied = logprobs;
  expect_near({*as_view(copied).data()}, {-1.386294});
}

}  // namespace conformance::thrust_cases
