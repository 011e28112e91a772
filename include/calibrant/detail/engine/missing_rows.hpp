// Writes over the tokens of the rollouts that are missing. Any other row costs only one test.
#pragma once

#include <calibrant/detail/engine/rollouts.hpp>
#include <calibrant/detail/engine/tokens.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The cost of a row is stated as low, since few are missing and threads are seldom worth waking.
inline constexpr index_t missing_row_cost = 8;

template <class Real, class Mask>
struct fill_missing_row {
  token_layout layout;
  token_stream<const Mask> mask;
  token_stream<Real> tokens;
  const double* present;
  Real value;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    if (!is_left_out(present, row)) return;
    const segment whole = layout.whole_row(row);
    team.fill(tokens, mask, whole, whole.end, value);
  }
};

/// Gives `value` to the unmasked tokens of each row that is NaN in `present`.
template <class Real>
void fill_missing_rows(auto& work, token_stream<Real> tokens, const double* present, Real value) {
  if (present == nullptr || tokens.data == nullptr) return;
  const token_layout layout = work.template layout<per_token>();
  const auto mask = work.template mask<per_token>();
  work.for_each_team(
      layout.rows,
      fill_missing_row<Real, pointee<decltype(mask.data)>>{layout, mask, tokens, present, value},
      missing_row_cost);
}

template <class Pass, class Body>
struct write_further_outputs {
  struct writing_sink : idle_sink {
    const Pass& pass;
    const segment& row;

    CALIBRANT_INLINE void write(int output, double value) const {
      if (output > 0 && pass.outputs[output].data != nullptr)
        pass.outputs[output].at(row, token) = static_cast<typename Pass::real>(value);
    }
  };

  Pass pass;
  Body body;
  const double* present;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    if (!is_left_out(present, row)) return;
    const segment whole = pass.layout.whole_row(row);
    Body entered = body;
    entered.enter(row);
    team.each(0, whole.end, [&](index_t token) {
      writing_sink sink{{token}, pass, whole};
      if (pass.is_active(whole, token)) entered(pass.load(whole, token), sink);
    });
  }
};

/// Gives each missing row the outputs of a scan whose advantage is 0, such as its values as
/// returns.
template <class Real, class Body>
void clear_missing_rows(auto& work, const with_inputs<Real, Body>& step,
                        const output_streams<Body>& outputs, const double* present) {
  fill_missing_rows(work, outputs[0], present, Real{0});
  if constexpr (Body::output_count > 1) {
    if (present == nullptr) return;
    const auto pass = silent_pass<per_token>(work, step, outputs);
    work.for_each_team(
        pass.layout.rows,
        write_further_outputs<std::remove_const_t<decltype(pass)>, Body>{pass, step.body, present},
        missing_row_cost);
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
