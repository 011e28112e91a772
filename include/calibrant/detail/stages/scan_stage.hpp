// The stage that scans each row backwards.
#pragma once

#include <calibrant/detail/engine/missing_rows.hpp>
#include <calibrant/detail/engine/scan.hpp>
#include <calibrant/detail/stages/rollout_call.hpp>
#include <calibrant/detail/stages/token_call.hpp>

namespace calibrant::detail {

using episode_ends =
    columns<column::if_given<column::terminated>, column::if_given<column::truncated>>;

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

/// It counts the missing rewards, for which it takes 0. If it Measures, its last sums are then 1,
/// its output less a centre, that squared, and the centre.
template <class Call, class Real, bool Measures>
struct scan_body : Call,
                   token_body<Real, scan_sum<Real, Measures>, 1 + Call::further_outputs,
                              scan_sum<Real, Measures>> {
  static constexpr int terminated = position_in<name_of<column::terminated>, typename Call::reads>;
  static constexpr int truncated = position_in<name_of<column::truncated>, typename Call::reads>;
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

template <bool Measures = false, class Policy>
auto bind_scan(auto& work, const Policy& policy) {
  auto bound =
      bind_tokens<scan_of<Measures>::template body, member::scan_back, per_token, episode_ends>(
          work, policy, no_plan);
  check_setting("scan_discount", bound.body.decay(), accepts::probability);
  const auto start = [&]<class Call>(const Call& call) {
    return map_rollouts(work, start_row<Call>{call});
  };
  if constexpr (gives<Policy, member::after_row, double>) {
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
struct scan_stage : policy_stage<Part> {
  using reads = join<typename policy_stage<Part>::reads, episode_ends>;
  static constexpr stage_traits traits =
      policy_stage<Part>::as(role::estimator, signal_kind::tokens, signal_kind::tokens);

  auto run(auto& work, const auto& rewards) const {
    const auto& policy = this->policy_in(work);
    const auto tokens = as_tokens(work, rewards);
    auto outputs = output_streams_of(work, work.token_buffer(), typename scan_stage::writes{});
    const auto buffer = outputs[0];
    if constexpr (requires { policy.output_scan(); }) {
      // First, because the advantages may overwrite the rewards.
      if (const auto other = policy.output_scan()) {
        outputs[0] = {};
        work.without_diagnostics([&] { scan(work, tokens, *other, outputs); });
        outputs = {{buffer}};
      }
    }
    scan(work, tokens, policy, outputs);
    refuse_masked_ends(work);
    return stored_in(buffer);
  }

  static void scan(auto& work, const auto& tokens, const auto& policy, const auto& outputs) {
    const auto step = bind_scan(work, policy);
    work.present = scan_tokens(work, then(tokens, step), outputs).present;
    clear_missing_rows(work, then(no_tokens(work), step), outputs, work.present);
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
const moments* scan_moments(auto& work, const auto& signal, const auto& policy) {
  validate(policy);
  const auto job = then(silenced(signal), bind_scan<true>(work, policy));
  const auto scan = scan_tokens(work, job, {});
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

}  // namespace calibrant::detail
