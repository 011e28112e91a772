"""Which of a verl batch's fields each method reads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import advantage, recipes, reward
from .._engine.result import Result, chained
from ._fields import Batch
from ._mix import fields_of_mix, taking_a_mix
from ._settings import OF_A_MIX
from ._teacher import teacher_columns
from ._turns import turns

_OF_A_RUBRIC = ("scores", "score_weights", "score_confidences", "genuine", "process")


def _grpo(batch: Batch, **settings: Any) -> Result:
    estimate = advantage.grpo if _scaled(batch) else advantage.dr_grpo
    return estimate(batch.reward, **batch.grouping, **settings)


def _pass_at_k(batch: Batch, **settings: Any) -> Result:
    scaling = {"divide_by_std": _scaled(batch)}
    return advantage.pass_at_k(batch.reward, **batch.grouping, **(scaling | settings))


def _scaled(batch: Batch) -> bool:
    return batch.config.get("norm_adv_by_std_in_grpo", True)


def _gae(batch: Batch, **settings: Any) -> Result:
    discounts = {name: batch.config.get(name, 1.0) for name in ("gamma", "lam")}
    estimate = advantage.gae(
        values=batch.tokens("values"), **batch.by_step(), **(discounts | settings)
    )
    present = batch.mask & ~estimate.missing[:, None]
    result = chained(estimate, advantage.whiten(estimate.advantages, present))
    result.returns = estimate.returns
    return result


def _gdpo(batch: Batch, **settings: Any) -> Result:
    keys = batch.config.get("gdpo_reward_keys")
    if not keys:
        raise ValueError("calibrant_gdpo needs algorithm.gdpo_reward_keys")
    weights = batch.config.get("gdpo_reward_weights") or [1.0] * len(keys)
    parts = np.stack([batch.term(key) for key in keys], axis=1)
    # A sum is missing where any of its terms is, and where none applies.
    absent = np.isnan([np.array(batch[key], np.float32) for key in keys]).all(axis=0)
    parts[absent | batch.reward.isnan().cpu().numpy()] = np.nan
    return recipes.gdpo(parts, **batch.grouping, weights=weights, mask=batch.mask, **settings)


def _trac(batch: Batch, *, confidence: bool = True, **settings: Any) -> Result:
    columns, temperatures = teacher_columns(batch, needs_entropy=confidence)
    return recipes.trac(
        batch.reward,
        **batch.grouping,
        **columns,
        mask=batch.mask,
        teacher_pass_rate=batch["teacher_pass_rate"],
        confidence=confidence,
        **({"divide_by_std": _scaled(batch)} | temperatures | settings),
    )


def _overruled(recipe: Callable[..., Result]) -> Callable[..., Result]:
    def estimate(
        batch: Batch, *, allow_different_temperatures: bool = False, **settings: Any
    ) -> Result:
        columns, temperatures = teacher_columns(batch, needs_entropy=False)
        # This stage refuses temperatures that differ.
        reward.TeacherLogprob(
            **temperatures, allow_different_temperatures=allow_different_temperatures
        )
        settings = {"divide_by_std": _scaled(batch)} | settings
        return recipe(batch.reward, **batch.grouping, **columns, mask=batch.mask, **settings)

    return estimate


def _rubric(batch: Batch, **settings: Any) -> Result:
    """An episode's rows all take the fields of its last."""
    last, episode = batch.last_rows()
    given = {name: batch.get(name) for name in _OF_A_RUBRIC} | {"scores": batch["scores"]}
    columns: dict[str, Any] = {
        name: [values[row] for row in last[episode]]
        for name, values in given.items()
        if values is not None
    }
    scored = reward.rubric(batch.reward, **columns, **settings)
    batch.reward = scored.reward
    return chained(scored, _grpo(batch))


def _rlpr(batch: Batch, **settings: Any) -> Result:
    reference, offsets = batch.packed("reference_logprobs")
    baseline, baseline_offsets = batch.packed("baseline_logprobs")
    if not np.array_equal(offsets, baseline_offsets):
        raise ValueError("reference_logprobs and baseline_logprobs differ in length")
    result = recipes.rlpr(
        reference,
        baseline,
        **batch.grouping,
        reference_offsets=offsets,
        format_ok=batch.get("format_ok"),
        **settings,
    )
    if not _scaled(batch):
        result.advantages = (
            advantage.dr_grpo(result.reward, **batch.grouping).advantages * result.kept
        )
    return result


ESTIMATORS: dict[str, Any] = {
    "grpo": _grpo,
    "rloo": lambda b, **s: advantage.rloo(b.reward, **b.grouping, **s),
    "opo": lambda b, **s: advantage.opo(b.reward, **b.grouping, length=b.mask.sum(dim=-1), **s),
    "pass_at_k": _pass_at_k,
    "gae": _gae,
    "remax": lambda b, **s: advantage.remax(
        greedy_reward=b["reward_baselines"], **b.by_step(), **s
    ),
    "reinforce_plus_plus": lambda b, **s: recipes.reinforce_plus_plus(
        **b.by_step(), **({"gamma": b.config.get("gamma", 1.0)} | s)
    ),
    "reinforce_plus_plus_baseline": lambda b, **s: recipes.reinforce_plus_plus_baseline(
        b.reward, **b.grouping, mask=b.mask, **s
    ),
    "gdpo": _gdpo,
    "trac": _trac,
    "veto": _overruled(recipes.veto),
    "rlsd": _overruled(recipes.rlsd),
    "turns": turns,
    "rubric": _rubric,
    "rlpr": _rlpr,
    "range": lambda b, **s: advantage.pairwise(
        b["lower"], b["upper"], **b.grouping, label=b.get("label"), **s
    ),
    "judge": lambda b, **s: recipes.additive_judge(
        b.reward, **b.grouping, judge=b.term("judge"), **s
    ),
}
ESTIMATORS |= {name: taking_a_mix(ESTIMATORS[name]) for name in OF_A_MIX}
#: All that they may read, apart from GDPO's parts and a mix's signals.
FIELDS = [
    "values",
    "reward_baselines",
    "old_log_probs",
    "teacher_logprobs",
    "teacher_ids",
    "teacher_entropy",
    "teacher_pass_rate",
    "reference_logprobs",
    "baseline_logprobs",
    "format_ok",
    "lower",
    "upper",
    "label",
    "judge",
    "turn_rewards",
    "progress",
    "safe",
    *_OF_A_RUBRIC,
]


def check_settings(algorithm: Any, estimator: str) -> None:
    """Runs the estimator on two made-up rollouts, so that a bad setting stops the job at once."""
    settings = algorithm.get("calibrant") or {}
    scores = torch.zeros(2, 1)
    criteria = [[1.0] * max(len(settings.get("weights") or ()), 1)] * 2
    taught = dict.fromkeys(["old_log_probs", "teacher_logprobs", "teacher_entropy"], scores)
    fields: dict[str, Any] = {
        **dict.fromkeys(OF_A_MIX, dict.fromkeys(fields_of_mix(settings), (0, 0))),
        "trac": taught | {"teacher_pass_rate": [1, 1]},
        "veto": taught,
        "rlsd": taught,
        "turns": {"turn_rewards": [[0], [0]]},
        "rubric": {
            "scores": criteria,
            "score_weights": None if "weights" in settings else criteria,
        },
    }
    if estimator in fields:
        batch = Batch(scores, scores == 0, [0, 0], algorithm, fields[estimator])
        ESTIMATORS[estimator](batch, **settings)
