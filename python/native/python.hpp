// What the binding files share: arrays from and to Python, and saving.
#pragma once

#include <chrono>
#include <memory>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <calibrant/detail/base/interrupt.hpp>
#include <calibrant/saved_state.hpp>

#include "request.hpp"

namespace native {

namespace nb = nanobind;

template <class T>
using host_array = nb::ndarray<const T, nb::device::cpu>;
using numbers = host_array<double>;
using integers = host_array<index_t>;

inline element element_from(nb::dlpack::dtype type) {
  using code = nb::dlpack::dtype_code;
  const auto is = [&](code kind, int bits) {
    return type.code == static_cast<int>(kind) && type.bits == bits;
  };
  if (is(code::Bool, 8) || is(code::UInt, 8)) return element::flag;
  if (is(code::Int, 64)) return element::int64;
  if (is(code::Float, 16)) return element::float16;
  // NumPy has no bfloat16, so Python passes its bits.
  if (is(code::Bfloat, 16) || is(code::UInt, 16)) return element::bfloat16;
  if (is(code::Float, 32)) return element::float32;
  return is(code::Float, 64) ? element::float64 : element::other;
}

template <class Array>
tensor tensor_of(std::string_view name, const Array& array) {
  if (array.ndim() > dimensions::max_rank)
    detail::fail(name, " has ", array.ndim(), " dimensions; expected at most 3");
  tensor seen{const_cast<void*>(static_cast<const void*>(array.data())),
              element_from(array.dtype()),
              {},
              {}};
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    seen.shape.push_back(static_cast<index_t>(array.shape(axis)));
    seen.strides.push_back(array.stride(axis));
  }
  return seen;
}

template <class T>
view<const T> seen(const host_array<T>& array) {
  return tensor_of("an array", array).template as<const T>("an array");
}

template <class T>
nb::ndarray<nb::numpy, T> to_numpy(std::vector<T> values) {
  auto* const kept = new std::vector<T>(std::move(values));
  const nb::capsule owner(kept,
                          [](void* held) noexcept { delete static_cast<std::vector<T>*>(held); });
  return {kept->data(), {kept->size()}, owner};
}

/// While one lives, a long call runs Python's signal handlers, and stops if one raises.
class signals_allowed {
 public:
  /// Python's main thread, which alone runs handlers.
  static inline unsigned long main_thread = 0;  // NOLINT(google-runtime-int): Python's type

  signals_allowed() {
    if (PyThread_get_thread_ident() != main_thread) return;
    detail::interrupt_hook = run_handlers;
    last_run = clock::now();
  }
  ~signals_allowed() { detail::interrupt_hook = outer_; }
  signals_allowed(const signals_allowed&) = delete;
  signals_allowed& operator=(const signals_allowed&) = delete;

 private:
  using clock = std::chrono::steady_clock;

  /// Taking the GIL may mean waiting for another thread, so it is done seldom.
  static void run_handlers() {
    if (clock::now() - last_run < std::chrono::milliseconds(200)) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    last_run = clock::now();
  }

  static inline clock::time_point last_run;
  void (*outer_)() = detail::interrupt_hook;
};

template <class Work>
auto unlocked(const Work& work) {
  const signals_allowed interruptible;
  const nb::gil_scoped_release released;
  return work();
}

/// No method changes such an object, so threads can share one without the GIL.
template <class State>
nb::class_<State> bind_state(nb::module_& module, const char* name) {
  return nb::class_<State>(module, name, nb::dynamic_attr())
      .def("save",
           [](const State& state) {
             const std::string bytes = unlocked([&] { return save(state); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def_static("load", [](const nb::bytes& bytes) {
        const std::string_view saved(bytes.c_str(), bytes.size());
        return unlocked([&] { return load<State>(saved); });
      });
}

/// Takes each diagnostic's name, value and count.
template <class State>
State recorded(State copy, const std::vector<std::tuple<std::string, double, double>>& given) {
  diagnostics stats;
  for (const auto& [name, value, count] : given)
    stats.push_back({name, count > 0 ? value : 0, count});
  copy.record(stats);
  return copy;
}

void bind_audits(nb::module_& module);
void bind_fits(nb::module_& module);
void bind_mixes(nb::module_& module);
void bind_planning(nb::module_& module);

}  // namespace native
