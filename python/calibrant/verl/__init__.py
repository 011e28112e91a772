"""Registers Calibrant's estimators and losses with verl, each as `calibrant_NAME`.

verl imports this by itself, as a plugin. An estimator's settings come from
`+algorithm.calibrant.KEY=VALUE`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
import wrapt
from verl.trainer.ppo import core_algos

from .._engine.arrays import TorchPlace
from ._estimators import ESTIMATORS
from ._fields import Batch, carried, carrying
from ._losses import POLICIES, adapted
from ._settings import check_verl

__all__ = ["carrying"]


def _adapted(estimate: Callable[..., Any]) -> Callable[..., tuple[torch.Tensor, torch.Tensor]]:
    def estimator(
        token_level_rewards: torch.Tensor,
        response_mask: torch.Tensor,
        config: Any = None,
        index: Any = None,
        **given: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        check_verl()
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
        return advantages, advantages if result.returns is None else batch.by_token(result.returns)

    return estimator


for _name, _estimate in ESTIMATORS.items():
    core_algos.register_adv_est(f"calibrant_{_name}")(_adapted(_estimate))
for _name, _policy in POLICIES.items():
    core_algos.register_policy_loss(f"calibrant_{_name}")(adapted(_policy))

# Only the driver imports the trainers, which takes seconds.
wrapt.register_post_import_hook(
    lambda _: import_module(f"{__name__}.trainer"), "verl.trainer.ppo.v1"
)
