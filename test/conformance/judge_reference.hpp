// The methods for probability judges as their definitions. Nothing here uses the library.
#pragma once

#include "reference.hpp"

namespace conformance::reference {

numbers each_rollout(const rollouts& rows, const std::function<double(const rollout&)>& formula);

/// The softmax of the option logits, or NaNs if they are all −inf.
numbers options(const rollout& row, double temperature);
double rubric(const rollout& row, const numbers& weights);
numbers tree(const rollouts& rows, bool use_mean);

/// By token. The turns' rewards are the changes in their progress, unless they are `plain`.
table turns(const rollouts& rows, bool gate_losses, bool plain = false);
table window_rewards(const rollouts& rows);
table shaped(const rollouts& rows, const table& rewards, double gamma);
/// Over the std of the batch's returns, and clipped.
table scaled(const rollouts& rows, const table& rewards, double gamma, double clip);
/// Episodes end within rows.
table episodic_gae(const rollouts& rows, const table& rewards, double gamma, double lambda);

}  // namespace conformance::reference
