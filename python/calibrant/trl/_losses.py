"""The objective and the divisor that stand for a GRPOConfig's loss."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled

from .._engine.ranks import gathered
from ..objective import Cispo, Gmpo, Gspo, Objective, Ppo, Sapo
from ._heads import evaluating
from ._step import Step

_CLIPPED = ("grpo", "bnpo", "dr_grpo", "dapo", "luspo")


def needs_stock_head(trainer: Any) -> str | None:
    """The setting for which TRL's own head must run, if there is one."""
    if trainer.aux_loss_enabled:
        return "router_aux_loss_coef"
    return "DeepSpeed's ZeRO 3" if is_deepspeed_zero3_enabled() else None


def is_geometric(trainer: Any) -> bool:
    """Whether the config asks for one of the sampler's modes that only Calibrant's loss has."""
    return trainer.args.vllm_importance_sampling_mode in ("geometric_mask", "geometric_truncate")


def fill_unscored(step: Step, output: dict[str, Any]) -> None:
    """Gives the ratio 1 to a token that the sampler could not score, as TRL's own loss would."""
    sampled = output.get("sampling_per_token_logps")
    if sampled is not None and any(gathered(bool(sampled.isnan().any()))):
        own = output.get("old_per_token_logps")
        own = step._logprobs(step.trainer.temperature) if own is None else own
        output["sampling_per_token_logps"] = sampled.where(~sampled.isnan(), own)


def _policy(trainer: Any) -> Objective | None:
    args, low, high = trainer.args, trainer.epsilon_low, trainer.epsilon_high
    by_token = trainer.importance_sampling_level == "token"
    if trainer.loss_type in _CLIPPED and by_token and (args.delta is None or args.delta > 1 + high):
        return Ppo(clip_low=min(low, 1), clip_high=high, dual_clip=args.delta)
    if (
        trainer.loss_type in _CLIPPED
        and trainer.importance_sampling_level == "sequence"
        and args.delta is None
    ):
        return Gspo(clip_low=min(low, 1), clip_high=high)
    if trainer.loss_type == "cispo" and by_token and high >= 1:
        return Cispo(clip_high=high - 1)
    if trainer.loss_type == "sapo" and by_token:
        return Sapo(tau_positive=args.sapo_temperature_pos, tau_negative=args.sapo_temperature_neg)
    return None


def _terms(trainer: Any) -> dict[str, Any]:
    terms: dict[str, Any] = {"sampler_weight": "none"}
    if trainer.beta != 0:
        terms |= {
            "kl_weight": trainer.beta,
            "kl": "ratio_k3" if trainer.args.use_bias_correction_kl else "k3",
        }
    if trainer.off_policy_mask_threshold is not None:
        terms["off_policy_limit"] = trainer.off_policy_mask_threshold
    if trainer.use_vllm and trainer.vllm_importance_sampling_correction:
        level, outside = trainer.args.vllm_importance_sampling_mode.split("_")
        cap = trainer.vllm_importance_sampling_clip_max
        terms |= {
            "sampler_level": level,
            "sampler_weight": {"mask": "masked", "truncate": "truncated"}[outside],
            "sampler_floor": trainer.vllm_importance_sampling_clip_min or 0,
            "sampler_cap": math.inf if cap is None else cap,
        }
    return terms


def _aggregation(
    trainer: Any, inputs: Mapping[str, Any], tokens: int, parts: int
) -> dict[str, Any]:
    """The divisor is this rank's share of the step's, since the ranks' gradients are averaged."""
    own, rollouts = trainer.objective, len(inputs["completion_ids"]) * parts
    share = (
        parts / trainer.args.steps_per_generation if trainer.model.training else 1
    ) / trainer.accelerator.num_processes
    if own is not None and own.divisor is not None:
        return {"divisor": own.divisor / trainer.accelerator.num_processes}
    if own is not None and own.aggregate == "rollout_mean":
        return {"divisor": max(int(inputs["num_rollouts_in_batch"]), 1) * share}
    divisors = {
        "grpo": rollouts,
        "sapo": rollouts,
        "luspo": rollouts,
        "dr_grpo": rollouts * (trainer.max_completion_length or 0),
        "bnpo": tokens * parts,
    }
    return {
        "aggregate": "rollout_mean" if trainer.loss_type in ("grpo", "sapo") else "constant",
        "divisor": divisors.get(
            trainer.loss_type, max(int(inputs["num_items_in_batch"]), 1) * share
        ),
    }


