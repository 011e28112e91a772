// Trust a teacher as far as it can solve the prompt itself.
#pragma once

#include <calibrant/core/columns.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// The weight is the teacher's pass rate on the prompt. The factor is TRAC's; this formula is ours.
struct expertise {
  static constexpr const char* name = "expertise";
  static constexpr bool shared_by_group = true;
  using reads = columns<column::teacher_pass_rate>;

  CALIBRANT_HOST_DEVICE static double rollout_weight(double pass_rate) { return pass_rate; }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
