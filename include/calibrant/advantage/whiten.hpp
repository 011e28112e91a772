// Standardises token values over the whole batch.
#pragma once

#include <calibrant/detail/engine/stage.hpp>
#include <calibrant/detail/engine/token_statistics.hpp>

namespace calibrant {
namespace detail {

struct standardisation {
  double mean;
  double scale;
};

struct plan_whitening {
  const moments* total;
  double epsilon;
  standardisation* plan;
  mean_terms unwhitened;
  check variance_fits;

  CALIBRANT_HOST_DEVICE void operator()(index_t /*only*/) const {
    const double variance = total->sample_variance();
    if (!math::is_finite(variance)) variance_fits.report(0);
    const bool whitens = total->count > 1;
    *plan = whitens ? standardisation{total->mean, 1 / math::sqrt(variance + epsilon)}
                    : standardisation{0, 1};
    unwhitened.set(0, whitens ? 0 : total->count);
  }
};

struct whiten_step : token_step {
  const standardisation* plan;
  standardisation loaded{};

  CALIBRANT_INLINE void enter(index_t /*row*/) { loaded = *plan; }

  template <class Real>
  CALIBRANT_INLINE step_result<Real> operator()(Real value) const {
    return {static_cast<Real>((value - loaded.mean) * loaded.scale)};
  }
};

}  // namespace detail

namespace advantage {

/// x ← (x − mean) / √(variance + ε) over the batch's unmasked tokens, with divisor n − 1. A lone
/// token is left as it is, and counted in `unwhitened_tokens`. Published.
struct whiten {
  double epsilon = 1e-8;

  void validate() const { check_setting("whiten::epsilon", epsilon, accepts::positive); }

  static constexpr detail::stage_traits traits{detail::role::finisher, detail::signal_kind::tokens,
                                               detail::signal_kind::tokens};
  using reads = detail::list<>;
  using writes = detail::list<>;

  auto run(auto& work, const auto& values) const {
    auto* const plan = work.template scratch<detail::standardisation>(1);
    work.for_each(1,
                  detail::plan_whitening{
                      detail::token_moments(work, values), epsilon, plan,
                      work.add_shared_mean("unwhitened_tokens", 1, detail::diagnostic_kind::total),
                      work.add_check({.argument = "whiten",
                                      .expectation = "the variance overflows a double",
                                      .row_unit = nullptr})});
    return then(values, detail::whiten_step{{}, plan});
  }
};

}  // namespace advantage
}  // namespace calibrant
