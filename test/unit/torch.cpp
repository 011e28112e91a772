#include <calibrant/adapt/torch.hpp>

#include <cstdint>

// One header an operator, since <torch/torch.h> takes several times as long to compile.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_neg_view.h>
#include <ATen/ops/_nested_tensor_from_tensor_list.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/FakeGuardImpl.h>

#include <calibrant/advantage/gae.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/token_stats.hpp>

#include "adapted.hpp"
#include "catch.hpp"

using namespace calibrant;

namespace {

/// Numbers in [-1, 1] that are all different.
at::Tensor numbers(at::IntArrayRef shape) {
  return at::arange(c10::multiply_integers(shape), at::kFloat).sin().reshape(shape);
}

bool is_viewed_in_place(const at::Tensor& matrix) {
  const auto elements = matrix.accessor<float, 2>();
  const auto element = [&](index_t row, index_t column) -> auto& {
    return elements[row][column];
  };
  return aliases(torch_input<float>(matrix), matrix.size(0), matrix.size(1), element) &&
         aliases(torch_output<float>(matrix), matrix.size(0), matrix.size(1), element);
}

template <class T>
double third_of(at::ScalarType dtype) {
  const at::Tensor tensor = at::arange(3).mul(1.5).to(dtype);
  return static_cast<float>(torch_input<T>(tensor).data()[2]);
}

/// The message of the `error` that both functions must throw.
template <class T = float, class Space = host_memory>
std::string refusal(const at::Tensor& tensor) {
  CHECK_THROWS_AS((torch_output<T, Space>(tensor)), error);
  try {
    static_cast<void>(torch_input<T, Space>(tensor));
  } catch (const error& refused) {
    return refused.what();
  }
  return "nothing was refused";
}

/// Host memory that claims to lie on a GPU, as a matrix of 2 by 3 in column-major order.
at::Tensor on_simulated_gpu(float* six, c10::DeviceIndex gpu) {
  c10::Storage storage({}, 6 * sizeof(float), {six, c10::Device(c10::kCUDA, gpu)});
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CUDA),
      caffe2::TypeMeta::Make<float>());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef{2, 3}, {1, 2});
  return tensor;
}

}  // namespace

TEST_CASE("tensors are viewed in place, whatever their strides") {
  const at::Tensor matrix = numbers({4, 6});
  CHECK(is_viewed_in_place(matrix));
  CHECK(is_viewed_in_place(matrix.t()));
  CHECK(is_viewed_in_place(matrix.slice(0, 1, 3).slice(1, 1, 6, 2)));
  CHECK(is_viewed_in_place(matrix.select(1, 2).expand({3, 4})));
  CHECK(is_viewed_in_place(numbers({0, 5})));
}

TEST_CASE("each dtype has its element, and libtorch's half floats are viewed as ours") {
  CHECK(third_of<bool>(at::kBool) == 1);
  CHECK(third_of<std::uint8_t>(at::kByte) == 3);
  CHECK(third_of<int>(at::kInt) == 3);
  CHECK(third_of<std::int64_t>(at::kLong) == 3);
  CHECK(third_of<const double>(at::kDouble) == 3);
  CHECK(third_of<float16>(at::kHalf) == 3);
  CHECK(third_of<bfloat16>(at::kBFloat16) == 3);
  const at::Tensor half = at::zeros({1}, at::kHalf);
  STATIC_REQUIRE(std::is_same_v<decltype(torch_input<at::Half>(half)), view<const float16>>);
  STATIC_REQUIRE(std::is_same_v<decltype(torch_output<at::BFloat16>(half)), view<bfloat16>>);
}

TEST_CASE("a tensor that cannot be viewed is refused with the cause") {
  const at::Tensor matrix = numbers({2, 3});
  const std::string named = "the tensor of shape [2, 3] ";
  CHECK(refusal<double>(matrix) ==
        named + "has the dtype Float; expected Double, which is the view's");
  CHECK_THAT(refusal<float16>(matrix.to(at::kBFloat16)),
             StartsWith(named + "has the dtype BFloat16; expected Half"));
  CHECK(refusal(matrix.sum()) == "the tensor of shape [] has 0 dimensions; expected one to three");
  CHECK_THAT(refusal(numbers({1, 2, 3, 4})), StartsWith("the tensor of shape [1, 2, 3, 4] has 4"));
  CHECK_THAT(refusal(matrix.to(at::kMeta)),
             StartsWith(named + "is on the device meta; expected cpu"));
  CHECK_THAT((refusal<float, device_memory>(matrix)),
             StartsWith(named + "is on the device cpu; expected cuda"));
  CHECK_THAT(refusal(matrix.to_sparse()), StartsWith(named + "has the layout Sparse"));
  CHECK_THAT(refusal(at::_neg_view(matrix)), StartsWith(named + "holds its values negated"));
  CHECK_THAT(refusal(at::_nested_tensor_from_tensor_list({numbers({2}), numbers({3})})),
             StartsWith("the tensor is nested"));
  CHECK_THAT(refusal(at::Tensor()), StartsWith("the tensor is undefined"));
}

