// How kernels report bad data: an atomic minimum on one word, so the first fault wins on any
// back end and in any order of execution. From the top, the word holds check, position and cause.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

using status_word = unsigned long long;  // NOLINT(google-runtime-int): the type of CUDA's atomicMin

inline constexpr status_word no_fault = ~status_word{0};
inline constexpr unsigned cause_bits = 3;
inline constexpr unsigned position_bits = 54;
inline constexpr unsigned check_shift = cause_bits + position_bits;
inline constexpr int max_checks = 127;

enum class cause : unsigned { nan, plus_infinity, minus_infinity, out_of_range, broken_rule };

CALIBRANT_HOST_DEVICE inline cause cause_of(double rejected) {
  if (rejected == __builtin_huge_val()) return cause::plus_infinity;
  if (rejected == -__builtin_huge_val()) return cause::minus_infinity;
  return rejected < __builtin_huge_val() ? cause::out_of_range : cause::nan;
}

inline const char* words_for(cause why) {
  constexpr const char* found[] = {"is NaN; expected ", "is +inf; expected ", "is -inf; expected ",
                                   "is out of range; expected ", ""};
  return found[static_cast<unsigned>(why)];
}

/// The host's half of a check: the words for its error.
struct check_text {
  const char* argument;
  /// The accepted values or, for `cause::broken_rule`, the whole complaint.
  const char* expectation;
  /// Null if the fault belongs to the batch as a whole.
  const char* row_unit = "rollout";
  /// Null if a row has one value.
  const char* position_unit = nullptr;
  index_t width = 1;
};

/// The kernel's half of a check. Each belongs to one launch.
struct check {
  /// Null to report nothing.
  status_word* status;
  status_word id;
  index_t width;

  /// The check that was declared `steps` after this one, with the same width.
  [[nodiscard]] CALIBRANT_HOST_DEVICE check next(int steps) const {
    return {status, id + static_cast<status_word>(steps), width};
  }

  CALIBRANT_HOST_DEVICE void report(index_t row, index_t position = 0,
                                    cause why = cause::broken_rule) const {
    if (status == nullptr) return;
    const status_word word = id << check_shift |
                             static_cast<status_word>(row * width + position) << cause_bits |
                             static_cast<status_word>(why);
#ifdef __CUDA_ARCH__
    atomicMin(status, word);
#else
    status_word seen = __atomic_load_n(status, __ATOMIC_RELAXED);
    while (word < seen && !__atomic_compare_exchange_n(status, &seen, word, true, __ATOMIC_RELAXED,
                                                       __ATOMIC_RELAXED)) {
    }
#endif
  }
};

/// Skips a launch after a fault in an earlier one, so no kernel runs on data known to be bad.
/// Faults of the launch itself have later checks, and so cannot close it halfway.
struct launch_guard {
  const status_word* status;
  status_word first_own_word;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool open() const { return *status >= first_own_word; }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
