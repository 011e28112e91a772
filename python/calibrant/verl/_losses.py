"""Calibrant's losses, with the settings of verl's actor and its arguments."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from verl.trainer.ppo import core_algos

from ..objective import Cispo, Dppo, Gmpo, Gspo, Objective, Ppo, Reinforce, Sapo
from ._settings import check_verl


def _low(actor: Any) -> float:
    return actor.clip_ratio if actor.clip_ratio_low is None else actor.clip_ratio_low


def _high(actor: Any) -> float:
    return actor.clip_ratio if actor.clip_ratio_high is None else actor.clip_ratio_high


def _both(actor: Any) -> float:
    if _low(actor) != _high(actor):
        raise ValueError("this loss has one limit; set clip_ratio_low and clip_ratio_high alike")
    return _low(actor)


POLICIES: dict[str, Callable[[Any], Objective]] = {
    "reinforce": lambda actor: Reinforce(),
    "ppo": lambda actor: Ppo(
        clip_low=_low(actor), clip_high=_high(actor), dual_clip=actor.clip_ratio_c
    ),
    "gspo": lambda actor: Gspo(clip_low=_low(actor), clip_high=_high(actor)),
    "cispo": lambda actor: Cispo(clip_high=_high(actor)),
    "sapo": lambda actor: Sapo(tau_positive=actor.tau_pos, tau_negative=actor.tau_neg),
    "gmpo": lambda actor: Gmpo(clip=_both(actor)),
    "dppo_tv": lambda actor: Dppo(delta=_both(actor)),
    "dppo_kl": lambda actor: Dppo(divergence="kl", delta=_both(actor)),
}


def _shares(policy: Objective, mode: str, mask: Tensor, actor: Any) -> Tensor:
    """Each token's share of the loss, as verl's own aggregation gives it."""
    if isinstance(policy, Sapo | Gmpo):  # verl averages these by rollout, whatever the mode
        mode = "seq-mean-token-mean"
    with torch.enable_grad():
        losses = torch.zeros(mask.shape, device=mask.device, requires_grad=True)
        total = core_algos.agg_loss(losses, mask, mode, **actor.global_batch_info)
        return torch.autograd.grad(total, losses)[0]


def adapted(policy: Callable[[Any], Objective]) -> Callable[..., tuple[Tensor, dict[str, float]]]:
    def loss(
        old_log_prob: Tensor,
        log_prob: Tensor,
        advantages: Tensor,
        response_mask: Tensor,
        loss_agg_mode: str = "token-mean",
        config: Any = None,
        rollout_is_weights: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, float]]:
        check_verl()
        how, mask, now = policy(config), response_mask.bool(), log_prob.detach()
        # Every policy's loss is in proportion to its advantage, which so carries each weight.
        weights = _shares(how, loss_agg_mode, mask, config)
        if rollout_is_weights is not None and isinstance(how, Gmpo):
            logs = torch.where(mask, rollout_is_weights.log(), torch.nan)
            weights = weights * logs.nanmean(dim=-1, keepdim=True).exp()
        elif rollout_is_weights is not None:
            weights = weights * rollout_is_weights
        # verl caps DPPO's ratio, and bounds CISPO's from below, which their papers' losses do not.
        old = old_log_prob
        if isinstance(how, Dppo):
            weights = weights * (config.clip_ratio_c * (old - now).exp()).clamp(max=1)
        if isinstance(how, Cispo) and _low(config) < 1:
            old = old.minimum(now - math.log1p(-_low(config)))
        result = replace(how, aggregate="constant", divisor=1)(
            log_prob, old_logprobs=old, advantages=advantages * weights, mask=mask
        )
        counted = max(int(mask.sum()), 1)
        return result.loss, {
            "actor/pg_clipfrac": result.diagnostics.get("clipped_tokens", 0.0)
            if mask.any()
            else 0.0,
            "actor/ppo_kl": float((old_log_prob - now)[mask].sum()) / counted,
        }

    return loss
