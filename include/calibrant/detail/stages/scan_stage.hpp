// The stage that scans each row backwards.
#pragma once

#include <calibrant/core/scan_step.hpp>
#include <calibrant/detail/engine/scan.hpp>
#include <calibrant/detail/stages/rollout_call.hpp>
#include <calibrant/detail/stages/token_call.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

using episode_ends =
    columns<column::if_given<column::terminated>, column::if_given<column::truncated>>;

template <class Policy>
concept bootstraps = requires {
  requires Policy::bootstraps;
};

using next_if_truncated =
    special_read<optional_read<name_of<column::next_values>>, reading::at_truncation>;

/// The `after_row` of a scan that `bootstraps`.
struct bootstrap_row {
  using row_reads = list<optional_read<name_of<column::bootstrap_value>>,
                         last_read<name_of<column::next_values>>>;
  using row_reports =
      notes<note::refusal<"bootstrap_value",
                          "differs from the row's last `next_values`; give only one of the two">>;

  double gamma;

  [[nodiscard]] CALIBRANT_HOST_DEVICE double after_row(double bootstrap, double next,
                                                       bool& differ) const {
    differ = next != 0 && math::abs(bootstrap - next) > 1e-3 * math::abs(next);
    return gamma * math::value_or(bootstrap, math::value_or(next, 0));
  }
};

/// Call is `unfit` for a policy with no `after_row`.
template <class Call>
struct start_row {
  Call call;

  CALIBRANT_HOST_DEVICE double operator()([[maybe_unused]] index_t row) const {
    if constexpr (fits<Call>) {
      call.enter(row);
      return call(site_of(row));
    }
    return 0;
  }
};

template <class Real, bool Measures>
using scan_sum = std::conditional_t<Measures, double, Real>;

