// The engine that carries a value along each row, from its end to its start. A row longer than the
// back end's `scan_part_length` is cut into parts, so that several teams can share it. The cuts
// depend on the row alone, and so do the results.
#pragma once

#include <algorithm>

#include <calibrant/detail/engine/rollouts.hpp>
#include <calibrant/detail/engine/tokens.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A carry that is scaled by less than this is dropped. A float spans only 277 binary orders.
template <class Real>
inline constexpr double faded = sizeof(Real) == 4 ? 0x1p-340 : 0x1p-1022;

/// Finds what a part does to a carry, without writing. With a discount, only its first few
/// thousand tokens can affect the part before it.
template <class Pass, class Body>
struct probe_part {
  Pass pass;
  Body body;
  affine_map* maps;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = pass.layout.at_slot(slot);
    affine_map map{1, 0};
    Body entered = body;
    entered.enter(part.row);
    segment piece{part.row, part.start, part.begin, part.begin};
    for (index_t length = 1024;
         part.begin > 0 && piece.end < part.end && map.decay >= faded<typename Pass::real>;
         length *= 2) {
      piece.begin = piece.end;
      piece.end = math::min(piece.begin + length, part.end);
      const affine_map later = team.scan(pass, piece, entered, 0).leaving;
      map = {map.decay * later.decay, map.gain + map.decay * later.gain};
    }
    team.once([&] {
      maps[slot] = {piece.end < part.end && part.begin > 0 ? 0 : map.decay, map.gain};
    });
  }
};

template <class Body>
struct chain_parts {
  token_layout layout;
  Body body;
  const affine_map* maps;
  double* carries;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    Body entered = body;
    entered.enter(row);
    double carry = entered.last_carry();
    for (index_t slot = layout.first_slot(row + 1) - 1; slot >= layout.first_slot(row); --slot) {
      carries[slot] = carry;
      carry = maps[slot].gain + maps[slot].decay * carry;
    }
  }
};

/// A scan that observes its output writes none, so it can run again about a better centre.
template <class Body, class Scan>
CALIBRANT_INLINE array<double, Body::sum_count> centred_sums(Body& body, const Scan& scan) {
  for ([[maybe_unused]] bool again = false;; again = true) {
    array<double, Body::sum_count> sums = scan();
    if constexpr (Body::observes_output) {
      if (body.recentre(sums) && !again) continue;
    }
    return sums;
  }
}

template <class Pass, class Body>
struct scan_part {
  Pass pass;
  Body body;
  /// By slot, or null if no row is cut.
  const double* carries;
  token_sums<Body::sum_count> sums;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t slot = sums.tasks - 1 - task;  // so that memory is read in one direction
    const segment part = pass.layout.at_slot(slot);
    Body entered = body;
    entered.enter(part.row);
    const double carry = carries == nullptr ? entered.last_carry() : carries[slot];
    const auto total =
        centred_sums(entered, [&] { return team.scan(pass, part, entered, carry).sums; });
    entered.look_under_mask(team, pass, part);
    team.once([&] { sums.store(slot, total); });
  }
};

/// Scans a band of neighbouring rows together. The pass is transposed.
template <class Pass, class Body>
struct scan_band {
  static constexpr index_t rows = 512;
  /// Few enough for sums in float.
  static constexpr index_t steps_at_once = 64;

  Pass pass;
  Body body;
  token_sums<Body::sum_count> sums;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    Body entered = body;
    sums.store(task, centred_sums(entered, [&] { return scan(team, task, entered); }));
  }

  template <class Team>
  CALIBRANT_HOST_DEVICE auto scan(Team team, index_t task, Body& entered) const {
    segment band{0, 0, task * rows, math::min((task + 1) * rows, pass.layout.width)};
    alignas(64) double carries[rows]{};
    for (index_t row = band.begin; row < band.end; ++row) {
      entered.enter(row);
      carries[row - band.begin] = entered.last_carry();
    }
    array<double, Body::sum_count> total{};
    for (band.row = pass.layout.rows - 1; band.row >= 0;) {
      const index_t steps = math::min(steps_at_once, band.row + 1);
      const auto more = team.scan_transposed(pass, band, steps, entered, carries);
      unroll<Body::sum_count>([&](int i) { total[i] += more[i]; });
      for (index_t k = 0; k < steps; ++k, --band.row) entered.look_under_mask(team, pass, band);
    }
    return total;
  }
};

