"""A policy's loss, with the terms that combine with any."""

from dataclasses import dataclass
from typing import Any

from .arrays import Array
from .errors import require
from .loss import (
    NO_TERMS,
    Aggregated,
    Batch,
    KlEstimator,
    Loss,
    SamplerLevel,
    SamplerWeight,
    loss_of,
)
from .ranks import jointly
from .result import Numbers, amend

#: The column that each diagnostic needs.
_SHOWN_WITH = {
    "kl": "ref_policy_logprobs",
    "entropy": "entropy",
    "sampler_weight": "sampler_logprobs",
}
_UNWEIGHTED = {name: value for name, value in NO_TERMS.items() if name.startswith("sampler_")}


@dataclass(frozen=True, kw_only=True)
class Objective(Aggregated):
    """A token's loss is w * the policy's own + kl_weight * KL - entropy_bonus * entropy.

    With `sampler_logprobs`, w is the old policy's probability over the sampler's, for each token or
    for the whole rollout. Outside `sampler_floor` and `sampler_cap` it is truncated, or masked to
    0. w is also 0 where the advantage is negative, and the rollout's mean of log sampler - log
    policy is above `off_policy_limit`.
    """

    #: The weight of the KL term, which needs `ref_policy_logprobs`.
    kl_weight: float = 0.0
    #: How a token estimates that KL.
    kl: KlEstimator = "k3"
    #: The weight of the entropy, which needs `entropy`.
    entropy_bonus: float = 0.0
    #: Whether a w outside its bounds becomes the nearer bound, or 0. "none" makes every w 1.
    sampler_weight: SamplerWeight = "truncated"
    #: Whether w is the token's own, the product over its rollout, or their geometric mean.
    sampler_level: SamplerLevel = "token"
    sampler_floor: float = 0.0
    sampler_cap: float = 2.0
    off_policy_limit: float | None = None
    #: Whether the log-probs are densities, which may be above 0. Otherwise that is an error.
    continuous_actions: bool = False

    def __call__(
        self,
        logprobs: Array,
        *,
        advantages: Array,
        old_logprobs: Array = None,
        mask: Array = None,
        offsets: Array = None,
        sampler_logprobs: Array = None,
        ref_policy_logprobs: Array = None,
        entropy: Array = None,
        divisor: float | None = None,
    ) -> Loss:
        """`advantages` are by rollout or by token. Only `logprobs` and `entropy` get a gradient.

        With no `old_logprobs`, the policy has not moved.
        """
        columns = {
            "logprobs": logprobs,
            "entropy": entropy,
            "advantages": advantages,
            "old_logprobs": old_logprobs,
            "mask": mask,
            "offsets": offsets,
            "sampler_logprobs": sampler_logprobs,
            "ref_policy_logprobs": ref_policy_logprobs,
        }
        return self._loss(columns, divisor)

    @jointly
    def _loss(self, columns: dict[str, Array], divisor: float | None) -> Loss:
        require(logprobs=columns["logprobs"])
        stats, *gradients = self._evaluate(self._batch_of(columns), divisor)
        return loss_of(stats, [columns["logprobs"], columns["entropy"]], gradients)

    def _needs_rollouts(self) -> bool:
        return super()._needs_rollouts() or self._couples_tokens(has_old_logprobs=False)

    def _couples_tokens(self, *, has_old_logprobs: bool) -> bool:
        """Whether a token's slope can depend on the log-probs of its rollout's other tokens."""
        return self._traits()[
            "couples_tokens" if has_old_logprobs else "couples_tokens_without_old"
        ]

    def _idle_without_advantage(self) -> bool:
        return self._traits()["idle_without_advantage"]

    def _own_columns(self, columns: dict[str, Any]) -> dict[str, Any]:
        return {}

    def _evaluate(self, batch: Batch, divisor: float | None) -> tuple[Loss, Any, Any]:
        given = batch.columns
        for setting, column in (("kl_weight", "ref_policy_logprobs"), ("entropy_bonus", "entropy")):
            if getattr(self, setting) != 0 and column not in given:
                raise TypeError(f"{setting} is set, so {column} is needed")
        tuned = self.sampler_weight == "masked" or any(
            getattr(self, name) != getattr(Objective, name)
            for name in ("sampler_level", "sampler_floor", "sampler_cap")
        )
        if tuned and self.sampler_weight != "none" and "sampler_logprobs" not in given:
            raise TypeError("the settings of sampler weights need sampler_logprobs")
        # The extension takes all the terms' columns or, in float32, none. Stand-ins change nothing.
        plain = batch.real == "float32" and given.keys().isdisjoint(_SHOWN_WITH.values())
        terms = {} if plain else _SHOWN_WITH
        old = given.get("old_logprobs", given["logprobs"])
        columns = dict.fromkeys(["old_logprobs", *terms.values()], old) | given
        idle = _UNWEIGHTED if "sampler_logprobs" not in given else {}
        if plain:
            idle = idle | {"kl": NO_TERMS["kl"]}
        outcome = self._run(batch, columns | self._own_columns(columns), divisor, **idle)
        unwanted = [name for name, column in terms.items() if column not in given]

        def drop_stand_ins(diagnostics: Numbers, counts: Numbers) -> None:
            for name in diagnostics.keys() & unwanted:
                del diagnostics[name], counts[name]

        amend(outcome[0], drop_stand_ins)
        return outcome
