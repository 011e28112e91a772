"""Losses. Call one on log-probs, or hand it to `head_loss`.

    ppo = objective.Ppo(clip_high=0.28)
    ppo(logprobs, old_logprobs=old, advantages=advantages, mask=mask).loss.backward()

Below, ratio is exp(logprobs - old_logprobs), and A is the advantage. `Objective` has the settings
that combine with any of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._engine.arrays import Array, is_tensor
from ._engine.errors import require
from ._engine.loss import Aggregated, Aggregation, Batch, BinaryDivergence, Loss, loss_of
from ._engine.objective import Objective
from ._engine.ranks import jointly

__all__ = [
    "Cispo",
    "Custom",
    "Dppo",
    "Gmpo",
    "Gspo",
    "Loss",
    "Objective",
    "Ppo",
    "Reinforce",
    "Sapo",
    "ValueLoss",
]


@dataclass(frozen=True, kw_only=True)
class Reinforce(Objective):
    """-A * logprob."""

    _method = "reinforce"


@dataclass(frozen=True, kw_only=True)
class Ppo(Objective):
    """-min(ratio * A, clip(ratio, 1 - clip_low, 1 + clip_high) * A).

    Where A < 0 it is at most -dual_clip * A.
    """

    #: How far below 1 the ratio is clipped.
    clip_low: float = 0.2
    #: How far above 1.
    clip_high: float = 0.2
    #: A number above 1, or None for no such bound.
    dual_clip: float | None = None
    _method = "ppo"


@dataclass(frozen=True, kw_only=True)
class Gspo(Objective):
    """PPO's loss on the geometric mean of a rollout's ratios. Each token keeps its advantage."""

    #: How far below 1 the rollout's ratio is clipped.
    clip_low: float = 3e-4
    #: How far above 1.
    clip_high: float = 4e-4
    aggregate: Aggregation = "rollout_mean"
    _method = "gspo"


@dataclass(frozen=True, kw_only=True)
class Cispo(Objective):
    """-min(ratio, 1 + clip_high) * A * logprob, with no gradient through the ratio."""

    #: How far above 1 the weight may lie.
    clip_high: float = 4.0
    _method = "cispo"


@dataclass(frozen=True, kw_only=True)
class Sapo(Objective):
    """-A * 4 / tau * sigmoid(tau * (ratio - 1)), where tau follows the sign of A."""

    #: tau where A is above 0.
    tau_positive: float = 1.0
    #: tau elsewhere.
    tau_negative: float = 1.05
    aggregate: Aggregation = "rollout_mean"
    _method = "sapo"


@dataclass(frozen=True, kw_only=True)
class Gmpo(Objective):
    """-A * the geometric mean of a rollout's ratios, each clipped at exp(clip) on the side of A."""

    #: The bound on each token's log-ratio.
    clip: float = 0.4
    aggregate: Aggregation = "rollout_mean"
    _method = "gmpo"

    def _batch(self, place: Any, shape: Any, columns: dict[str, Array], real: str) -> Batch:
        batch = super()._batch(place, shape, columns, real)
        if np.shape(columns["advantages"]) != batch.shape:
            return batch
        mask = batch.columns["mask"]
        rollouts, values = batch.rollout_of_tokens()[mask], batch.columns["token_advantages"][mask]
        if ((rollouts[1:] == rollouts[:-1]) & (abs(values[1:] - values[:-1]) > 0)).any():
            raise ValueError("Gmpo needs one advantage a rollout; Gspo takes them by token")
        return batch


@dataclass(frozen=True, kw_only=True)
class Dppo(Objective):
    """-ratio * A, or 0 where the token has moved with A by a divergence above `delta`.

    `delta` is by default 0.2 for the total variation, and 0.05 for the KL.
    """

    #: How the change in a token's probability is measured.
    divergence: BinaryDivergence = "total_variation"
    delta: float | None = None
    _method = "dppo"

    def _settings(self) -> dict[str, Any]:
        usual = 0.05 if self.divergence == "kl" else 0.2
        return super()._settings() | {"delta": usual if self.delta is None else self.delta}


@dataclass(frozen=True)
class Custom(Objective):
    """Your own loss: `function(logprobs, old_logprobs, advantages)` gives each token's, in PyTorch.

    It gets the unmasked tokens as flat tensors, and must treat each by itself. If it is 0 wherever
    the advantage is, say `scales_with_advantage`, and a head skips such rollouts.
    """

    #: Gives each token's loss.
    function: Callable[[Any, Any, Any], Any]
    scales_with_advantage: bool = field(default=False, kw_only=True)
    _method = "custom"

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings()
        del settings["function"]
        return settings

    def _idle_without_advantage(self) -> bool:
        return self.scales_with_advantage and self.kl_weight == 0 and self.entropy_bonus == 0

    def _own_columns(self, columns: dict[str, Any]) -> dict[str, Any]:
        if not is_tensor(columns["logprobs"]):
            raise TypeError("a Custom loss needs tensors, for their gradients")
        from ._engine.autograd import elementwise

        given = [columns[name] for name in ("logprobs", "old_logprobs", "token_advantages")]
        values, slopes = elementwise(self.function, given, columns["mask"])
        return {"own_loss": values, "own_slope": slopes}


@dataclass(frozen=True, kw_only=True)
class ValueLoss(Aggregated):
    """Half the squared error of the value or, if more, of the value within `clip` of the old."""

    clip: float | None = 0.5
    _method = "value_loss"

    def __call__(
        self,
        values: Array,
        *,
        old_values: Array,
        returns: Array,
        mask: Array = None,
        offsets: Array = None,
        divisor: float | None = None,
    ) -> Loss:
        """Only `values` get a gradient."""
        columns = {"values": values, "old_values": old_values, "returns": returns}
        return self._loss(columns, {"mask": mask, "offsets": offsets}, divisor)

    @jointly
    def _loss(
        self, columns: dict[str, Array], layout: dict[str, Array], divisor: float | None
    ) -> Loss:
        require(**columns)
        stats, gradient, _ = self._run(self._batch_of(columns | layout), {}, divisor)
        return loss_of(stats, [columns["values"]], [gradient])
