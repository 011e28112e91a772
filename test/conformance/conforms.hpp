// One line puts a pipeline in the suite. It then runs on seeded samples, in both precisions and
// every layout, against a plain loop in double. Strides must not change a bit.
#pragma once

#include <calibrant/pipeline.hpp>

#include "arranged.hpp"
#include "reference.hpp"

namespace conformance {

inline const std::vector<rollouts>& samples() {
  // Rows past one segment; many rows; one rollout; none.
  static const std::vector<rollouts> all{make_sample(1, 9, 4300), make_sample(2, 150, 70),
                                         make_sample(3, 1, 5), make_sample(4, 0, 5)};
  return all;
}

template <class Real>
inline constexpr tolerance rounding_of = sizeof(Real) == 4 ? tolerance{1e-6, 1e-6}
                                                           : tolerance{1e-11, 1e-11};

/// Answer is `numbers` for one value a rollout, and `table` for one a token.
template <class Real, class Answer, class Pipeline>
numbers run_arranged(test_rig& rig, const Pipeline& stages, const rollouts& rows, arrangement how) {
  constexpr bool by_token = std::is_same_v<Answer, table>;
  arranged<Real> data(rig, rows, how);
  const auto output =
      by_token ? data.tokens.template blank<Real>(rig) : rig.blank<Real>({rows.size()});
  if (how == arrangement::packed) {
    stages(rig.on, data.packed_batch(), output).get();
  } else {
    stages(rig.on, data.padded_batch(), output).get();
  }
  return by_token ? flattened(data.tokens.get(rig, output)) : rig.get(output);
}

inline numbers flattened(const numbers& values) {
  return values;
}

template <class Real, class Pipeline, class Answer>
void conforms_in(test_rig& rig, const Pipeline& stages, const rollouts& rows, const Answer& wanted,
                 place where) {
  const numbers packed = run_arranged<Real, Answer>(rig, stages, rows, arrangement::packed);
  expect_near(packed, flattened(wanted), rounding_of<Real>, where);
  const numbers padded = run_arranged<Real, Answer>(rig, stages, rows, arrangement::padded);
  expect_near(padded, flattened(wanted), rounding_of<Real>, where);
  expect_equal(run_arranged<Real, Answer>(rig, stages, rows, arrangement::column_major), padded,
               where);
}

/// EXPECTED is an expression of `rows`.
#define CONFORMS(PIPELINE, EXPECTED)                        \
  CASE("conforms: " #PIPELINE) {                            \
    for (const rollouts& rows : samples()) {                \
      const auto wanted = EXPECTED;                         \
      conforms_in<float>(rig, PIPELINE, rows, wanted, {});  \
      conforms_in<double>(rig, PIPELINE, rows, wanted, {}); \
    }                                                       \
  }

}  // namespace conformance
