// Scales any signal by a product of factors, each from 0 to 1.
#pragma once

#include <calibrant/concepts/token_map.hpp>
#include <calibrant/detail/stages/product_stage.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::calibrate {

/// The product is the trust t. A reward r and an interval [l, u] become:
///   r ← t · r
///   l ← t · l + (1 − t) · lowest
///   u ← t · u + (1 − t) · highest
/// On a signal that is not by token, the token factors give their mean over the row. A group factor
/// compares `column::reward` with the signal as it arrives, so the factors' order does not matter.
/// `trust()` makes a stage that gives each token's t itself. Published for tokens (TRAC: Wu et al.,
/// ACL 2026). The token factors' mean over a row with no token is 1.
template <class... Factors>
class reliability_product : public detail::product_stage<detail::verifier_column, Factors...> {
 public:
  /// Takes any number of `reliability_factor`s.
  explicit reliability_product(const Factors&... given)
      : reliability_product::product_stage{{}, {{{given}}...}} {}

  /// The same, but group factors compare with this source's rewards.
  template <class Source>
  [[nodiscard]] auto against(const Source& verdicts) const {
    using source = detail::sequence_for<Source>;
    static_assert(reliability_product::compares, "calibrant: `against` needs a group factor");
    static_assert(detail::require_source<source>() &&
                  detail::require_sound<detail::misfit_of(source::whole.gives,
                                                          detail::signal_kind::rollouts)>());
    return detail::product_stage<source, Factors...>{detail::sequence_of(verdicts), this->factors};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::calibrate
