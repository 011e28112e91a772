// A token reward from how much more likely a teacher finds the token than the student does.
#pragma once

#include <calibrant/concepts/token_map.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::reward {

///   r = clip(log(π_teacher) − log(π_student), −clip, clip)
/// The log-ratio is published (TRAC: Wu et al., ACL 2026); the clip is ours.
struct teacher_logprob {
  using reads = columns<column::logprobs, column::teacher_logprobs>;
  using reports = notes<note::share<"clipped_tokens">>;
  using logprob_columns = columns<column::logprobs>;
  using same_tokens = reads;

  /// The largest size of a token's reward.
  double clip = 5;
  /// The temperature at which the student's log-probs were taken; 0 leaves it undeclared.
  double student_temperature = 0;
  /// The same for the teacher's.
  double teacher_temperature = 0;
  /// Where they differ, even a copy of the student earns a reward. That is an error without this.
  bool allow_different_temperatures = false;

  void validate() const {
    check_setting("teacher_logprob::clip", clip, accepts::positive);
    check_setting("teacher_logprob::student_temperature", student_temperature,
                  accepts::non_negative);
    check_setting("teacher_logprob::teacher_temperature", teacher_temperature,
                  accepts::non_negative);
    if (student_temperature > 0 && teacher_temperature > 0 &&
        student_temperature != teacher_temperature && !allow_different_temperatures) {
      throw_error("teacher_logprob: the student was scored at temperature ", student_temperature,
                  " and the teacher at ", teacher_temperature,
                  "; score both alike, or set allow_different_temperatures");
    }
  }

  template <class Real>
  CALIBRANT_INLINE Real token_reward(Real student, Real teacher, bool& clipped) const {
    const Real limit = math::narrow<Real>(clip);
    clipped = math::abs(teacher - student) > limit;
    return math::clamp(teacher - student, -limit, limit);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::reward
