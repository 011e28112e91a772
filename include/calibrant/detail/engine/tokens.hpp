// The engine for tokens: maps and sums along each row.
#pragma once

#include <calibrant/detail/engine/context.hpp>
#include <calibrant/detail/engine/token_pass.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A body or a part of one, with the columns that it reads.
template <class Real, class Body>
struct with_inputs {
  Body body;
  array<token_stream<const Real>, Body::reads::size> inputs;
};

template <class Body>
using output_streams = array<token_stream<typename Body::real>, Body::output_count>;

/// A pass that reports no fault.
template <class Axis, class Context, class Real, class Body>
auto silent_pass(Context& work, const with_inputs<Real, Body>& job,
                 const output_streams<Body>& outputs) {
  const auto mask = work.template mask<Axis>();
  return token_pass<Real, pointee<decltype(mask.data)>, Body::reads::size, Body::output_count,
                    Body::rule_count>{work.template layout<Axis>(), mask, job.inputs, outputs, {}};
}

template <class... Names>
check_text* describe_inputs(check_text* texts, list<Names...> /*names*/) {
  ((*texts++ = check_text{Names::text, Names::accepted.description}), ...);
  return texts;
}

/// Also declares its checks. Launch the pass next.
template <class Axis, class Context, class Real, class Body>
auto prepare_pass(Context& work, const with_inputs<Real, Body>& job,
                  const output_streams<Body>& outputs) {
  constexpr int checks = Body::reads::size + Body::rule_count + 1;
  auto pass = silent_pass<Axis>(work, job, outputs);
  array<check_text, checks> texts{};
  job.body.describe_rules(describe_inputs(texts.items, typename Body::reads{}));
  texts[checks - 1] = {"the result", "is not finite: the inputs are too large for this precision"};
  for (int i = 0; i < checks; ++i) {
    texts[i].position_unit = Axis::unit;
    texts[i].width = pass.layout.width;
    const check declared = work.add_check(texts[i], pass.layout.rows);
    if (i == 0) pass.first_check = declared;
  }
  return pass;
}

/// A pass's sums, one record for each of its tasks.
template <int Count>
struct token_sums {
  double* records;
  index_t tasks;

  CALIBRANT_HOST_DEVICE void store(index_t task, const array<double, Count>& sums) const {
    unroll<Count>([&](int i) { records[task * Count + i] = sums[i]; });
  }

  /// As a diagnostic: the total of one sum over the total of another.
  [[nodiscard]] diagnostic_terms terms(int sum_at, int count_at) const {
    return {records, tasks, Count, sum_at, count_at};
  }
};

/// The sums of a map, which later kernels can read by row.
template <int Count>
struct row_sums : token_sums<Count> {
  token_layout layout;

  [[nodiscard]] CALIBRANT_HOST_DEVICE array<double, Count> of(index_t row) const {
    array<double, Count> total{};
    for (index_t slot = layout.first_slot(row); slot < layout.first_slot(row + 1); ++slot) {
      unroll<Count>([&](int i) { total[i] += this->records[slot * Count + i]; });
    }
    return total;
  }
};

template <class Pass, class Body>
struct map_segment {
  Pass pass;
  Body body;
  token_sums<Body::sum_count> sums;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t slot) const {
    const segment part = pass.layout.at_slot(slot);
    Body entered = body;
    entered.enter(part.row);
    const auto total = team.map(pass, part, entered);
    entered.look_under_mask(team, pass, part);
    team.once([&] { sums.store(slot, total); });
  }
};

/// For a pass whose sums are not wanted by row: the way through memory that is quicker.
template <class Body, class Context, class Pass>
Pass in_memory_order(Context& work, const Pass& pass) {
  if constexpr (Context::may_transpose && !Body::reads_row) {
    if (work.is_time_major()) return pass.transposed();
  }
  return pass;
}

template <class Pass, class Body>
token_sums<Body::sum_count> run_map(auto& work, const Pass& pass, const Body& body) {
  const index_t slots = pass.layout.slots();
  const token_sums<Body::sum_count> sums{work.template scratch<double>(slots * Body::sum_count),
                                         slots};
  work.for_each_team(slots, map_segment<Pass, Body>{pass, body, sums},
                     pass.layout.tokens_per(slots));
  body.add_diagnostics(work, sums, 0);
  return sums;
}

/// Runs `body` on every unmasked token: writes its outputs, adds up its sums in double, and
/// reports its diagnostics.
template <class Axis = per_token, class Context, class Real, class Body>
row_sums<Body::sum_count> map_tokens(Context& work, const with_inputs<Real, Body>& job,
                                     const output_streams<Body>& outputs = {}) {
  const auto pass = prepare_pass<Axis>(work, job, outputs);
  return {run_map(work, pass, job.body), pass.layout};
}

/// The same, where no later kernel needs the sums.
template <class Real, class Body>
void write_tokens(auto& work, const with_inputs<Real, Body>& job,
                  const output_streams<Body>& outputs) {
  run_map(work, in_memory_order<Body>(work, prepare_pass<per_token>(work, job, outputs)), job.body);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
