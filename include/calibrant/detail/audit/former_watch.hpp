// What a gaming watch of release 0.2 stored. It followed the mean of score − label, which today's
// tests cannot use, so only its alarm is still reported.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include <calibrant/core/domain.hpp>
#include <calibrant/core/estimate.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Sums over groups of each one's a = Σ w (score − label) and b = Σ w, and of their products.
struct gap_sums {
  double groups = 0, a = 0, b = 0, aa = 0, ab = 0, bb = 0;

  /// That of the mean a / b.
  [[nodiscard]] double variance() const {
    const double mean = a / b;
    return std::max(aa - 2 * mean * ab + mean * mean * bb, 0.0) / (b * b) * groups / (groups - 1);
  }

  static void each_member(auto& self, auto& visit) {
    visit(self.groups, self.a, self.b, self.aa, self.ab, self.bb);
  }
  void check_loaded() const {}
};

struct gap_point {
  index_t number = 0;
  double step = 0;
  gap_sums before{};

  static void each_member(auto& self, auto& visit) { visit(self.number, self.step, self.before); }
  void check_loaded() const {}
};

struct former_watch {
  gap_sums all{};
  std::vector<gap_point> points{};
  index_t looks = 0;
  double alarm_step = math::missing();
  gap_point onset{};
  double earliest = 0;
  double latest = 0;

  [[nodiscard]] estimate rise() const {
    const gap_sums& early = onset.before;
    const gap_sums late{all.groups - early.groups, all.a - early.a,   all.b - early.b,
                        all.aa - early.aa,         all.ab - early.ab, all.bb - early.bb};
    const double value = late.a / late.b - early.a / early.b;
    const double reach = student_t(std::min(early.groups, late.groups) - 1) *
                         std::sqrt(early.variance() + late.variance());
    return {value, value - reach, value + reach};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
