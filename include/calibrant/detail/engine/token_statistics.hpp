// Statistics of a token signal, over each row or over the batch. Missing tokens stay out.
#pragma once

#include <calibrant/core/moments.hpp>
#include <calibrant/detail/engine/token_signal.hpp>

namespace calibrant::detail {

/// Sums 1 and the signal; or, about a centre, 1, the distance from it and that distance's square.
template <class Signal, class Real, bool Centred>
struct power_sums_body : signal_body<Signal, Real, double, 0, Centred ? 3 : 2, false> {
  using signal_body<Signal, Real, double, 0, Centred ? 3 : 2, false>::signal_body;

  double centre = 0;

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& inputs, Sink& sink) const {
    const Real value = this->value_of(inputs, sink);
    const bool present = !math::is_missing(value);
    sink.count(0, present);
    if constexpr (Centred) {
      const double distance = math::select(present, value - centre, 0.0);
      sink.add(1, distance);
      sink.add(2, distance * distance);
    } else {
      sink.add(1, math::select(present, value, Real{0}));
    }
  }
};

/// Stores a signal, with its diagnostics, and adds two sums after theirs.
template <class Signal, class Real>
struct store_and_sum_body : signal_body<Signal, Real, double, 1, Signal::sum_count + 2, true> {
  using signal_body<Signal, Real, double, 1, Signal::sum_count + 2, true>::signal_body;
  static constexpr bool may_write_missing = true;

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& inputs, Sink& sink) const {
    const Real value = this->value_of(inputs, sink);
    const bool present = !math::is_missing(value);
    sink.write(0, value);
    sink.count(Signal::sum_count, present);
    sink.add(Signal::sum_count + 1, math::select(present, value, Real{0}));
  }
};

/// For each row: the sum of its tokens that have a value, and their count.
template <int Sums>
struct row_totals {
  row_sums<Sums> sums;

  [[nodiscard]] CALIBRANT_HOST_DEVICE ratio of(index_t row) const {
    const array<double, Sums> total = sums.of(row);
    return {total[Sums - 1], total[Sums - 2]};
  }
};

/// For a stage that needs row totals before it can go on. The signal continues as `stored_tokens`:
/// that moves no more bytes than working it out again.
template <class Context, class Signal>
row_totals<Signal::sum_count + 2> store_and_sum_rows(Context& work, const Signal& signal) {
  const auto sums = map_tokens(work, store_and_sum_body<Signal, typename Context::real>(signal),
                               {{as_stream(work.main_output())}});
  signal.add_diagnostics(work, sums);
  return {sums};
}

/// Reads a segment twice, the second time from cache: squares about 0 would cancel.
template <class Pass, class Signal>
struct segment_moments {
  using real = typename Pass::real;

  Pass pass;
  power_sums_body<Signal, real, false> plain;
  power_sums_body<Signal, real, true> centred;
  moments* by_slot;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = pass.layout.at_slot(slot);
    auto first = plain;
    first.enter(part.row);
    const auto rough = team.map(pass, part, first);
    const double count = math::max(rough[0], 1.0);

    auto second = centred;
    second.enter(part.row);
    second.centre = rough[1] / count;
    const auto fine = team.map(pass, part, second);
    const double correction = fine[1] / count;
    team.once([&] {
      by_slot[slot] = {rough[0], second.centre + correction,
                       math::max(fine[2] - correction * fine[1], 0.0)};
    });
  }
};

template <class Context, class Signal>
const moments* token_moments(Context& work, const Signal& signal) {
  using real = typename Context::real;
  const power_sums_body<Signal, real, false> plain(signal);
  const auto pass = prepare_pass<per_token>(work, plain, {}, typename Signal::reads{});
  const index_t slots = pass.layout.slots();
  auto* const by_slot = work.template scratch<moments>(slots);
  work.for_each_team(slots,
                     segment_moments<std::remove_const_t<decltype(pass)>, Signal>{
                         pass, plain, power_sums_body<Signal, real, true>(signal), by_slot},
                     pass.layout.tokens_per(slots));
  auto* const total = work.template scratch<moments>(1);
  work.merge_lists(1, slots, load_partial<moments>{by_slot, slots}, total);
  return total;
}

}  // namespace calibrant::detail
