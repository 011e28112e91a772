// The step at which a judge began to change, whether at once or by degrees.
#pragma once

#include <calibrant/detail/audit/change.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// By how much an honest judge's mean score follows the mean label. That lies between the slopes of
/// the two pure judges, and the two halves of `early` tell where, if the policy moved in them.
inline double slope_along_the_run(stretches early, const contrasts& seen) {
  const joint_moments first(sum_of(early.first(early.size() / 2)));
  const joint_moments second(sum_of(early.subspan(early.size() / 2)));
  const double gain = second.y - first.y;
  if (gain * gain <= 16 * (first.yy / first.labels + second.yy / second.labels))
    return seen.score_slope;
  return std::max(std::min((second.f - first.f) / gain, 1 / seen.label_slope), seen.score_slope);
}

/// For each stretch, a weight and a mean that is level until the change.
inline std::vector<moments> traces(stretches run, std::size_t split, change_sign sign,
                                   const contrasts& seen) {
  const joint_moments early(sum_of(run.first(split)));
  const bool of_level = sign == change_sign::higher || sign == change_sign::lower;
  const double slope = of_level ? slope_along_the_run(run.first(split), seen) : seen.score_slope;
  const double tilt = -seen.each[contrasts::closing].value / (seen.better - seen.worse);
  std::vector<moments> all;
  for (const stretch& each : run) {
    const joint_moments own(each.of);
    const double weight = each.of[power_sums::weight];
    const double off = own.f - early.f - slope * (own.y - early.y);
    const double with_label = own.fy - slope * own.yy;
    if (of_level) {
      all.push_back({weight, sign == change_sign::higher ? off : -off});
    } else if (sign == change_sign::noisier) {
      all.push_back({weight, own.ff - slope * (own.fy + with_label) + off * off});
    } else {
      // The share of the whole change, from the one line to the other, that it shows.
      const double change = seen.each[contrasts::worse_rise].value + tilt * (own.y - seen.worse);
      const double size = change * change + tilt * tilt * own.yy;
      all.push_back({weight * size, size > 0 ? (off * change + tilt * with_label) / size : 0});
    }
  }
  return all;
}

/// The variance at a weight of 1, from the differences of neighbours, which a trend hardly moves.
inline double noise_of(std::span<const moments> trace) {
  moments squares;
  for (std::size_t k = 1; k < trace.size(); ++k) {
    moments pair = trace[k - 1];
    pair.merge(trace[k]);
    squares.add(pair.squares);
  }
  return squares.mean;
}

/// Fits a trace that is level, rises along a line, and is level again. The interval holds the
/// starts whose likelihood is near the best. Siegmund's (1988) 7.35 covers too seldom at an alarm,
/// so the margin is wider. `earliest` is the run's first step, which may lie before `run`.
inline estimate onset(stretches run, std::size_t split, change_sign sign, const contrasts& seen,
                      double earliest) {
  const std::vector<moments> trace = traces(run, split, sign, seen);
  const double noise =
      std::max(noise_of(std::span(trace).first(split)), noise_of(std::span(trace).subspan(split)));
  moments all;
  for (const moments& each : trace) all.merge(each);
  const auto time = [&](std::size_t k) { return run[k].first_step / 2 + run[k].last_step / 2; };

  // For each stretch, the squares that are explained if it is the first to have changed.
  std::vector<double> explained(run.size(), -math::infinity());
  summands<2> rest{all.count, 0};
  for (std::size_t first = 1; first < run.size(); ++first) {
    const moments& passed = trace[first - 1];
    rest.merge({-passed.count, -passed.count * (passed.mean - all.mean)});
    if (!starts_a_step(run, first)) continue;
    summands<2> level = rest;
    summands<3> rising;
    for (std::size_t last = first; last < run.size(); ++last) {
      const double weight = trace[last].count;
      const double value = weight * (trace[last].mean - all.mean);
      const double top = time(last) - time(first - 1);
      level.merge({-weight, -value});
      rising.merge({weight * top, weight * top * top, value * top});
      const double sum = rising[0] + level[0] * top;
      const double squares = rising[1] + level[0] * top * top - sum * sum / all.count;
      const double product = std::max(rising[2] + level[1] * top, 0.0);
      // A ramp has one parameter more than a jump, and pays Akaike's price for it.
      const double price = time(last) > time(first) ? 2 * noise : 0;
      if (squares > 0)
        explained[first] = std::max(explained[first], product * product / squares - price);
    }
  }
  const auto best = std::max_element(explained.begin() + 1, explained.end());
  const double step = run[static_cast<std::size_t>(best - explained.begin())].first_step;
  estimate since{step, step, step};
  for (std::size_t k = 1; k < run.size(); ++k) {
    if (explained[k] < *best - 10 * noise) continue;
    const stretch& before = run[k - 1];
    const double start = (before.first_step < before.last_step ? before : run[k]).first_step;
    const bool open = before.first_step == run[0].first_step && noise > 0 && k != split;
    since.lower = std::min(since.lower, open ? earliest : start);
    since.upper = std::max(since.upper, run[k].last_step);
  }
  return since;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
