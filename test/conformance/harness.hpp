// The conformance suite's harness. The same cases are compiled once for each back end, whose rig
// CONFORMANCE_RIG names. It stands in for Catch2, which a GPU machine may not have.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include <calibrant/core/adapter.hpp>
#include <calibrant/detail/base/access.hpp>

#include CONFORMANCE_RIG

namespace conformance {

using namespace calibrant;

using numbers = std::vector<double>;
template <class T>
using array_of = view<T, backend_type::space>;

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double inf = std::numeric_limits<double>::infinity();

/// A back end, and arrays in its memory that last for one case.
class test_rig {
 public:
  backend_type& on;

  explicit test_rig(backend_type& backend) : on(backend) {}

  /// One-dimensional, unless a shape is given.
  template <class T, class Value = double>
  array_of<T> put(const std::vector<Value>& values, dimensions shape = {}) {
    std::vector<T> converted(values.size());
    each_pair(converted.data(), values.data(), values.size(), convert<T, Value>);
    auto* const data = static_cast<T*>(keep(converted.data(), values.size() * sizeof(T)));
    return {data, shape.rank() > 0 ? shape : dimensions{values.size()}};
  }

  /// An output, filled with a value that no case expects.
  template <class T>
  array_of<T> blank(const dimensions& shape) {
    const auto size = static_cast<std::size_t>(detail::element_count(shape));
    if constexpr (std::is_arithmetic_v<T> || sizeof(T) == 2) {
      return put<T>(numbers(size, untouched), shape);
    } else {
      return put<T>(std::vector<T>(size), shape);
    }
  }

  /// The elements of a contiguous array, in the order of memory.
  template <class T>
  numbers get(const array_of<T>& array) {
    std::vector<std::remove_const_t<T>> raw(static_cast<std::size_t>(array.size()));
    if (!raw.empty()) copy_bytes(on, raw.data(), array.data(), raw.size() * sizeof(T));
    numbers values(raw.size());
    each_pair(values.data(), raw.data(), raw.size(), [](const auto& value) -> double {
      return static_cast<std::conditional_t<sizeof(T) == 2, float, double>>(value);
    });
    return values;
  }

  static constexpr double untouched = 77;

 private:
  /// On pointers, since iterators would take much of the time of a build that inlines nothing.
  static void each_pair(auto* to, const auto* from, std::size_t count, const auto& change) {
    for (std::size_t i = 0; i < count; ++i) to[i] = change(from[i]);
  }

  template <class T, class Value>
  static T convert(const Value& value) {
    if constexpr (std::is_class_v<T> && std::is_arithmetic_v<Value>) {
      return T(static_cast<float>(value));
    } else {
      return static_cast<T>(value);
    }
  }

  void* keep(const void* source, std::size_t bytes) {
    buffers_.push_back(detail::access::runtime(on).make_buffer(bytes));
    if (bytes > 0) copy_bytes(on, buffers_.back().data(), source, bytes);
    return buffers_.back().data();
  }

  std::vector<backend_type::runtime_type::buffer> buffers_;
};

struct test_case {
  const char* name;
  void (*run)(test_rig&);
  /// Runs only on request, because it needs gigabytes.
  bool large = false;
};

std::vector<test_case>& all_cases();

struct registration {
  explicit registration(test_case added) noexcept { all_cases().push_back(added); }
};

#define CONFORMANCE_JOIN(A, B) A##B
#define CONFORMANCE_CASE(NAME, LARGE, LINE)                                                       \
  static void CONFORMANCE_JOIN(case_, LINE)(test_rig&);                                           \
  static const registration CONFORMANCE_JOIN(registered_,                                         \
                                             LINE)({NAME, CONFORMANCE_JOIN(case_, LINE), LARGE}); \
  static void CONFORMANCE_JOIN(case_, LINE)([[maybe_unused]] test_rig & rig)
#define CASE(NAME) CONFORMANCE_CASE(NAME, false, __LINE__)
#define LARGE_CASE(NAME) CONFORMANCE_CASE(NAME, true, __LINE__)

/// Where an expectation was written.
struct place {
  const char* file;
  int line;

  place(const char* in = __builtin_FILE(), int at = __builtin_LINE())  // NOLINT(*-explicit-*)
      : file(in), line(at) {}
};

struct tolerance {
  double absolute = 0;
  double relative = 0;
};

/// Worked values have six decimals.
inline constexpr tolerance six_decimals{1e-6};

void expect(bool holds, const std::string& what, place where = {});
/// NaN matches NaN, and an infinity itself.
void expect_near(const numbers& got, const numbers& wanted, tolerance within = six_decimals,
                 place where = {});
inline void expect_equal(const numbers& got, const numbers& wanted, place where = {}) {
  expect_near(got, wanted, {}, where);
}

/// The action must throw an Error whose message starts with `words`.
template <class Error = data_error, class Action>
void expect_error(const std::string& words, const Action& action, place where = {}) {
  std::string message = "no error";
  try {
    action();
  } catch (const Error& thrown) {
    message = thrown.what();
  }
  expect(message.starts_with(words), "wanted \"" + words + "\", got \"" + message + '"', where);
}

}  // namespace conformance
