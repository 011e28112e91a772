// The extension module, and its one entry for all that runs on a back end.
#include <calibrant/core/isa.hpp>
#include <calibrant/detail/logits/divergence_state.hpp>
#include <calibrant/detail/logits/softmax_state.hpp>
#include <calibrant/detail/ranks/exchanges.hpp>
#include <calibrant/fit/calibration_set.hpp>
#include <calibrant/fit/isotonic.hpp>
#include <calibrant/fit/linear_model.hpp>
#include <calibrant/version.hpp>

#include <nanobind/stl/map.h>

#include "python.hpp"

namespace native {
namespace {

#ifdef CALIBRANT_CUDA_ARCHITECTURES
constexpr const char* cuda_architectures = CALIBRANT_CUDA_ARCHITECTURES;
#else
constexpr const char* cuda_architectures = "";
#endif
constexpr bool has_cuda = *cuda_architectures != 0;

/// A collective that calls back into Python.
class python_ranks {
 public:
  python_ranks(int rank, nb::callable all_gather)
      : rank_(rank), all_gather_(std::move(all_gather)), others(this) {}

  [[nodiscard]] int rank() const { return rank_; }

  [[nodiscard]] std::vector<std::string> all_gather(std::string_view bytes) const {
    const nb::gil_scoped_acquire locked;
    std::vector<std::string> messages;
    for (const nb::handle item : all_gather_(nb::bytes(bytes.data(), bytes.size()))) {
      const auto message = nb::cast<nb::bytes>(item);
      messages.emplace_back(message.c_str(), message.size());
    }
    return messages;
  }

 private:
  int rank_;
  nb::callable all_gather_;

 public:
  detail::exchanges others;
};

/// `held` keeps the memory alive. Python has put every array on the request's device.
void add_arrays(const nb::dict& given, int device, decltype(request::inputs)& arrays,
                std::vector<nb::ndarray<nb::ro>>& held) {
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    const auto& array = held.emplace_back(nb::cast<nb::ndarray<nb::ro>>(value, false));
    if ((array.device_type() == nb::device::cuda::value ? array.device_id() : -1) != device) {
      detail::fail(name, " is on another device than the other arrays");
    }
    arrays[name] = tensor_of(name, array);
  }
}

void add_settings(const nb::dict& settings, nb::handle fitted, request& asked) {
  for (const auto [key, value] : settings) {
    const auto name = nb::cast<std::string>(key);
    if (!nb::try_cast(value, asked.settings[name])) throw type_error(name + " must be a number");
  }
  if (fitted.is_none()) return;
  if (nb::try_cast(fitted, asked.set) || nb::try_cast(fitted, asked.model) ||
      nb::try_cast(fitted, asked.curve)) {
    // A fit never changes, so its stages hold for as long as it lives.
    if (!nb::hasattr(fitted, "stages")) fitted.attr("stages") = nb::type<kept_stages>()();
    asked.stages = nb::cast<kept_stages*>(fitted.attr("stages"));
  } else {
    asked.weights = nb::cast<std::vector<double>>(fitted);
  }
}

pending run(const std::string& method, const nb::dict& inputs, const nb::dict& outputs,
            const nb::dict& settings, nb::handle fitted, int threads, int device,
            std::uintptr_t stream, python_ranks* ranks) {
  request asked;
  asked.threads = threads;
  asked.device = device;
  asked.stream = stream;
  asked.joined = ranks == nullptr ? nullptr : &ranks->others;
  std::vector<nb::ndarray<nb::ro>> held;
  held.reserve(inputs.size() + outputs.size());
  add_arrays(inputs, device, asked.inputs, held);
  add_arrays(outputs, device, asked.outputs, held);
  add_settings(settings, fitted, asked);

  return unlocked([&] {
    if (device < 0) return on_cpu::run(method, asked);
    if constexpr (has_cuda) return on_gpu::run(method, asked);
    throw std::runtime_error(
        "calibrant was built without CUDA; install it again with nvcc on the PATH, and with "
        "CUDAARCHS=native");
  });
}

facts check(const std::string& method, const nb::dict& settings, nb::handle fitted) {
  request asked;
  asked.threads = 1;
  add_settings(settings, fitted, asked);
  return unlocked([&] { return on_cpu::check(method, asked); });
}

void raise_in_python(const data_error& fault) {
  const auto if_any = [](index_t place) { return place < 0 ? std::nullopt : std::optional(place); };
  const nb::object kind = nb::module_::import_("calibrant").attr("DataError");
  const nb::object raised =
      kind(fault.what(), std::string(fault.argument()), if_any(fault.row()),
           if_any(fault.position()), std::string(fault.cause()), fault.position_unit());
  PyErr_SetObject(kind.ptr(), raised.ptr());
}

/// The diagnostics' values, and their counts.
nb::tuple wait_for(const pending& call) {
  const diagnostics stats = unlocked(call.get);
  nb::dict values;
  nb::dict counts;
  for (const diagnostic& entry : stats) {
    const nb::str name(entry.name.data(), entry.name.size());
    values[name] = entry.count > 0 ? entry.value : math::missing();
    counts[name] = entry.count;
  }
  return nb::make_tuple(values, counts);
}

}  // namespace
}  // namespace native