def objective_for(trainer: Any, inputs: Mapping[str, Any], mask: Any) -> Objective | str:
    """The micro-batch's objective, or else the setting that needs TRL's own formula."""
    policy = trainer.objective or _policy(trainer)
    if policy is None:
        return f"loss_type={trainer.loss_type!r} with these settings"
    tokens = max(int(mask.sum()), 1)
    parts = trainer.current_gradient_accumulation_steps if trainer.model.training else 1
    how = replace(policy, **_terms(trainer), **_aggregation(trainer, inputs, tokens, parts))
    sampler = inputs.get("sampling_per_token_logps")
    spread = isinstance(how, Gspo) and trainer.objective is None and inputs["advantages"].dim() == 1
    obstacles = {
        needs_stock_head(trainer) or "": needs_stock_head(trainer) is not None,
        "top_entropy_quantile": trainer.top_entropy_quantile < 1,
        "entropy_coef": trainer._entropy_bonus_enabled and how.aggregate == "rollout_mean",
        "a NaN log-prob from the sampler": reads_sampler(how)
        and sampler is not None
        and sampler.isnan().any(),
        # TRL spreads one gradient over the rollout, and so takes the mean of its tokens' weights.
        "vllm_importance_sampling_mode": spread
        and how.sampler_weight != "none"
        and how.sampler_level == "token",
    }
    for setting in (setting for setting, applies in obstacles.items() if applies):
        return setting
    if not trainer._entropy_bonus_enabled:
        return how
    resting = (
        trainer.use_adaptive_entropy and trainer._last_world_entropy > trainer.args.entropy_target
    )
    assert how.divisor is not None
    return replace(
        how, entropy_bonus=0 if resting else trainer.entropy_coef * how.divisor / (tokens * parts)
    )


def reads_sampler(how: Objective) -> bool:
    return how.sampler_weight != "none" or how.off_policy_limit is not None


def rehearse_loss(trainer: Any) -> None:
    """Refuses now what the first loss would."""
    if trainer.method._tells_tokens_apart and isinstance(trainer.objective, Gmpo):
        raise ValueError(
            "Gmpo needs one advantage a rollout, but the method gives each token its own; "
            "Gspo takes those"
        )
    if is_geometric(trainer) and _terms(trainer)["sampler_weight"] == "none":
        raise ValueError(
            "a geometric vllm_importance_sampling_mode needs use_vllm and "
            "vllm_importance_sampling_correction"
        )
    one = torch.ones(1, 1)
    inputs = {"completion_ids": one, "advantages": one if trainer.method._by_token else one[0]}
    inputs |= {"num_items_in_batch": one, "num_rollouts_in_batch": one}
    with evaluating(trainer.model):  # which has no accumulation to divide by
        how = objective_for(trainer, inputs, one)
    if isinstance(how, str):
        check_stock_formula(trainer, inputs, how)


def check_stock_formula(trainer: Any, inputs: Mapping[str, Any], setting: str) -> None:
    """Refuses what TRL's formula would drop."""
    if trainer.objective is not None:
        raise ValueError(f"{setting} needs TRL's own loss, and so cannot go with an objective")
    if is_geometric(trainer):
        raise ValueError(f"{setting} needs TRL's own loss, which has no geometric sampler weights")
    by_sequence = trainer.importance_sampling_level == "sequence" and trainer.loss_type not in (
        "cispo",
        "vespo",
    )
    if by_sequence and inputs["advantages"].dim() == 2:
        raise ValueError(
            f'{setting} needs TRL\'s own loss, which with importance_sampling_level="sequence" '
            "gives every token its rollout's mean advantage"
        )
