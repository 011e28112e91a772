// libtorch's tensors as views, on the CPU or on a GPU. A tensor knows its dtype and device only at
// run time, so the caller names them and they are checked. No view of GPU memory has run on a GPU.
#pragma once

#include <concepts>
#include <string>
#include <type_traits>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/half.hpp>

// After the library's own, whose message about C++20 then comes first.
#include <ATen/core/TensorBase.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// What a view holds: libtorch's 16-bit floats are read as the library's own.
template <class T>
using torch_element =
    std::conditional_t<std::is_same_v<const T, const c10::Half>, float16,
                       std::conditional_t<std::is_same_v<const T, const c10::BFloat16>, bfloat16,
                                          std::remove_const_t<T>>>;

template <class Element>
inline constexpr c10::ScalarType torch_dtype = c10::CppTypeToScalarType<Element>::value;
template <>
inline constexpr c10::ScalarType torch_dtype<float16> = c10::kHalf;
template <>
inline constexpr c10::ScalarType torch_dtype<bfloat16> = c10::kBFloat16;

/// The shape is in the message so that the caller can tell which of several tensors is meant.
template <class... Parts>
[[noreturn]] void refuse_tensor(const at::TensorBase& tensor, Parts... parts) {
  fail("the tensor of shape ", c10::str(tensor.sizes()), " ", parts...);
}

template <class Space>
void check_torch_device(const at::TensorBase& tensor) {
  const auto refuse = [&](const auto&... expected) {
    refuse_tensor(tensor, "is on the device ", tensor.device().str(), "; expected ", expected...);
  };
  if constexpr (std::is_same_v<Space, host_memory>) {
    if (!tensor.is_cpu()) refuse("cpu, since the view is of host_memory");
  } else {
    if (!tensor.is_cuda()) refuse("cuda, since the view is of device_memory");
    // backend::cuda works only on the current device.
    const c10::Device current = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getDevice();
    if (tensor.device() != current) refuse(current.str(), ", which is the current one");
  }
}

template <class T, class Space, class Tensor>
void check_tensor(const at::TensorBase& tensor) {
  static_assert(std::is_lvalue_reference_v<Tensor>,
                "calibrant: a view of a temporary tensor could dangle; give it a name first");
  static_assert(contains<Space, list<host_memory, device_memory>>,
                "calibrant: a tensor's memory is host_memory or device_memory");
  if (!tensor.defined()) fail("the tensor is undefined, so it has no elements to view");
  if (tensor.is_nested()) fail("the tensor is nested; view its flat values, with column::offsets");
  if (tensor.layout() != c10::kStrided) {
    refuse_tensor(tensor, "has the layout ", c10::str(tensor.layout()), "; call to_dense() first");
  }
  if (tensor.dim() < 1 || tensor.dim() > dimensions::max_rank) {
    refuse_tensor(tensor, "has ", tensor.dim(), " dimensions; expected one to three");
  }
  if (tensor.scalar_type() != torch_dtype<T>) {
    refuse_tensor(tensor, "has the dtype ", c10::toString(tensor.scalar_type()), "; expected ",
                  c10::toString(torch_dtype<T>), ", which is the view's");
  }
  check_torch_device<Space>(tensor);
  if (tensor.is_neg()) {
    refuse_tensor(tensor, "holds its values negated; call resolve_neg() first");
  }
}

inline dimensions torch_dimensions(c10::IntArrayRef sizes) {
  dimensions same;
  for (const index_t size : sizes) same.push_back(size);
  return same;
}

}  // namespace detail

/// A tensor's elements to read, with its shape and strides and with no copy:
/// `column::reward = torch_input<float>(rewards)`. For a CUDA tensor, Space is `device_memory`.
/// The tensor must outlive the work on the view. Throws `error` unless it is dense, has one to
/// three dimensions, holds T, and lies on the CPU or on the current GPU as Space says.
/// T is an arithmetic type, `at::Half` or `at::BFloat16`.
template <class T, class Space = host_memory, std::convertible_to<const at::TensorBase&> Tensor>
view<const detail::torch_element<T>, Space> torch_input(Tensor&& tensor) {
  using element = detail::torch_element<T>;
  detail::check_tensor<element, Space, Tensor>(tensor);
  return {static_cast<const element*>(tensor.const_data_ptr()),
          detail::torch_dimensions(tensor.sizes()), detail::torch_dimensions(tensor.strides())};
}

/// The same, to write. Autograd cannot follow the write, so this also throws `error` if the tensor
/// requires a gradient. It counts as an in-place change: a backward pass that needed the tensor's
/// earlier values throws, where it would otherwise be wrong.
template <class T, class Space = host_memory, std::convertible_to<const at::TensorBase&> Tensor>
view<detail::torch_element<T>, Space> torch_output(Tensor&& tensor) {
  static_assert(!std::is_const_v<T>, "calibrant: an output must be writable, but T is const");
  using element = detail::torch_element<T>;
  detail::check_tensor<element, Space, Tensor>(tensor);
  if (tensor.requires_grad()) {
    detail::refuse_tensor(tensor, "requires a gradient, and autograd cannot follow a write to it; ",
                          "write to a new tensor, or to its detach()");
  }
  tensor.unsafeGetTensorImpl()->bump_version();
  return {static_cast<element*>(tensor.mutable_data_ptr()),
          detail::torch_dimensions(tensor.sizes()), detail::torch_dimensions(tensor.strides())};
}

/// Only tells the caller who passes a bare tensor what to write.
template <std::derived_from<at::TensorBase> Tensor>
struct adapter<Tensor> {
  static_assert(!std::derived_from<Tensor, at::TensorBase>,
                "calibrant: the compiler cannot know a tensor's dtype, so pass "
                "torch_input<float>(tensor) or torch_output<float>(tensor)");
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
