// One weight for each criterion of a rubric, or each part of a reward.
#pragma once

#include <initializer_list>
#include <vector>

#include <calibrant/core/domain.hpp>
#include <calibrant/core/view.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Written `{0.5, 0.25}`, or as a vector. A negative weight is a penalty. Throws `error` for too
/// many.
class weight_list {
 public:
  /// The most weights that it holds.
  static constexpr int capacity = 32;

  /// From a list in braces.
  weight_list(std::initializer_list<double> weights) : weight_list(std::vector(weights)) {}

  /// From a vector.
  weight_list(const std::vector<double>& weights) {  // NOLINT(google-explicit-constructor)
    if (weights.size() > capacity)
      detail::fail("there are ", weights.size(), " weights; expected at most ", capacity);
    for (const double weight : weights) values_[size_++] = weight;
    validate();
  }

  void validate() const {
    for (int k = 0; k < size_; ++k)
      check_setting("a weight", values_[k],
                    {-1e100, 1e100, false, "a number from -1e100 to 1e100"});
  }

  /// Throws `error` unless a column of this shape is absent, or has one value for each weight.
  void check_column(const char* name, const dimensions& shape) const {
    if (shape.rank() > 0 && shape[1] != size_)
      detail::fail(name, " has ", shape[1], " values a rollout, but there are ", size_, " weights");
  }

  /// How many weights it holds.
  [[nodiscard]] CALIBRANT_HOST_DEVICE int size() const { return size_; }
  /// One weight.
  CALIBRANT_HOST_DEVICE double operator[](int k) const { return values_[k]; }

 private:
  int size_ = 0;
  double values_[capacity]{};
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
