"""Which of a verl batch's fields each method reads."""

from typing import Any

import numpy as np

from .. import advantage, recipes
from .._call import Result, chained
from ._fields import Batch


def _grpo(batch: Batch, **settings: Any) -> Result:
    if not batch.config.get("norm_adv_by_std_in_grpo", True):
        return advantage.dr_grpo(batch.reward, **batch.grouping, **settings)
    return advantage.grpo(batch.reward, **batch.grouping, **({"keep_lone_reward": True} | settings))


def _pass_at_k(batch: Batch, **settings: Any) -> Result:
    scaling = {"divide_by_std": batch.config.get("norm_adv_by_std_in_grpo", True)}
    return advantage.pass_at_k(batch.reward, **batch.grouping, **(scaling | settings))


def _gae(batch: Batch, **settings: Any) -> Result:
    discounts = {name: batch.config.get(name, 1.0) for name in ("gamma", "lam")}
    estimate = advantage.gae(
        batch.token_rewards, batch.tokens("values"), mask=batch.mask, **(discounts | settings)
    )
    result = chained(estimate, advantage.whiten(estimate.advantages, batch.mask))
    result.returns = estimate.returns
    return result


def _gdpo(batch: Batch, **settings: Any) -> Result:
    keys = batch.config.get("gdpo_reward_keys")
    if not keys:
        raise ValueError("calibrant_gdpo needs algorithm.gdpo_reward_keys")
    weights = batch.config.get("gdpo_reward_weights") or [1.0] * len(keys)
    parts = np.array([batch[key] for key in keys], np.float32).T
    return recipes.gdpo(parts, **batch.grouping, weights=weights, mask=batch.mask, **settings)


def _trac(batch: Batch, **settings: Any) -> Result:
    return recipes.trac(
        batch.reward,
        **batch.grouping,
        mask=batch.mask,
        logprobs=batch.tokens("old_log_probs"),
        teacher_logprobs=batch.tokens("teacher_logprobs"),
        teacher_entropy=batch.tokens("teacher_entropy"),
        teacher_pass_rate=batch["teacher_pass_rate"],
        **settings,
    )


def _rlpr(batch: Batch, **settings: Any) -> Result:
    reference, offsets = batch.packed("reference_logprobs")
    baseline, baseline_offsets = batch.packed("baseline_logprobs")
    if not np.array_equal(offsets, baseline_offsets):
        raise ValueError("reference_logprobs and baseline_logprobs differ in length")
    return recipes.rlpr(
        reference,
        baseline,
        **batch.grouping,
        reference_offsets=offsets,
        format_ok=batch.fields.get("format_ok"),
        **settings,
    )


ESTIMATORS: dict[str, Any] = {
    "grpo": _grpo,
    "rloo": lambda b, **s: advantage.rloo(b.reward, **b.grouping, **s),
    "opo": lambda b, **s: advantage.opo(b.reward, **b.grouping, length=b.mask.sum(dim=-1), **s),
    "pass_at_k": _pass_at_k,
    "gae": _gae,
    "remax": lambda b, **s: advantage.remax(
        b.token_rewards, greedy_reward=b["reward_baselines"], mask=b.mask, **s
    ),
    "reinforce_plus_plus": lambda b, **s: recipes.reinforce_plus_plus(
        b.token_rewards, mask=b.mask, **({"gamma": b.config.get("gamma", 1.0)} | s)
    ),
    "reinforce_plus_plus_baseline": lambda b, **s: recipes.reinforce_plus_plus_baseline(
        b.reward, **b.grouping, mask=b.mask, **s
    ),
    "gdpo": _gdpo,
    "trac": _trac,
    "rlpr": _rlpr,
    "range": lambda b, **s: advantage.pairwise(
        b["lower"], b["upper"], **b.grouping, label=b.fields.get("label"), **s
    ),
    "judge": lambda b, **s: recipes.additive_judge(b.reward, **b.grouping, judge=b["judge"], **s),
    "label_budget": lambda b, **s: recipes.label_budget(
        b["judge"], **b.grouping, label=b["label"], **s
    ),
}
