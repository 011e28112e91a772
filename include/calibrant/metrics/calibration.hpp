// How far predicted probabilities are from the labels: Brier score and expected calibration error.
#pragma once

#include <calibrant/detail/engine/measure.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace output {

/// [bins, 3] doubles: each bin's count, mean prediction and mean label, for a reliability diagram.
CALIBRANT_DETAIL_OUTPUT(bins, detail::any_shape);

}  // namespace output

namespace detail {

struct square_error {
  labelled_predictions data;
  mean_terms brier;
  check prediction_fits;
  check label_fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const double prediction = data.predictions[row];
    const double label = data.labels[row];
    if (prediction < 0 || prediction > 1) prediction_fits.report(row, 0, cause::out_of_range);
    if (label < 0 || label > 1) label_fits.report(row, 0, cause::out_of_range);
    brier.set(row, (prediction - label) * (prediction - label), data.counts(row));
  }
};

/// A bin's count, the sum of its predictions, and the sum of its labels.
using bin_sums = summands<3>;

struct load_bin_member {
  labelled_predictions data;
  index_t bins;

  CALIBRANT_HOST_DEVICE bin_sums operator()(index_t bin, index_t row) const {
    if (!data.counts(row)) return {};
    const auto own = static_cast<index_t>(data.predictions[row] * static_cast<double>(bins));
    if (math::min(own, bins - 1) != bin) return {};
    return {1, data.predictions[row], data.labels[row]};
  }
};

struct close_bin {
  const bin_sums* sums;
  token_stream<double> table;
  mean_terms error;

  CALIBRANT_HOST_DEVICE void operator()(index_t bin) const {
    const auto [count, predictions, labels] = sums[bin].values;
    error.set_sum(bin, math::abs(predictions - labels), count);
    if (table.data == nullptr) return;
    const segment row{bin, 0, 0, 3};
    table.at(row, 0) = count;
    table.at(row, 1) = count > 0 ? predictions / count : math::missing();
    table.at(row, 2) = count > 0 ? labels / count : math::missing();
  }
};

}  // namespace detail

namespace metrics {

/// Reports `brier`, and `ece` over equal bins weighted by count, of `column::prediction` against
/// `column::label`. Both lie from 0 to 1. A bin holds its lower edge, and the last holds 1 too.
struct calibration {
  /// How many bins there are, from 1 to 1,000.
  index_t bins = 10;

  /// Fills `output::bins`, if it is given.
  template <back_end Backend, class Batch, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, const Outputs&... outputs) const {
    static_assert(
        detail::require_all<columns<output::bins>>(detail::list<typename Outputs::name...>{}));
    check_setting("calibration::bins", static_cast<double>(bins),
                  {.lowest = 1, .highest = 1000, .description = "a number from 1 to 1000"});
    (detail::check_shape("bins", outputs.array.shape(), {bins, 3}, "three values for each bin"),
     ...);
    return detail::measure<detail::labelled_predictions::reads>(
        on, data, [this](auto& work) { this->run(work); }, outputs...);
  }

 private:
  void run(auto& work) const {
    const auto data = detail::labelled_predictions::load(work);
    work.for_each(
        work.rollouts(),
        detail::square_error{data, work.add_mean("brier", work.rollouts()),
                             work.add_check({"prediction", accepts::probability.description}),
                             work.add_check({"label", accepts::probability.description})});
    auto* const sums = work.template scratch<detail::bin_sums>(bins);
    work.merge_lists(bins, work.rollouts(), detail::load_bin_member{data, bins}, sums);
    work.for_each(bins, detail::close_bin{
                            sums, work.template optional_stream<detail::name_of<output::bins>>(),
                            work.add_shared_mean("ece", bins)});
  }
};

}  // namespace metrics
}  // namespace calibrant::inline CALIBRANT_RELEASE
