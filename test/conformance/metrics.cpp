// The metrics: values worked by hand, and AUROC against its definition.
#include <calibrant/metrics/auroc.hpp>
#include <calibrant/metrics/calibration.hpp>
#include <calibrant/metrics/coverage.hpp>
#include <calibrant/metrics/effective_sample_size.hpp>

#include "harness.hpp"
#include "interval_reference.hpp"

namespace conformance::metrics_cases {
namespace {

auto labelled(test_rig& rig, const numbers& predictions, const numbers& labels) {
  return batch(column::prediction = rig.put<double>(predictions),
               column::label = rig.put<double>(labels));
}

}  // namespace

CASE("Brier score and ECE weigh bins by count, and leave out what is missing") {
  const auto data = labelled(rig, {0, 0.3, 0.35, 0.9, 1, nan, 0.5}, {0, 1, 0, 1, 0, 1, nan});
  const diagnostics stats = metrics::calibration{}(rig.on, data).get();
  expect_near({stats["brier"], stats["ece"], stats.at("ece").count},
              {(0.49 + 0.1225 + 0.01 + 1) / 5, (0.35 + 0.9) / 5, 5});
  const auto bins = rig.blank<double>({4, 3});
  metrics::calibration{.bins = 4}(rig.on, data, output::bins = bins).get();
  expect_near(rig.get(bins), {1, 0, 0, 2, 0.325, 0.5, 0, nan, nan, 2, 0.95, 0.5});
}

CASE("AUROC counts ties as a half, and has no value without a pair") {
  const auto auroc = [&](const numbers& predictions, const numbers& labels) {
    return metrics::auroc{}(rig.on, labelled(rig, predictions, labels)).get().at("auroc");
  };
  expect_near({auroc({-2, -0.0, 0.0, 3, -1}, {0, 0, 1, 1, 1}).value}, {4.5 / 6});
  expect_equal({auroc({1, 2}, {1, 1}).count, auroc({}, {}).count}, {0, 0});
}

CASE("AUROC matches every pair, overall and within groups") {
  rollouts rows = make_sample(5, 1100, 2);
  for (rollout& row : rows) {
    row.label = std::round(row.label);
    row.prediction = std::round(20 * row.prediction) - 10;
  }
  const auto put = [&](double rollout::*member) {
    return rig.put<double>(reference::column_of(rows, member));
  };
  const group_index groups(rig.on, rig.put<int>(reference::column_of(rows, &rollout::group)));
  const diagnostics stats =
      metrics::auroc{}(rig.on, batch(groups, column::prediction = put(&rollout::prediction),
                                     column::label = put(&rollout::label)))
          .get();
  expect_near({stats["auroc"], stats["group_auroc"]},
              {reference::auroc(rows), reference::group_auroc(rows)}, {1e-12});
}

CASE("coverage includes both bounds, and the effective size ignores the weights' scale") {
  const diagnostics stats =
      metrics::coverage{}(rig.on, batch(column::lower = rig.put<double>({-4, 1, 1, nan, 0}),
                                        column::upper = rig.put<double>({0, 2, 3, nan, 5}),
                                        column::label = rig.put<double>({0, 1, 4, 0, nan})))
          .get();
  expect_near({stats["coverage"], stats["interval_width"]}, {2.0 / 3, 3});
  for (const double unit : {1.0, 1e300, 1e-300}) {
    const batch weights(column::weight = rig.put<double>({0, unit, 3 * unit, 2 * unit}));
    expect_near({metrics::effective_sample_size{}(rig.on, weights).get()["effective_sample_size"]},
                {36.0 / 14});
  }
}

CASE("the metrics name bad values") {
  expect_error("prediction, rollout 1: is out of range; expected a number from 0 to 1", [&] {
    metrics::calibration{}(rig.on, labelled(rig, {0, 1.5}, {0, 1})).get();
  });
  expect_error("label, rollout 0: is out of range",
               [&] { metrics::calibration{}(rig.on, labelled(rig, {0}, {-1})).get(); });
  expect_error("label, rollout 1: is not 0, 1 or missing", [&] {
    metrics::auroc{}(rig.on, labelled(rig, {0, 1}, {0, 0.5})).get();
  });
  expect_error("prediction, rollout 0: is +inf", [&] {
    metrics::auroc{}(rig.on, labelled(rig, {inf, 1}, {0, 1})).get();
  });
}

}  // namespace conformance::metrics_cases
