// What a call returns at once, to be read when the work is done.
#pragma once

#include <utility>

#include <calibrant/core/diagnostics.hpp>
#include <calibrant/detail/fault.hpp>

namespace calibrant {
namespace detail {

struct ratio {
  double sum = 0;
  double count = 0;

  CALIBRANT_HOST_DEVICE void merge(const ratio& other) {
    sum += other.sum;
    count += other.count;
  }
};

/// All that comes back from the back end's memory.
struct report {
  status_word status;
  ratio figures[diagnostics::capacity];
};

enum class figure_kind { mean, total };

/// What the host remembers of a call, to put the report into words.
struct ledger {
  check_text checks[max_checks];
  int check_count = 0;
  const char* figure_names[diagnostics::capacity];
  figure_kind figure_kinds[diagnostics::capacity];
  int figure_count = 0;

  [[nodiscard]] diagnostics read(const report& outcome) const {
    if (outcome.status != no_fault) throw_fault(outcome.status, checks);
    diagnostics figures;
    for (int i = 0; i < figure_count; ++i) {
      const auto [sum, count] = outcome.figures[i];
      const bool averaged = figure_kinds[i] == figure_kind::mean && count > 0;
      figures.push_back({figure_names[i], averaged ? sum / count : sum, count});
    }
    return figures;
  }
};

}  // namespace detail

/// Stays valid through later calls on the same back end.
template <class Backend>
class [[nodiscard]] result {
 public:
  using receipt = typename Backend::runtime_type::receipt;

  result(const detail::ledger& ledger, receipt pending)
      : ledger_(ledger), pending_(std::move(pending)) {}

  /// Waits for the work. Throws `data_error` for the first bad value, if there was one.
  diagnostics get() const { return ledger_.read(pending_.wait()); }

 private:
  detail::ledger ledger_;
  receipt pending_;
};

}  // namespace calibrant