template <class Context, class Real, class Body>
token_sums<Body::sum_count> scan_bands(Context& work, const with_inputs<Real, Body>& job,
                                       const output_streams<Body>& outputs) {
  auto pass = prepare_pass<per_token>(work, job, outputs).transposed();
  using kernel = scan_band<decltype(pass), Body>;
  const index_t bands = divide_up(pass.layout.width, kernel::rows);
  const token_sums<Body::sum_count> sums{work.template scratch<double>(bands * Body::sum_count),
                                         bands};
  work.for_each_team(bands, kernel{pass, job.body, sums}, pass.layout.tokens_per(bands));
  return sums;
}

/// The carry that reaches each part, or null if no row can be cut. The scan itself reports any
/// fault.
template <class Context, class Real, class Body>
const double* carries_into_parts(Context& work, const with_inputs<Real, Body>& job) {
  auto pass = silent_pass<per_token>(work, job, {});
  if (pass.layout.width <= Context::scan_part_length) return nullptr;
  pass.layout.segment_length = Context::scan_part_length;
  const index_t slots = pass.layout.slots();
  auto* const maps = work.template scratch<affine_map>(slots);
  auto* const carries = work.template scratch<double>(slots);
  work.for_each_team(slots, probe_part<decltype(pass), Body>{pass, job.body, maps},
                     pass.layout.tokens_per(slots));
  work.for_each(pass.layout.rows, chain_parts<Body>{pass.layout, job.body, maps, carries});
  return carries;
}

/// The place of a scan's count of missing tokens among its sums.
template <class Body>
inline constexpr int missing_sum = Body::sum_count - (Body::observes_output ? 5 : 1);

/// Only the CPU scans in bands, so the host can read what they found.
template <class Body>
bool lacks_nothing(const Body& body, const token_sums<Body::sum_count>& sums, index_t rows) {
  for (index_t band = 0; band < sums.tasks; ++band) {
    if (sums.records[band * Body::sum_count + missing_sum<Body>] != 0) return false;
  }
  return std::none_of(body.starts, body.starts + rows,
                      [](double start) { return math::is_missing(start); });
}

template <int Sums>
struct mark_scanned_row {
  row_sums<Sums> sums;
  int missing_at;
  const double* starts;
  const double* kept;

  CALIBRANT_HOST_DEVICE double operator()(index_t row) const {
    return is_left_out(kept, row) || sums.of(row)[missing_at] > 0 ? math::missing() : starts[row];
  }
};

template <int Sums>
struct scanned {
  row_sums<Sums> sums;
  /// By row: NaN for one that is missing, whose outputs mean nothing. It may be null if none is.
  const double* present;
};

/// Carries a double from each row's end to its start. Masked tokens hand it on unchanged. Which
/// rows are missing is known only afterwards, so that a sound batch is read once.
template <class Context, class Real, class Body>
scanned<Body::sum_count> scan_tokens(Context& work, const with_inputs<Real, Body>& job,
                                     const output_streams<Body>& outputs,
                                     const double* kept = nullptr) {
  // A band cannot tell its rows apart, so one with a missing reward is scanned again by rows.
  if constexpr (Context::may_transpose && !Body::reads_row && !Body::is_stored) {
    if (work.is_time_major() && kept == nullptr) {
      const auto sums = scan_bands(work, job, outputs);
      if (lacks_nothing(job.body, sums, work.rollouts())) {
        job.body.add_diagnostics(work, sums, 0);
        return {{sums, {}}, nullptr};
      }
    }
  }
  const double* const carries = carries_into_parts(work, job);
  auto pass = prepare_pass<per_token>(work, job, outputs);
  pass.layout.segment_length = Context::scan_part_length;
  const index_t slots = pass.layout.slots();
  const row_sums<Body::sum_count> sums{
      {work.template scratch<double>(slots * Body::sum_count), slots}, pass.layout};
  work.for_each_team(slots, scan_part<decltype(pass), Body>{pass, job.body, carries, sums},
                     pass.layout.tokens_per(slots));
  job.body.add_diagnostics(work, sums, 0);
  return {sums, map_rollouts(work, mark_scanned_row<Body::sum_count>{sums, missing_sum<Body>,
                                                                     job.body.starts, kept})};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
