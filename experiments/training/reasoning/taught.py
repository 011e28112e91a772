"""Methods with a teacher."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import calibrant
from calibrant import Result, advantage, calibrate, pipeline, recipes, reward

from .loop import GROUP, Batch, Learner, Losses
from .verified import reference_columns

TEACHER_SAMPLES = 4

PUBLISHED = ("expertise", "discrimination", "confidence")


@torch.no_grad()
def teacher_columns(
    learner: Learner, batch: Batch, hidden: Tensor, factors: Sequence[str]
) -> dict[str, Tensor]:
    """From the teacher's `hidden` states. Only expertise makes it solve the prompts itself."""
    teacher = learner.networks.teacher
    taught = calibrant.head_stats(hidden, teacher.head, batch.tokens)
    columns = {
        "logprobs": calibrant.head_stats(batch.hidden, learner.policy.head, batch.tokens).logprob,
        "teacher_logprobs": taught.logprob,
    }
    if "confidence" in factors:
        columns["teacher_entropy"] = taught.entropy
    if "expertise" in factors:
        attempts = teacher.sample(batch.prompts, TEACHER_SAMPLES, learner.own_dice)[0]
        passed = batch.prompts.verify(attempts)
        columns["teacher_pass_rate"] = passed.mean(1).repeat_interleave(GROUP)
        for cost in learner.spent:
            learner.spent[cost] += passed.numel()
    return columns


def reshaped(
    learner: Learner, trust: Sequence[Any] = (), factors: Sequence[str] = (), *, beta: float
) -> Losses:
    """GRPO plus the teacher's token reward, after the stages in `trust`."""
    stages = pipeline(
        reward.TeacherLogprob(), *trust, advantage.Reshaped(advantage.Grpo(), beta=beta)
    )

    def recipe(right: Tensor, groups: int, **columns: Tensor) -> Result:
        return stages(groups=groups, reward=right, **columns)

    return by_recipe(learner, recipe, factors)


def by_recipe(
    learner: Learner, recipe: Callable[..., Result], factors: Sequence[str] = (), **settings: Any
) -> Losses:
    """`factors` say which of the teacher's columns the recipe needs."""
    while True:
        batch = learner.sample()
        columns = teacher_columns(learner, batch, batch.read_by(learner.networks.teacher), factors)
        result = recipe(learner.verify(batch), GROUP, **columns, **settings)
        yield learner.loss(batch, result.advantages)


def on_rlpr(learner: Learner, *, beta: float) -> Losses:
    """With no verifier, the teacher is judged against the reference answer's probability."""
    trust = calibrate.ReliabilityProduct(
        calibrate.Discrimination(), calibrate.Confidence(), against=reward.ReferenceProbability()
    )
    stages = pipeline(reward.TeacherLogprob(), trust, advantage.Reshaped(recipes.rlpr, beta=beta))
    while True:
        batch = learner.sample()
        hidden = batch.read_by(learner.networks.teacher)
        columns = teacher_columns(learner, batch, hidden, ["confidence"])
        result = stages(groups=GROUP, **columns, **reference_columns(learner, batch))
        yield learner.loss(batch, result.advantages)


def distillation(learner: Learner, *, calibrated: bool) -> Losses:
    """The reverse KL to the teacher on the policy's own rollouts, with no advantage beside it."""
    policy, teacher = learner.policy, learner.networks.teacher
    while True:
        batch = learner.sample()
        hidden = batch.read_by(teacher)
        divergence = calibrant.head_divergence(
            batch.read_by(policy), policy.head, hidden, teacher.head, kind="reverse_kl"
        )
        if not calibrated:
            yield divergence.mean()
            continue
        columns: dict[str, Any] = teacher_columns(learner, batch, hidden, PUBLISHED)
        yield recipes.calibrated_distillation(
            divergence, learner.verify(batch), GROUP, **columns
        ).loss
