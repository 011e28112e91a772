"""Calibrant's losses, with the settings of verl's actor and its arguments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..objective import Cispo, Dppo, Gmpo, Gspo, Objective, Ppo, Reinforce, Sapo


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


def _aggregation(mode: str, mask: Tensor, whole: Any) -> dict[str, Any]:
    """verl averages the gradients of its `dp_size` ranks."""
    rollouts = whole.get("global_batch_size") or mask.any(dim=-1).sum()
    divisors = {
        "token-mean": whole.get("batch_num_tokens") or mask.sum(),
        "token-sum": 1,
        "seq-mean-token-mean": rollouts,
        "seq-mean-token-sum": rollouts,
        "seq-mean-token-sum-norm": rollouts * (whole.get("loss_scale_factor") or mask.shape[-1]),
    }
    if mode not in divisors:
        raise ValueError(f"loss_agg_mode is {mode!r}; expected one of {list(divisors)}")
    return {
        "aggregate": "rollout_mean" if mode == "seq-mean-token-mean" else "constant",
        "divisor": max(float(divisors[mode]), 1) / whole.get("dp_size", 1),
    }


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
        mask = response_mask.bool()
        how = replace(policy(config), **_aggregation(loss_agg_mode, mask, config.global_batch_info))
        if rollout_is_weights is not None:  # every policy's loss is in proportion to its advantage
            weights = torch.where(mask, rollout_is_weights, torch.nan)
            advantages = advantages * (
                weights.nanmean(dim=-1, keepdim=True) if isinstance(how, Gmpo) else weights
            )
        result = how(log_prob, old_logprobs=old_log_prob, advantages=advantages, mask=mask)
        counted = max(int(mask.sum()), 1)
        return result.loss, {
            "actor/pg_clipfrac": result.diagnostics.get("clipped_tokens", 0.0)
            if mask.any()
            else 0.0,
            "actor/ppo_kl": float((old_log_prob - log_prob.detach())[mask].sum()) / counted,
        }

    return loss
