"""Methods with a judge, and with the verifier on a few rollouts, or only at the start."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from calibrant import advantage, calibrate, fit, head_stats, judge, metrics, pipeline

from .loop import GROUP, PROMPTS, Batch, Learner, Losses
from .networks import verdict
from .transformer import Transformer

LABELLED_PROMPTS = 256
LABELLED_SHARE = 0.25


def alone(learner: Learner) -> Losses:
    while True:
        batch = learner.sample()
        scores = verdict(learner.judge(batch))
        yield learner.loss(batch, advantage.dr_grpo(scores, GROUP).advantages)


def with_intervals(learner: Learner, stages: Sequence[Any], normalizer: fit.Normalizer) -> Losses:
    """Range-GRPO's fits on labels from the start. A state is the judge's five log-odds, sorted."""
    known, reduce = learner.sample(LABELLED_PROMPTS, learner.own_dice), pipeline(*stages)
    fitted = fit.RangeJudge(
        torch.arange(LABELLED_PROMPTS).repeat_interleave(GROUP),
        learner.judge(known).sort().values,
        learner.verify(known),
        normalizer=normalizer,
        seed=learner.seed,
    )
    while True:
        batch = learner.sample()
        states = learner.judge(batch).sort().values
        bounds = calibrate.conformal(
            fitted.predictions(states), fitted.calibration, weight=fitted.weights(states)
        )
        covered = metrics.coverage(bounds.lower, bounds.upper, batch.truth())
        learner.note(coverage=covered.coverage, width=covered.interval_width)
        result = reduce(groups=GROUP, lower=bounds.lower, upper=bounds.upper)
        yield learner.loss(batch, result.advantages)
        fitted.refresh(states)  # for the next update, which does not train on these


def dropping(learner: Learner) -> Losses:
    groups = torch.arange(PROMPTS).repeat_interleave(GROUP)
    while True:
        batch = learner.sample()
        seed = int(torch.randint(2**31, (), generator=learner.own_dice))
        asked = judge.pick_labels(groups, seed=seed, per_group=round(LABELLED_SHARE * GROUP))
        yield learner.loss(batch, advantage.dr_grpo(learner.verify(batch, asked), GROUP).advantages)


@torch.no_grad()
def _signals(learner: Learner, batch: Batch, names: Collection[str]) -> dict[str, Tensor]:
    def logprobs(network: Transformer, hidden: Tensor) -> Tensor:
        return head_stats(hidden, network.head, batch.tokens).logprob.clamp(min=-5).mean(1)

    teacher = learner.networks.teacher
    sources: dict[str, Callable[[], Tensor]] = {
        "judge": lambda: verdict(learner.judge(batch)),
        "teacher": lambda: logprobs(teacher, batch.read_by(teacher)),
        "own": lambda: logprobs(learner.policy, batch.hidden),
        "noise": lambda: torch.randn(len(batch.tokens), generator=learner.own_dice),
    }
    return {name: sources[name]() for name in names}


def equal_sum(learner: Learner, names: Collection[str]) -> Losses:
    while True:
        batch = learner.sample()
        signals = torch.stack(list(_signals(learner, batch, names).values()))
        rewards = (signals / signals.std(1, keepdim=True)).sum(0)
        yield learner.loss(batch, advantage.dr_grpo(rewards, GROUP).advantages)


def budgeted(learner: Learner, names: Collection[str], **settings: Any) -> Losses:
    budget = judge.Budget(seed=learner.seed, **settings)
    while True:
        batch = learner.sample()
        signals = _signals(learner, batch, names)
        labels = learner.verify(batch, budget.pick(signals, GROUP))
        learner.note(strength=budget.strength)
        rewards = budget.correct(signals, labels).reward
        yield learner.loss(batch, advantage.dr_grpo(rewards, GROUP).advantages)
