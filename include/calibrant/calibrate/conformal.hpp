// The weighted conformal calibrator: turns any source's rewards into intervals.
#pragma once

#include <cmath>

#include <calibrant/calibrate/conformal_cutoffs.hpp>
#include <calibrant/detail/engine/intervals.hpp>
#include <calibrant/detail/engine/resident.hpp>

namespace calibrant {
namespace detail {

struct conformal_queries {
  const double* predictions;
  /// Null for weights of 1.
  const double* weights;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool asks(index_t row) const {
    return !math::is_missing(predictions[row]);
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double weight(index_t row) const {
    return weights == nullptr ? 1 : weights[row];
  }
  CALIBRANT_HOST_DEVICE weight_sums operator()(index_t /*list*/, index_t row) const {
    return weight_sums::of(asks(row) ? weight(row) : 0);
  }
};

struct conformal_bounds {
  conformal_queries queries;
  const double* normalizers;
  fit::score_scale scale;
  cutoff_rule rule;
  const cutoff_step* steps;
  mean_terms infinite;
  mean_terms capped;

  CALIBRANT_HOST_DEVICE interval operator()(index_t row) const {
    const double cutoff = rule.cutoff(steps, queries.weight(row));
    infinite.set(row, math::is_finite(cutoff) ? 0 : 1, queries.asks(row));
    capped.set(row, queries.weight(row) > rule.cap ? 1 : 0, queries.asks(row));
    const double centre = scale.range.clamp(queries.predictions[row]);
    const double normalizer = normalizers == nullptr ? scale.at(centre) : normalizers[row];
    // Rounded outwards. With discrete states many rewards lie exactly on a bound.
    const double reach = cutoff * normalizer * scale.range.span() * (1 + 0x1p-49);
    return {scale.range.clamp(centre - reach), scale.range.clamp(centre + reach)};
  }
};

struct describe_calibration {
  const weight_sums* queries;
  cutoff_rule rule;
  double size;
  double effective_size;
  mean_terms size_figure;
  mean_terms needed_figure;
  mean_terms effective_figure;

  CALIBRANT_HOST_DEVICE void operator()(index_t /*only*/) const {
    size_figure.set(0, size);
    needed_figure.set(0, std::ceil(size * rule.shortfall(queries->largest)));
    effective_figure.set(0, effective_size);
  }
};

}  // namespace detail

namespace calibrate {

/// interval = s ± cutoff · ψ(s) within the range, where s is the source's reward, clamped to it.
/// A query weighs `column::weight`, or 1. A rollout with a `column::label` gets that point.
/// It copies what it needs to the back end, so make a new one after `reweigh`.
template <class Space>
class conformal {
 public:
  template <back_end Backend>
  conformal(Backend& on, const fit::calibration_set& set, const conformal_settings& settings = {})
      : conformal(on, conformal_cutoffs(set, settings), set) {}

  static constexpr detail::stage_traits traits{
      detail::role::calibrator, detail::signal_kind::rollouts, detail::signal_kind::intervals};
  using reads = detail::list<>;
  using writes = detail::interval_outputs;

  template <class Context>
  detail::interval_signal run(Context& work, detail::rollout_signal predictions) const {
    using normalizer = detail::name_of<column::normalizer>;
    if (work.template given<normalizer>() != (scale_.normalizer == fit::normalizer::given)) {
      detail::fail(
          "column::normalizer and a calibration set with normalizer::given need each other");
    }
    const double* const normalizers = detail::optional_rollout_column<normalizer>(work);
    const detail::conformal_queries queries{
        predictions.values, detail::optional_rollout_column<detail::name_of<column::weight>>(work)};
    describe(work, queries);
    return detail::settle_intervals(work, scale_.range, [&] {
      return detail::conformal_bounds{queries,
                                      normalizers,
                                      scale_,
                                      rule_,
                                      steps_.in(work),
                                      work.add_mean("infinite_cutoffs", work.rollouts()),
                                      work.add_mean("capped_weights", work.rollouts())};
    });
  }

 private:
  template <class Backend>
  conformal(Backend& on, const conformal_cutoffs& cutoffs, const fit::calibration_set& set)
      : scale_(set.scale()),
        rule_(cutoffs.rule_),
        steps_(on, cutoffs.steps_),
        size_(static_cast<double>(set.size())),
        effective_size_(cutoffs.effective_sample_size()) {}

  void describe(auto& work, const detail::conformal_queries& queries) const {
    auto* const sums = work.template scratch<detail::weight_sums>(1);
    work.merge_lists(1, work.rollouts(), queries, sums);
    work.for_each(1,
                  detail::describe_calibration{sums, rule_, size_, effective_size_,
                                               work.add_shared_mean("calibration_size", 1),
                                               work.add_shared_mean("calibration_needed", 1),
                                               work.add_shared_mean("effective_sample_size", 1)});
  }

  fit::score_scale scale_;
  detail::cutoff_rule rule_;
  detail::resident<detail::cutoff_step, Space> steps_;
  double size_;
  double effective_size_;
};

template <class Backend>
conformal(Backend&, const fit::calibration_set&, const conformal_settings& = {})
    -> conformal<typename Backend::space>;

}  // namespace calibrate
}  // namespace calibrant
