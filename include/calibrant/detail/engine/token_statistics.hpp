// Statistics of a token signal, over each row or over the batch. Missing tokens stay out.
#pragma once

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/engine/rollouts.hpp>
#include <calibrant/detail/engine/token_chain.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Counts the missing tokens and the others, and sums the signal, which it stores if it has an
/// output.
template <class Real, int Outputs = 0>
struct total_step : token_step, token_body<Real, double, Outputs> {
  static constexpr int sum_count = 3;
  static constexpr bool may_write_missing = true;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    if constexpr (Outputs > 0) sink.write(0, signal);
    const bool missing = lacks(sink, signal);
    sink.count(At::sum, missing);
    sink.count(At::sum + 1, !missing);
    sink.add(At::sum + 2, signal_or(sink, signal, 0));
    return signal;
  }
};

template <int Count>
struct row_total {
  double count = 0;
  summands<Count> sums;
  /// A total that lacks a part is missing.
  double lacking = 0;

  CALIBRANT_HOST_DEVICE void operator+=(const row_total& other) {
    count += other.count;
    sums.merge(other.sums);
    lacking += other.lacking;
  }
  CALIBRANT_HOST_DEVICE friend bool is_present(const row_total& total) {
    return total.count > 0 && total.lacking == 0;
  }
};

/// Takes a pass's last sums: the missing tokens if it CountsMissing, the others, and Count more.
template <int Count, bool CountsMissing, int Sums>
struct load_row_total {
  row_sums<Sums> sums;

  CALIBRANT_HOST_DEVICE row_total<Count> operator()(index_t row) const {
    const array<double, Sums> all = sums.of(row);
    row_total<Count> total{all[Sums - Count - 1], {}};
    for (int i = 0; i < Count; ++i) total.sums.values[i] = all[Sums - Count + i];
    if constexpr (CountsMissing) total.lacking = all[Sums - Count - 2];
    return total;
  }
};

template <int Count = 1, bool CountsMissing = false, int Sums>
const row_total<Count>* row_totals(auto& work, const row_sums<Sums>& sums) {
  return map_rollouts(work, load_row_total<Count, CountsMissing, Sums>{sums});
}

/// Sums 1, the distance from a centre, and its square.
template <class Real>
struct centred_step : token_step, token_body<Real, double, 0, double> {
  static constexpr int sum_count = 3;

  Real centre = 0;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    const double distance = double{signal_or(sink, signal, centre)} - centre;
    sink.count(0, !lacks(sink, signal));
    sink.add(1, distance);
    sink.add(2, distance * distance);
    return signal;
  }
};

/// Squares about 0 cancel if the mean dwarfs the spread. Only then is the segment read again.
template <class Pass, class Body>
struct segment_moments {
  using real = typename Pass::real;
  /// The share of the squares that must be left. Sums in double can spare 12 bits for a float.
  static constexpr double least_left = sizeof(real) == 4 ? 0x1p-12 : 0.25;

  Pass pass;
  Body body;
  moments* by_slot;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = pass.layout.at_slot(slot);
    Body entered = body;
    entered.enter(part.row);
    moments found;
    for (int reading = 0; reading < 2; ++reading) {
      const auto sums = team.map(pass, part, entered);
      const double offset = sums[1] / math::max(sums[0], 1.0);
      found = {sums[0], entered.centre + offset, math::max(sums[2] - offset * sums[1], 0.0)};
      if (math::is_finite(sums[2]) && found.squares >= least_left * sums[2]) break;
      entered.centre = static_cast<real>(found.mean);
    }
    team.once([&] { by_slot[slot] = found; });
  }
};

template <class Context, class Real, class Chain>
const moments* token_moments(Context& work, const with_inputs<Real, Chain>& signal) {
  const auto job = then(silenced(signal), centred_step<Real>{});
  auto pass = in_memory_order<decltype(job.body)>(work, prepare_pass<per_token>(work, job, {}));
  const index_t slots = pass.layout.slots();
  auto* const by_slot = work.template scratch<moments>(slots);
  work.for_each_team(slots,
                     segment_moments<decltype(pass), decltype(job.body)>{pass, job.body, by_slot},
                     pass.layout.tokens_per(slots));
  return work.merged(slots, load_partial<moments>{by_slot, slots});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