TEST_CASE("a tensor on a simulated GPU is viewed only as memory of the current device") {
  static c10::impl::FakeGuardImpl<c10::kCUDA> devices;
  const c10::impl::DeviceGuardImplRegistrar registered(c10::kCUDA, &devices);
  devices.setDevice({c10::kCUDA, 1});
  float memory[6] = {};

  const at::Tensor current = on_simulated_gpu(memory, 1);
  const view<const float, device_memory> seen = torch_input<float, device_memory>(current);
  CHECK((seen.data() == memory && seen.shape() == dimensions{2, 3}));
  CHECK(torch_output<float, device_memory>(current).strides() == dimensions{1, 2});
  CHECK_THAT(refusal(current), EndsWith("cuda:1; expected cpu, since the view is of host_memory"));
  CHECK_THAT((refusal<float, device_memory>(on_simulated_gpu(memory, 0))),
             EndsWith("is on the device cuda:0; expected cuda:1, which is the current one"));
}

TEST_CASE("a write never makes autograd wrong in silence") {
  const at::Tensor weights = numbers({3}).requires_grad_();
  CHECK_THROWS_WITH(torch_output<float>(weights),
                    StartsWith("the tensor of shape [3] requires a gradient"));

  const at::Tensor saved = numbers({3});
  const at::Tensor loss = (weights * saved).sum();
  CHECK(torch_input<float>(weights).size() == torch_input<float>(saved).size());
  CHECK_NOTHROW(loss.backward({}, true));
  static_cast<void>(torch_output<float>(saved));
  CHECK_THROWS_WITH(loss.backward(), StartsWith("one of the variables needed for gradient"));
}

TEST_CASE("a write leaves a lazy clone's source as it was, and works in inference mode") {
  const at::Tensor source = at::zeros({2});
  const at::Tensor clone = source._lazy_clone();
  *torch_output<float>(clone).data() = 5;
  CHECK((source.sum().item<float>() == 0 && clone.sum().item<float>() == 5));

  const c10::InferenceMode inference;
  const at::Tensor made_there = at::zeros({2});
  *torch_output<float>(made_there).data() = 5;
  CHECK(made_there.sum().item<float>() == 5);
}

TEST_CASE("GAE over transposed buffers of [steps, environments] is what libtorch computes") {
  constexpr int steps = 7;
  const at::Tensor rewards = numbers({steps, 20}), values = numbers({steps + 1, 20}).cos();
  at::Tensor wanted = at::zeros({steps + 1, 20});
  for (int t = steps - 1; t >= 0; --t) {
    wanted[t] = rewards[t] + 0.9 * values[t + 1] - values[t] + 0.9 * 0.8 * wanted[t + 1];
  }

  const at::Tensor by_row = rewards.t(), before = values.slice(0, 0, steps).t(),
                   last = values[steps];
  const at::Tensor advantages = at::zeros({steps, 20}).t();
  backend::cpu on;
  const batch data(column::token_rewards = torch_input<float>(by_row),
                   column::values = torch_input<float>(before),
                   column::bootstrap_value = torch_input<float>(last));
  const pipeline gae(advantage::gae{.gamma = 0.9, .lambda = 0.8});
  gae(on, data, torch_output<float>(advantages)).get();
  CHECK(advantages.t().allclose(wanted.slice(0, 0, steps), 0, 1e-5));
}

TEST_CASE("log-probs of a slice of bfloat16 logits are libtorch's in double") {
  const at::Tensor logits = (8 * numbers({2, 4, 50})).to(at::kBFloat16).slice(1, 0, 3);
  const at::Tensor tokens = at::arange(6).mul(7).reshape({2, 3}), logprobs = at::zeros({2, 3});
  backend::cpu on;
  token_stats{}(on, torch_input<bfloat16>(logits), torch_input<std::int64_t>(tokens),
                output::logprobs = torch_output<float>(logprobs))
      .get();
  const at::Tensor wanted = logits.log_softmax(2, at::kDouble).gather(2, tokens.unsqueeze(2));
  CHECK(logprobs.to(at::kDouble).allclose(wanted.squeeze(2), 1e-6, 2e-5));
}