/// It counts the missing rewards, for which it takes 0. If it Measures, its last four sums are the
/// count of its outputs, their distances from a centre, the squares of those, and the centre.
template <class Call, class Real, bool Measures>
struct scan_body : Call,
                   token_body<Real, scan_sum<Real, Measures>, 1 + Call::further_outputs,
                              scan_sum<Real, Measures>> {
  static constexpr int terminated = position_in<name_of<column::terminated>, typename Call::reads>;
  static constexpr int truncated = position_in<name_of<column::truncated>, typename Call::reads>;
  static constexpr int next = position_in<next_if_truncated, typename Call::reads>;
  static constexpr bool restarts = terminated >= 0 || truncated >= 0;
  static constexpr bool varies = !gives<decltype(Call::policy), member::scan_discount, double>;
  static constexpr bool is_plain = std::is_same_v<step_of<decltype(Call::policy)>, scan_step>;
  static constexpr bool is_shared = std::is_same_v<step_of<decltype(Call::policy)>, shared_step>;
  static constexpr bool scales_output = is_plain || is_shared;
  static constexpr bool observes_output = Measures;
  static constexpr int rule_count = Call::rule_count + (varies ? 1 : 0);
  static constexpr int sum_count = Call::sum_count + (Measures ? 5 : 1);

  const double* starts = nullptr;
  double start = 0;
  double centre = 0;

  CALIBRANT_INLINE void enter(index_t row) {
    Call::enter(row);
    start = starts[row];
  }
  [[nodiscard]] CALIBRANT_INLINE double last_carry() const { return math::value_or(start, 0); }
  [[nodiscard]] CALIBRANT_INLINE double decay() const {
    if constexpr (!varies) return this->policy.scan_discount();
    return 1;
  }

  template <class At, class Inputs, class Sink>
  CALIBRANT_INLINE Real apply(Real reward, const Inputs& inputs, Sink& sink) const {
    const bool missing = lacks(sink, reward);
    sink.count(At::sum + Call::sum_count, missing);
    auto step = this->template evaluate<At>(inputs, sink, true, Real{1},
                                            math::select(missing, Real{0}, reward));
    if constexpr (restarts) {
      sink.restart(
          math::either(inputs[At::input + (terminated >= 0 ? terminated : truncated)] != 0,
                       inputs[At::input + (truncated >= 0 ? truncated : terminated)] != 0));
    }
    if constexpr (next >= 0) bootstrap<At>(step, inputs, sink);
    sink.pass_left(step.add);
    if constexpr (varies) {
      sink.flag_rule(At::rule + Call::rule_count,
                     !math::both(step.keep >= 0, is_shared || step.keep <= 1));
      sink.scale_carry(step.keep);
    }
    if constexpr (is_shared) sink.scale_output(step.share);
    if constexpr (is_plain) {
      sink.scale_output(step.keep);
      sink.write(0, step.add);
    } else {
      sink.write(0, step.value);
    }
    if constexpr (Measures) sink.count(Call::sum_count + 1, true);
    return reward;
  }

  /// A truncated token takes no carry, so its step gets the critic's value in that place.
  template <class At, class Step, class Inputs, class Sink>
  CALIBRANT_INLINE void bootstrap(Step& step, const Inputs& inputs, Sink& sink) const {
    bool cut_short = inputs[At::input + truncated] > 0;
    if constexpr (terminated >= 0)
      cut_short = math::both(cut_short, !(inputs[At::input + terminated] > 0));
    const Real value = inputs[At::input + next];
    sink.flag_input(At::input + next, math::both(cut_short, rejects<next_if_truncated>(value)));
    const double carry = this->policy.gamma * math::select(cut_short, value, Real{0});
    if constexpr (is_shared) {
      step.value += step.share * carry;
    } else if constexpr (!is_plain) {
      step.value += carry;
    }
    if constexpr (varies) {
      step.add += step.keep * carry;
    } else {
      step.add += decay() * carry;
    }
  }

  template <class Sink>
  CALIBRANT_INLINE void observe(double value, Sink& sink) const {
    sink.add(Call::sum_count + 2, value - centre);
    sink.add(Call::sum_count + 3, (value - centre) * (value - centre));
  }

  /// Completes the sums, and says whether their squares lost over 12 bits to the mean.
  CALIBRANT_INLINE bool recentre(array<double, sum_count>& sums) {
    constexpr int at = sum_count - 4;
    const double offset = sums[at + 1] / math::max(sums[at], 1.0);
    sums[at + 3] = centre;
    centre += offset;
    return sums[at + 2] - offset * sums[at + 1] < 0x1p-12 * sums[at + 2];
  }

  void describe_rules(check_text* rules) const {
    Call::describe_rules(rules);
    if (varies) rules[Call::rule_count] = {"the scan", "gave a `keep` that is not from 0 to 1"};
  }
};

template <bool Measures>
struct scan_of {
  template <class Call, class Real>
  using body = scan_body<Call, Real, Measures>;
};

template <bool Measures = false, class Context, class Policy>
auto bind_scan(Context& work, const Policy& policy) {
  constexpr bool truncates = Context::template has<name_of<column::truncated>>;
  using ends = join<episode_ends, list_if<bootstraps<Policy> && truncates, next_if_truncated>>;
  auto bound = bind_tokens<scan_of<Measures>::template body, member::scan_back, per_token, ends>(
      work, policy, no_plan);
  check_setting("scan_discount", bound.body.decay(), accepts::probability);
  const auto start = [&]<class Call>(const Call& call) {
    return map_rollouts(work, start_row<Call>{call});
  };
  if constexpr (bootstraps<Policy>) {
    bound.body.starts = start(bind<member::after_row>(work, bootstrap_row{policy.gamma}));
  } else if constexpr (gives<Policy, member::after_row, double>) {
    bound.body.starts = start(bind<member::after_row>(work, policy));
  } else {
    bound.body.starts = start(unfit{});
  }
  return bound;
}

