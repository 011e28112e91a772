"""Registers Calibrant's estimators with verl, as `algorithm.adv_estimator=calibrant_NAME`.

verl imports this by itself, as a plugin. Settings come from `+algorithm.calibrant.KEY=VALUE`.
Estimators that read further fields need `calibrant.verl.trainer`, or `carrying`.
"""

from collections.abc import Callable
from typing import Any

import torch
from verl.trainer.ppo import core_algos

from .._arrays import TorchPlace
from .._versions import check_trainer
from ._estimators import ESTIMATORS
from ._fields import Batch, carried, carrying

__all__ = ["carrying"]

check_trainer("verl", core_algos, "register_adv_est")


def _adapted(estimate: Callable[..., Any]) -> Callable[..., tuple[torch.Tensor, torch.Tensor]]:
    def estimator(
        token_level_rewards: torch.Tensor,
        response_mask: torch.Tensor,
        config: Any = None,
        index: Any = None,
        **given: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        fields, metrics = carried.get()
        config = config or {}
        mask = TorchPlace(response_mask).convert("response_mask", response_mask, "bool")
        batch = Batch(token_level_rewards, mask, index, config, {**fields, **given})
        result = estimate(batch, **(config.get("calibrant") or {}))
        if metrics is not None:
            metrics.update(
                {
                    f"calibrant/{name}": value
                    for name, value in result.diagnostics.items()
                    if result.counts[name] > 0
                }
            )
        advantages = batch.by_token(result.advantages)
        return advantages, advantages if result.returns is None else result.returns

    return estimator


for _name, _estimate in ESTIMATORS.items():
    core_algos.register_adv_est(f"calibrant_{_name}")(_adapted(_estimate))