NB_MODULE(_native, module) {  // NOLINT: nanobind's macro
  using namespace native;
  using namespace nb::literals;
#ifdef CALIBRANT_DETAIL_NEEDS_AVX2
  if (!backend::available(backend::isa::avx2)) {
    throw std::runtime_error(
        "calibrant was built on a processor with AVX2, which this one lacks; build it again here");
  }
#endif
  signals_allowed::main_thread = nb::cast<decltype(signals_allowed::main_thread)>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  // Python never frees what a daemon thread holds at exit, and trainers have such threads.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const data_error& fault) {
      raise_in_python(fault);
    } catch (const type_error& fault) {
      PyErr_SetString(PyExc_TypeError, fault.what());
    }
  });
  module.attr("version") = detail::message(CALIBRANT_VERSION_MAJOR, ".", CALIBRANT_VERSION_MINOR,
                                           ".", CALIBRANT_VERSION_PATCH);
  module.attr("has_cuda") = has_cuda;
  module.attr("cuda_architectures") = cuda_architectures;
  module.attr("state_words") = sizeof(softmax_state) / sizeof(index_t);
  module.attr("divergence_state_words") = sizeof(divergence_state) / sizeof(index_t);
  nb::class_<python_ranks>(module, "Ranks")
      .def(nb::init<int, nb::callable>())
      .def("begin_call", [](python_ranks& ranks) { ranks.others.begin_call(); })
      .def("agree_on", [](python_ranks& ranks, const std::string& name,
                          const std::string& value) { ranks.others.agree_on(name, value); })
      .def("meet", [](python_ranks& ranks) { static_cast<void>(ranks.others.exchange({})); })
      .def(
          "end_call",
          [](python_ranks& ranks, const std::optional<std::string>& failure) {
            ranks.others.end_call(failure ? failure->c_str() : nullptr);
          },
          "failure"_a.none())
      .def(
          "end_block",
          [](python_ranks& ranks, const std::optional<std::string>& failure) {
            ranks.others.end_block(failure ? failure->c_str() : nullptr);
          },
          "failure"_a.none());
  nb::class_<kept_stages>(module, "KeptStages").def(nb::init<>());
  nb::class_<pending>(module, "Pending").def("wait", wait_for);
  module.def("count_error",
             [](const std::string& cause) { detail::errors_of_thread.add(cause.c_str()); });
  module.def("release_scratch", [] {
    on_cpu::release_scratch();
    if constexpr (has_cuda) on_gpu::release_scratch();
  });
  module.def("run", run, "method"_a, "inputs"_a, "outputs"_a, "settings"_a, "fitted"_a.none(),
             "threads"_a, "device"_a, "stream"_a, "ranks"_a.none());
  module.def("check", check, "method"_a, "settings"_a, "fitted"_a.none());
  nb::class_<description>(module, "Description")
      .def_ro("role", &description::role)
      .def_ro("takes", &description::takes)
      .def_ro("gives", &description::gives)
      .def_ro("traits", &description::traits)
      .def_ro("columns", &description::columns)
      .def_ro("outputs", &description::outputs);
  module.def("methods", on_cpu::descriptions);
  bind_audits(module);
  bind_fits(module);
  bind_mixes(module);
  bind_planning(module);
}
