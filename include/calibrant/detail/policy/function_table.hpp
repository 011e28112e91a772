// Every function by which the library knows a policy. signature.hpp turns each row into a type in
// the namespace `member`, and detail/stages/ has a `stage` for each function that makes one.
#pragma once

// A row holds:
//   the function's name
//   the role that it gives its policy, and the signals that this takes and gives
//   the header of concepts/ that describes it, and brings its stage
//   the policy's lists that name its columns and its notes
//   its form, as the compiler's message for a near miss states it
//   the test of that form, for the policy P and the function F
// Functions with the role `inner` go inside another stage, and `companion`s beside another
// function. It is a macro because only a literal can put a name into a compiler's message.
// clang-format off
#define CALIBRANT_DETAIL_FUNCTIONS(ROW)                                                                    \
  ROW(advantage, estimator, rollouts, rollouts, summary, reads, reports,                                   \
      "double (double or interval, const Group&, columns...)",                                             \
      estimates_with_columns<P, double> || estimates_with_columns<P, interval>)                            \
  ROW(reward, source, none, rollouts, rollout_map, reads, reports,                                         \
      "double (columns...)", gives<P, F, double>)                                                          \
  ROW(bounds, source, none, intervals, rollout_map, reads, reports,                                        \
      "interval (columns...)` beside a `reward_range range",                                               \
      gives<P, F, interval> && std::convertible_to<decltype(P::range), reward_range>)                      \
  ROW(calibrate, calibrator, rollouts, rollouts, rollout_map, reads, reports,                              \
      "double (double reward, columns...)", gives<P, F, double, with_plan<P, double>>)                     \
  ROW(calibrate_interval, calibrator, rollouts, intervals, rollout_map, reads, reports,                    \
      "interval (interval, columns...)", gives<P, F, interval, with_plan<P, interval>>)                    \
  ROW(reduce, calibrator, intervals, rollouts, rollout_map, reads, reports,                                \
      "double (interval, columns...)", gives<P, F, double, list<interval>>)                                \
  ROW(finish_rollout, finisher, rollouts, rollouts, rollout_map, reads, reports,                           \
      "double (double advantage, columns...)", gives<P, F, double, with_plan<P, double>>)                  \
  ROW(keep, filter, rollouts, none, summary, reads, reports,                                               \
      "bool (const reward_group&, columns...)",                                                            \
      filters_groups<P> && takes_its_columns<P, F, double, list<group_summary_of<P, double>>>)             \
  ROW(token_reward, source, none, tokens, token_map, reads, reports,                                       \
      "Real (Real... columns)", gives_real<P, F>)                                                          \
  ROW(calibrate_token, calibrator, tokens, tokens, token_map, reads, reports,                              \
      "Real (Real reward, Real... columns)", gives_real<P, F, with_plan<P, float>>)                        \
  ROW(finish_token, finisher, tokens, tokens, token_map, reads, reports,                                   \
      "Real (Real advantage, Real... columns)", gives_real<P, F, with_plan<P, float>>)                     \
  ROW(onto_token, finisher, rollouts, tokens, token_map, reads, reports,                                   \
      "Real (Real advantage, Real... columns)", gives_real<P, F, list<float>>)                             \
  ROW(row_terms, source, none, rollouts, row_reduction, reads, none,                                       \
      "summands<N> (Real... columns)", (term_count<P, F> > 0))                                             \
  ROW(reward_terms, calibrator, tokens, rollouts, row_reduction, reads, none,                              \
      "summands<N> (Real reward, Real... columns)", (term_count<P, F, float> > 0))                         \
  ROW(turn_terms, calibrator, turns, rollouts, row_reduction, reads, none,                                 \
      "summands<N> (double reward, columns...)", (term_count<P, F, double> > 0))                           \
  ROW(turn_reward, source, none, turns, turn_map, reads, reports,                                          \
      "double (columns...)", gives<P, F, double>)                                                          \
  ROW(span_reward, source, none, tokens, turn_map, reads, reports,                                         \
      "double (columns...)", gives<P, F, double>)                                                          \
  ROW(onto_span, finisher, turns, tokens, turn_map, reads, reports,                                        \
      "double (double advantage, columns...)", gives<P, F, double, list<double>>)                          \
  ROW(scan_back, estimator, tokens, tokens, scan, reads, reports,                                          \
      "scan_step (Real reward, Real... columns)", scans<P>)                                                \
  ROW(map_group, stated, none, none, span_map, reads, reports,                                             \
      "void (signal, result, columns..., scratch...)` beside a `role`, where each is a `span_of` or, "     \
      "by token or turn, a `spans_of", maps_spans<P, F>)                                                   \
  ROW(map_row, stated, none, none, span_map, reads, reports,                                               \
      "void (signal, result, columns..., scratch...)` beside a `role`, where each is a number or, "        \
      "by token or turn, a `span_of", maps_spans<P, F>)                                                    \
  ROW(token_loss, inner, none, none, loss, reads, reports,                                                 \
      "with_slope<Real> (Real... columns)", gives_loss<P>)                                                 \
  ROW(token_weight, inner, none, none, token_map, reads, reports,                                          \
      "Real (Real... columns)` beside a `name", gives_real<P, F> && named_policy<P>)                       \
  ROW(rollout_weight, inner, none, none, rollout_map, reads, reports,                                      \
      "double (columns...)` beside a `name", gives<P, F, double> && named_policy<P>)                       \
  ROW(group_weight, inner, none, none, comparison, none, none,                                             \
      "double (group<scored_rollout>)` beside a `name",                                                    \
      gives<P, F, double, list<span_of<scored_rollout>>> && named_policy<P>)                               \
  ROW(group_terms, companion, none, none, summary, reads, none,                                            \
      "Summary (double or interval, columns...)",                                                          \
      has_group_terms<P, double> || has_group_terms<P, interval>)                                          \
  ROW(batch_terms, companion, none, none, summary, reads, none,                                            \
      "Summary (value, columns...)` or `Summary (const Group&)",                                           \
      has_batch_terms<P, double> || has_batch_terms<P, interval>)                                          \
  ROW(batch_scan, companion, none, none, summary, none, none,                                              \
      "Scan ()", scans<result_of<F, P, double>>)                                                           \
  ROW(batch_plan, companion, none, none, summary, none, plan_reports,                                      \
      "Plan (const Summary&, plan_reports...)", fits<plan_of<P, double>> || fits<plan_of<P, interval>>)    \
  ROW(scan_discount, companion, none, none, scan, none, none,                                              \
      "double ()", gives<P, F, double>)                                                                    \
  ROW(after_row, companion, none, none, scan, row_reads, row_reports,                                      \
      "double (row_reads..., row_reports...)", gives<P, F, double>)                                        \
  ROW(loss_term, companion, none, none, loss, reads, none,                                                 \
      "Real (Real... columns)", gives_real<P, F>)                                                          \
  ROW(row_reward, companion, none, none, row_reduction, row_reads, reports,                                \
      "double (summands<N>, double count, row_reads...)",                                                  \
      finishes_row<P, member::row_terms> || finishes_row<P, member::reward_terms, float> ||                \
      finishes_row<P, member::turn_terms, double>)
// clang-format on

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The first five are in a pipeline's order. A policy for spans has `stated` its own, and a
/// part is `broken` once a static_assert has reported it.
enum class role {
  source,
  calibrator,
  filter,
  estimator,
  finisher,
  stated,
  inner,
  companion,
  broken
};

enum class signal_kind { tokens = -1, none, rollouts, intervals, turns };

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
