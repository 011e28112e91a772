// Statistics of a token signal, over each row or over the batch. Missing tokens stay out.
#pragma once

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/engine/rollouts.hpp>
#include <calibrant/detail/engine/token_chain.hpp>

namespace calibrant::detail {

/// Sums 1 and the signal, which it stores if it has an output.
template <class Real, int Outputs = 0>
struct total_step : token_step, token_body<Real, double, Outputs> {
  static constexpr int sum_count = 2;
  static constexpr bool may_write_missing = true;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    if constexpr (Outputs > 0) sink.write(0, signal);
    sink.count(At::sum, !math::is_missing(signal));
    sink.add(At::sum + 1, math::value_or(signal, 0));
    return signal;
  }
};

template <int Count>
struct row_total {
  double count = 0;
  summands<Count> sums;

  CALIBRANT_HOST_DEVICE void operator+=(const row_total& other) {
    count += other.count;
    sums.merge(other.sums);
  }
  CALIBRANT_HOST_DEVICE friend bool is_present(const row_total& total) { return total.count > 0; }
};

/// Takes a pass's last sums, a count and Count more.
template <int Count, int Sums>
struct load_row_total {
  row_sums<Sums> sums;

  CALIBRANT_HOST_DEVICE row_total<Count> operator()(index_t row) const {
    const array<double, Sums> all = sums.of(row);
    row_total<Count> total{all[Sums - Count - 1], {}};
    for (int i = 0; i < Count; ++i) total.sums.values[i] = all[Sums - Count + i];
    return total;
  }
};

template <int Count = 1, int Sums>
const row_total<Count>* row_totals(auto& work, const row_sums<Sums>& sums) {
  return map_rollouts(work, load_row_total<Count, Sums>{sums});
}

/// Sums the distance from a centre, and its square.
template <class Real>
struct centred_step : token_step, token_body<Real, double, 0> {
  static constexpr int sum_count = 2;

  double centre = 0;

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real signal, const Inputs& /*inputs*/, Sink& sink) const {
    const double distance = math::select(math::is_missing(signal), 0.0, signal - centre);
    sink.add(0, distance);
    sink.add(1, distance * distance);
    return signal;
  }
};

/// Reads a segment twice, the second time from cache: squares about 0 would cancel.
template <class Pass, class Chain>
struct segment_moments {
  Pass pass;
  chain<silent<Chain>, total_step<typename Pass::real>> plain;
  moments* by_slot;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = pass.layout.at_slot(slot);
    auto first = plain;
    first.enter(part.row);
    const auto rough = team.map(pass, part, first);
    const double count = math::max(rough[0], 1.0);
    const chain<silent<Chain>, centred_step<typename Pass::real>> second{{{}, {}, rough[1] / count},
                                                                         first.earlier};
    const auto fine = team.map(pass, part, second);
    const double correction = fine[0] / count;
    team.once([&] {
      by_slot[slot] = {rough[0], second.centre + correction,
                       math::max(fine[1] - correction * fine[0], 0.0)};
    });
  }
};

template <class Context, class Real, class Chain>
const moments* token_moments(Context& work, const with_inputs<Real, Chain>& signal) {
  const auto plain = then(silenced(signal), total_step<Real>{});
  auto pass = prepare_pass<per_token>(work, plain, {});
  const index_t slots = pass.layout.slots();
  auto* const by_slot = work.template scratch<moments>(slots);
  work.for_each_team(slots, segment_moments<decltype(pass), Chain>{pass, plain.body, by_slot},
                     pass.layout.tokens_per(slots));
  return work.merged(slots, load_partial<moments>{by_slot, slots});
}

}  // namespace calibrant::detail