template <class Real, class... Outputs>
array<token_stream<Real>, 1 + sizeof...(Outputs)> output_streams_of(
    [[maybe_unused]] const auto& work, token_stream<Real> first, list<Outputs...> /*further*/) {
  return {{first, work.template optional_stream<Outputs>()...}};
}

template <class Part>
struct stage_for<member::scan_back, Part> : stage_base<member::scan_back, Part> {
  using companions = std::conditional_t<bootstraps<policy_of<Part>>, list<member::scan_discount>,
                                        list<member::scan_discount, member::after_row>>;
  using reads = join<
      typename policy_stage<Part>::reads, episode_ends,
      std::conditional_t<
          bootstraps<policy_of<Part>>,
          join<columns<column::if_given<column::next_values>>, bootstrap_row::row_reads>, list<>>>;

  auto run(auto& work, const auto& rewards, const upstream& before) const {
    const auto& policy = this->policy_in(work);
    const auto tokens = as_tokens(work, rewards);
    auto outputs = output_streams_of(work, before.token_buffer(work), typename stage_for::writes{});
    const auto buffer = outputs[0];
    if constexpr (requires { policy.output_scan(); }) {
      // First, because the advantages may overwrite the rewards.
      if (const auto other = policy.output_scan()) {
        outputs[0] = {};
        work.without_diagnostics([&] { scan(work, tokens, *other, outputs, before); });
        outputs = {{buffer}};
      }
    }
    const double* const present = scan(work, tokens, policy, outputs, before);
    refuse_masked_ends(work);
    return with_marks(stored_in(buffer), {before.marks.kept, present});
  }

  /// Returns the marks of the rollouts that are present.
  static const double* scan(auto& work, const auto& tokens, const auto& policy, const auto& outputs,
                            const upstream& before) {
    const auto step = bind_scan(work, policy);
    const double* const present =
        scan_tokens(work, then(tokens, step), outputs, before.marks.kept).present;
    clear_missing_rows(work, then(no_tokens(work), step), outputs, present);
    return present;
  }
};

template <int Sums>
struct load_scan_moments {
  scanned<Sums> scan;

  CALIBRANT_HOST_DEVICE moments operator()(index_t /*list*/, index_t part) const {
    if (scan.present != nullptr && !is_present(scan.present[scan.sums.layout.at_slot(part).row]))
      return {};
    const double* const own = scan.sums.records + Sums * (part + 1) - 4;
    const double offset = own[1] / math::max(own[0], 1.0);
    return {own[0], own[3] + offset, math::max(own[2] - offset * own[1], 0.0)};
  }
};

/// The moments of a scan's outputs, which are not written.
const moments* scan_moments(auto& work, const auto& signal, const auto& policy,
                            const double* kept) {
  validate(policy);
  const auto job = then(silenced(signal), bind_scan<true>(work, policy));
  const auto scan = scan_tokens(work, job, {}, kept);
  return work.merged(scan.sums.tasks, load_scan_moments<decltype(job.body)::sum_count>{scan});
}

template <class Name, class Ends>
struct shift_left;
template <class Name, class... End>
struct shift_left<Name, list<End...>> {
  using reads = list<Name>;
  using row_reads = list<optional_read<End>...>;

  CALIBRANT_HOST_DEVICE static double scan_discount() { return 0; }
  CALIBRANT_HOST_DEVICE static double after_row(double end = 0) { return math::value_or(end, 0); }
  template <class Real>
  CALIBRANT_INLINE static discounted_step scan_back(Real /*reward*/, Real value) {
    return {0, math::value_or(value, 0)};
  }
};

template <class Name, class Context>
token_stream<typename Context::real> next_tokens(Context& work) {
  const auto job = then(no_tokens(work),
                        bind_scan(work, shift_left<typename Name::stored, typename Name::ends>{}));
  const auto shifted = work.token_scratch();
  scan_tokens(work, job, {{shifted}});
  return shifted;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
