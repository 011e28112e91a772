// Advantages and a critic's targets from rollouts that another policy made.
#pragma once

#include <optional>

#include <calibrant/concepts/scan.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::advantage {

/// This is V-trace (Espeholt et al., arXiv 1802.01561), where ρ is the ratio of the policy's
/// probability to that of the policy that acted.
///   δ_t = min(ρ, rho_cap)(r_t + γ V_next − V_t)
///   u_t − V_t = δ_t + γ min(ρ, c_cap)(u_next − V_next)
///   A_t = δ_t + γ min(ρ, rho_cap)(u_next − V_next)
/// `output::returns` gets the targets u. A holds the ratio already.
struct vtrace {
  using reads =
      columns<column::values, column::next<column::values, column::bootstrap_value>,
              column::logprobs, column::old_logprobs, column::if_given<column::truncated>>;
  using reports = notes<
      note::refusal<"truncated", "is set; for V-trace end the row there, with a `bootstrap_value`">,
      note::output<output::returns>>;
  using same_tokens = columns<column::logprobs, column::old_logprobs>;
  using logprob_columns = same_tokens;

  /// The discount γ for each unmasked token.
  double gamma = 1;
  /// The cap on a token's own ratio.
  double rho_cap = 1;
  /// The cap on the ratio that carries later errors back.
  double c_cap = 1;
  /// Gives u − V in place of A.
  bool gives_targets = false;
  /// Whether the log-probs are densities, which may be above 0. Otherwise that is an error.
  bool continuous_actions = false;

  void validate() const {
    check_setting("vtrace::gamma", gamma, accepts::probability);
    check_setting("vtrace::rho_cap", rho_cap, accepts::positive);
    check_setting("vtrace::c_cap", c_cap, accepts::non_negative);
  }
  [[nodiscard]] std::optional<vtrace> output_scan() const {
    if (rho_cap == c_cap || gives_targets) return {};
    return vtrace{gamma, rho_cap, c_cap, true, continuous_actions};
  }
  static void check_batch(const auto& data) {
    if (data.shape(column::next_values).rank() > 0)
      throw_error(
          "V-trace does not read `next_values`; give a row's last as its `bootstrap_value`");
  }

  template <class Real>
  CALIBRANT_INLINE shared_step scan_back(Real reward, Real value, Real next, Real logprob, Real old,
                                         Real truncated, bool& cut_short, Real& returns) const {
    cut_short = truncated > 0;
    returns = value;
    const double ratio = math::exp(logprob - old);
    const double weight = math::min(ratio, rho_cap);
    const double trace = math::min(ratio, c_cap);
    const double delta = weight * (reward + gamma * next - value);
    return {delta, gamma * math::select(gives_targets, trace, weight), delta, gamma * trace};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::advantage
