// What a call returns at once, to be read when the work is done.
#pragma once

#include <utility>

#include <calibrant/core/diagnostics.hpp>
#include <calibrant/core/moments.hpp>
#include <calibrant/detail/base/fault.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

/// All that comes back from the back end's memory.
struct report {
  status_word status;
  /// Each diagnostic's sum and count.
  summands<2> stats[diagnostics::capacity];
};

enum class diagnostic_kind { mean, total };

/// Makes a warning of a diagnostic that is above `tolerated`, unless the words are null.
struct advice {
  const char* words = nullptr;
  double tolerated = 0;
};

[[noreturn]] __attribute__((cold, noinline)) inline void throw_fault(status_word word,
                                                                     const check_text* checks) {
  const check_text& text = checks[word >> check_shift];
  const auto flat = static_cast<index_t>((word >> cause_bits) & ((1ULL << position_bits) - 1));
  const auto why = static_cast<cause>(word & ((1U << cause_bits) - 1));
  const index_t row = text.row_unit != nullptr ? flat / text.width : -1;
  const index_t position = text.position_unit != nullptr ? flat % text.width : -1;

  std::string place = text.argument;
  if (row >= 0) place += message(", ", text.row_unit, " ", row);
  if (position >= 0) place += message(", ", text.position_unit, " ", position);
  throw data_error(place, message(words_for(why), text.expectation), text.argument, row, position,
                   position >= 0 ? text.position_unit : "");
}

/// What the host remembers of a call, to put the report into words.
struct ledger {
  check_text checks[max_checks];
  int check_count = 0;
  const char* names[diagnostics::capacity];
  diagnostic_kind kinds[diagnostics::capacity];
  advice warnings[diagnostics::capacity];
  int diagnostic_count = 0;
  /// What a policy's `check_batch` has said. It is this rank's own.
  const char* unused_settings = nullptr;

  [[nodiscard]] diagnostics read(const report& outcome) const {
    if (outcome.status != no_fault) throw_fault(outcome.status, checks);
    diagnostics stats;
    for (int i = 0; i < diagnostic_count; ++i) {
      const auto [sum, count] = outcome.stats[i].values;
      const bool averaged = kinds[i] == diagnostic_kind::mean && count > 0;
      const double value = averaged ? sum / count : sum;
      stats.push_back({names[i], value, count},
                      value > warnings[i].tolerated ? warnings[i].words : nullptr);
    }
    if (unused_settings != nullptr) stats.push_back({"unused_settings", 1, 1}, unused_settings);
    return stats;
  }
};

}  // namespace detail

/// A call that may still be running. It stays valid through later calls on the same back end.
template <class Backend>
class [[nodiscard]] result {
 public:
  using receipt = typename Backend::runtime_type::receipt;

  /// The library makes these.
  result(const detail::ledger& ledger, receipt pending)
      : ledger_(ledger), pending_(std::move(pending)) {}

  /// Waits for the work. Throws `data_error` for the first bad value, if there was one.
  diagnostics get() const { return ledger_.read(pending_.wait()); }

 private:
  detail::ledger ledger_;
  receipt pending_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
