// Keeps rewards at a size that a critic can learn, by the running spread of their returns.
#pragma once

#include <calibrant/detail/engine/scan.hpp>
#include <calibrant/detail/engine/stage.hpp>

namespace calibrant {
namespace detail {

/// Sums 1, the discounted return and its square, and writes nothing.
template <class Signal, class Real, class Ends>
struct return_sums_body : signal_body<Signal, Real, double, 1, 3, false> {
  using reads = join<typename Signal::reads, Ends>;
  static constexpr bool restarts = Ends::size > 0;
  static constexpr bool observes_output = true;

  double gamma;

  [[nodiscard]] CALIBRANT_INLINE double decay() const { return gamma; }
  CALIBRANT_INLINE static double last_carry() { return 0; }

  template <class Inputs, class Sink>
  CALIBRANT_INLINE void operator()(const Inputs& inputs, Sink& sink) const {
    const Real given = this->value_of(inputs, sink);
    const double reward = math::select(math::is_missing(given), Real{0}, given);
    check_inputs<Ends, Signal::reads::size>(inputs, sink);
    bool ends = false;
    unroll<Ends::size>(
        [&](int i) { ends = math::either(ends, inputs[Signal::reads::size + i] != 0); });
    if constexpr (restarts) sink.restart(ends);
    sink.count(0, true);
    sink.pass_left(gamma * reward);
    sink.write(0, reward);
  }

  template <class Sink>
  CALIBRANT_INLINE static void observe(double discounted, Sink& sink) {
    sink.add(1, discounted);
    sink.add(2, discounted * discounted);
  }
};

struct load_return_moments {
  token_sums<3> sums;

  CALIBRANT_HOST_DEVICE moments operator()(index_t /*list*/, index_t part) const {
    const double* const own = sums.records + 3 * part;
    const double mean = own[1] / math::max(own[0], 1.0);
    return {own[0], mean, math::max(own[2] - mean * own[1], 0.0)};
  }
};

struct plan_scaling {
  moments earlier;
  const moments* batch;
  double epsilon;
  double* factor;
  mean_terms mean;
  mean_terms variance;
  mean_terms scale;
  check variance_fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t /*only*/) const {
    moments all = earlier;
    all.merge(*batch);
    if (!math::is_finite(all.squares)) variance_fits.report(0);
    const double spread = math::sqrt(all.population_variance() + epsilon);
    *factor = 1 / spread;
    mean.set_sum(0, batch->mean * batch->count, batch->count);
    variance.set_sum(0, batch->squares, batch->count);
    scale.set(0, spread);
  }
};

template <class Real>
struct scaling_step : token_step {
  const double* factor;
  Real loaded = 0;

  CALIBRANT_INLINE void enter(index_t /*row*/) { loaded = static_cast<Real>(*factor); }
  CALIBRANT_INLINE step_result<Real> operator()(Real reward) const { return {reward * loaded}; }
};

}  // namespace detail

namespace calibrate {

/// The discounted returns of all earlier batches. It can be saved.
struct return_state {
  moments returns{};

  /// Adds one batch, from the diagnostics of a pipeline with a `return_scale`.
  void record(const diagnostics& stats) {
    const diagnostic& mean = stats.at("return_mean");
    returns.merge({mean.count, mean.value, stats["return_variance"] * mean.count});
  }

 private:
  friend detail::state_access;
  static constexpr const char* kind = "return_state";
  static void each_member(auto& self, auto& visit) {
    visit(self.returns.count, self.returns.mean, self.returns.squares);
  }
  void check_loaded() const {
    check_setting("the returns' count", returns.count, accepts::non_negative);
    check_setting("the returns' mean", returns.mean, accepts::finite);
    check_setting("the returns' squares", returns.squares, accepts::non_negative);
  }
};

/// r ← clip(r / √(variance + ε), −clip, clip), where the variance is that of the discounted returns
/// of `state` and this batch together. Returns stop at an episode's end. Published (DC-Jev).
struct return_scale {
  return_state state{};
  double gamma = 0.99;
  double clip = 10;
  double epsilon = 1e-8;

  void validate() const {
    check_setting("return_scale::gamma", gamma, accepts::probability);
    check_setting("return_scale::clip", clip, accepts::positive);
    check_setting("return_scale::epsilon", epsilon,
                  {.lowest = 1e-60, .description = "1e-60 or above"});
  }

  static constexpr detail::stage_traits traits{
      detail::role::calibrator, detail::signal_kind::tokens, detail::signal_kind::tokens};
  using reads = detail::list<>;
  using writes = detail::list<>;

  template <class Context, class Signal>
  auto run(Context& work, const Signal& rewards) const {
    using real = typename Context::real;
    using body = detail::return_sums_body<
        Signal, real, detail::columns_present<Context, column::terminated, column::truncated>>;
    const auto sums =
        detail::scan_tokens(work, body{typename body::signal_body(rewards), gamma}, {});
    auto* const total = work.template scratch<moments>(1);
    work.merge_lists(1, sums.tasks, detail::load_return_moments{sums}, total);
    auto* const factor = work.template scratch<double>(1);
    work.for_each(
        1, detail::plan_scaling{
               state.returns, total, epsilon, factor, work.add_shared_mean("return_mean", 1),
               work.add_shared_mean("return_variance", 1), work.add_shared_mean("return_scale", 1),
               work.add_check({"return_scale", "the variance overflows a double", nullptr})});
    return then(then(rewards, detail::scaling_step<real>{{}, factor}),
                detail::clip_step<real>{{}, detail::narrow_bound<real>(clip)});
  }
};

}  // namespace calibrate
}  // namespace calibrant
