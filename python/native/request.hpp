// One call from Python, with nothing of Python left in it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include <calibrant/core/half.hpp>
#include <calibrant/core/result.hpp>
#include <calibrant/core/view.hpp>

#include "kept_stages.hpp"

namespace calibrant::inline CALIBRANT_RELEASE::detail {
class communicator;
}
namespace calibrant::inline CALIBRANT_RELEASE::fit {
class calibration_set;
struct linear_model;
class monotone_curve;
}  // namespace calibrant::inline CALIBRANT_RELEASE::fit

namespace native {

using namespace calibrant;

/// Arrives in Python as TypeError.
struct type_error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class element { other, flag, int64, float16, bfloat16, float32, float64 };

template <class T>
inline constexpr element element_of = std::is_same_v<T, std::uint8_t> ? element::flag
                                      : std::is_same_v<T, index_t>    ? element::int64
                                      : std::is_same_v<T, float16>    ? element::float16
                                      : std::is_same_v<T, bfloat16>   ? element::bfloat16
                                      : std::is_same_v<T, float>      ? element::float32
                                                                      : element::float64;

struct tensor {
  void* data = nullptr;
  element type = element::other;
  dimensions shape;
  dimensions strides;

  template <class T, class Space = host_memory>
  [[nodiscard]] view<T, Space> as(std::string_view name) const {
    if (type != element_of<std::remove_const_t<T>>)
      throw type_error(detail::message(name, " has the wrong dtype"));
    if (shape.rank() == 0) detail::fail(name, " has no dimensions; expected an array");
    return {static_cast<T*>(data), shape, strides};
  }
};

struct request {
  std::map<std::string, tensor, std::less<>> inputs;
  std::map<std::string, tensor, std::less<>> outputs;
  std::map<std::string, double, std::less<>> settings;
  std::vector<double> weights;
  const fit::calibration_set* set = nullptr;
  const fit::linear_model* model = nullptr;
  const fit::monotone_curve* curve = nullptr;
  /// Those of whichever fit is given.
  kept_stages* stages = nullptr;

  int threads = 0;
  /// A GPU's number, or -1.
  int device = -1;
  std::uintptr_t stream = 0;
  detail::communicator* joined = nullptr;
};

/// A call's `result`, from any back end.
struct pending {
  std::function<diagnostics()> get;

  template <class Backend>
  // NOLINTNEXTLINE(google-explicit-constructor): a method returns its result as it is
  pending(const result<Backend>& queued) : get([queued] { return queued.get(); }) {}
  explicit pending(std::function<diagnostics()> read) : get(std::move(read)) {}
};

using facts = std::map<std::string, bool>;

/// What Python needs to know of a stage: the fields of its `Method`.
struct description {
  std::string role{}, takes{}, gives{};
  facts traits{};
  /// Each with its axis, and whether it is optional.
  std::vector<std::tuple<std::string, std::string, bool>> columns{};
  std::vector<std::string> outputs{};
};

namespace on_cpu {
std::map<std::string, description> descriptions();
/// Checks a method's settings, and returns what follows from them.
facts check(const std::string& name, const request& asked);
pending run(const std::string& name, const request& asked);
/// The calling thread's.
void release_scratch();
}  // namespace on_cpu
namespace on_gpu {
pending run(const std::string& name, const request& asked);
void release_scratch();
}  // namespace on_gpu

}  // namespace native
