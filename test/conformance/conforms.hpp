// One line puts a pipeline in the suite. It then runs on seeded samples, in both precisions and
// every layout, against a plain loop in double. Strides must not change a bit. It must also obey
// the rule for a reward that failed.
#pragma once

#include <tuple>

#include <calibrant/pipeline.hpp>

#include "arranged.hpp"
#include "reference.hpp"

namespace conformance {

inline const std::vector<rollouts>& samples() {
  // Rows past one segment; many rows; one rollout; none; and long stretches with nothing
  // missing, for which the CPU has a loop of its own.
  static const std::vector<rollouts> all{make_sample(1, 9, 4300), make_sample(2, 150, 70),
                                         make_sample(3, 1, 5), make_sample(4, 0, 5),
                                         make_sample(6, 11, 1200, 40)};
  return all;
}

template <class Real>
inline constexpr tolerance rounding_of = sizeof(Real) == 4 ? tolerance{1e-6, 1e-6}
                                                           : tolerance{1e-11, 1e-11};

/// Answer is `numbers` for one value a rollout, and `table` for one a token.
template <class Real, class Answer, class Pipeline, class More>
numbers run_arranged(test_rig& rig, const Pipeline& stages, const More& more, const rollouts& rows,
                     arrangement how) {
  constexpr bool by_token = std::is_same_v<Answer, table>;
  arranged<Real> data(rig, rows, how);
  const auto output =
      by_token ? data.tokens.template blank<Real>(rig) : rig.blank<Real>({rows.size()});
  const auto run = [&](auto... columns) {
    return stages(rig.on, data.template whole_batch<Pipeline>(columns...), output);
  };
  std::apply(run, more(data)).get();
  return by_token ? flattened(data.tokens.get(rig, output)) : rig.get(output);
}

inline numbers flattened(const numbers& values) {
  return values;
}

/// The rule for a reward that failed: its rollout gets the advantage 0, and the others get what
/// they would without it. `run(rows)` gives the outputs of all rows in order.
template <class Pipeline>
void leaves_out_failures(const auto& run, tolerance within, place where) {
  using stages = detail::sequence_for<Pipeline>;
  // A reference answer's probability is the policy's own, and cannot fail.
  if (detail::contains<detail::name_of<column::reference_logprobs>, typename stages::reads>) return;
  numbers wanted = run(samples()[1]);
  numbers got = run(with_failed_copies(samples()[1]));
  expect(got.size() > wanted.size(), "no rollout has failed", where);
  if (stages::whole.estimates) wanted.resize(got.size(), 0);
  got.resize(wanted.size());
  expect_near(got, wanted, within, where);
}

template <class Real, class Pipeline, class More, class Answer>
void conforms_in(test_rig& rig, const Pipeline& stages, const More& more, const rollouts& rows,
                 const Answer& wanted, place where) {
  const numbers packed = run_arranged<Real, Answer>(rig, stages, more, rows, arrangement::packed);
  expect_near(packed, flattened(wanted), rounding_of<Real>, where);
  const numbers padded = run_arranged<Real, Answer>(rig, stages, more, rows, arrangement::padded);
  expect_near(padded, flattened(wanted), rounding_of<Real>, where);
  expect_equal(run_arranged<Real, Answer>(rig, stages, more, rows, arrangement::column_major),
               padded, where);
  if (sizeof(Real) == 8 && &rows == &samples()[1]) {
    const auto run = [&](const rollouts& given) {
      return run_arranged<Real, Answer>(rig, stages, more, given, arrangement::packed);
    };
    leaves_out_failures<Pipeline>(run, rounding_of<Real>, where);
  }
}

/// EXPECTED is an expression of `rows`. Further columns may follow, as expressions of `data`.
#define CONFORMS(PIPELINE, EXPECTED, ...)                                                       \
  CASE("conforms: " #PIPELINE) {                                                                \
    const auto stages = PIPELINE;                                                               \
    const auto more = []([[maybe_unused]] auto& data) { return std::make_tuple(__VA_ARGS__); }; \
    for (const rollouts& rows : samples()) {                                                    \
      const auto wanted = EXPECTED;                                                             \
      conforms_in<float>(rig, stages, more, rows, wanted, {});                                  \
      conforms_in<double>(rig, stages, more, rows, wanted, {});                                 \
    }                                                                                           \
  }

/// A mix is built from stages that conform, so one layout is enough. Its float results may be token
/// means divided by a group's small spread, which multiplies their rounding.
template <class Pipeline, class More, class Answer>
void mixes_as(test_rig& rig, const Pipeline& stages, const More& more, const rollouts& rows,
              const Answer& wanted, place where) {
  const auto run = [&]<class Real>(Real /*precision*/, const rollouts& given) {
    constexpr bool by_token = std::is_same_v<Answer, table>;
    arranged<Real> data(rig, given, arrangement::packed);
    const auto output =
        by_token ? data.tokens.template blank<Real>(rig) : rig.blank<Real>({given.size()});
    std::apply(
        [&](auto... columns) {
          return stages(rig.on, data.template whole_batch<Pipeline>(columns...), output);
        },
        more(data))
        .get();
    return rig.get(output);
  };
  expect_near(run(0.0, rows), flattened(wanted), {1e-10, 1e-10}, where);
  expect_near(run(0.0F, rows), flattened(wanted), {2e-5, 2e-5}, where);
  if (&rows == &samples()[1])
    leaves_out_failures<Pipeline>([&](const rollouts& given) { return run(0.0, given); },
                                  {1e-10, 1e-10}, where);
}

#define MIXES(PIPELINE, EXPECTED, ...)                                                          \
  CASE("mixes: " #PIPELINE) {                                                                   \
    const auto more = []([[maybe_unused]] auto& data) { return std::make_tuple(__VA_ARGS__); }; \
    for (const rollouts& rows : samples()) mixes_as(rig, PIPELINE, more, rows, EXPECTED, {});   \
  }

}  // namespace conformance
