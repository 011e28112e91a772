"""Methods with a judge, and with the verifier on a few rollouts, or only at the start."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor

from calibrant import advantage, calibrate, fit, head_stats, judge, metrics, pipeline

from .loop import GROUP, PROMPTS, Batch, Learner, Losses
from .networks import verdict
from .transformer import Transformer

LABELLED_PROMPTS = 256
LABELLED_SHARE = 0.25

#: From the scorer's predictions and the intervals' two bounds to advantages.
Reduction = Callable[[Tensor, Tensor, Tensor], Tensor]


def alone(learner: Learner) -> Losses:
    while True:
        batch = learner.sample()
        scores = verdict(learner.judge(batch))
        yield learner.loss(batch, advantage.dr_grpo(scores, GROUP).advantages)


def scorer(prediction: Tensor, _lower: Tensor, _upper: Tensor) -> Tensor:
    return advantage.dr_grpo(prediction, GROUP).advantages


def through(*stages: Any) -> Reduction:
    whole = pipeline(*stages)
    return lambda _, lower, upper: whole(groups=GROUP, lower=lower, upper=upper).advantages


def around_predictions(prediction: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Pairs with the same weights, which compare predictions in place of clipped midpoints."""
    half = (upper - lower) / 2
    # This range is twice as long, which halves the widths.
    return advantage.pairwise(
        prediction - half, prediction + half, GROUP, lowest=-0.5, highest=1.5, reference_width=0.1
    ).advantages


def with_intervals(
    learner: Learner,
    reduce: Reduction,
    *,
    normalizer: fit.Normalizer = "binomial",
    cap_quantile: float = 0.95,
    watched: int = 0,
) -> Losses:
    """Range-GRPO's fits on labels from the start. A state is the judge's five log-odds, sorted.

    `watched` rollouts of each step get a label, which only corrects the intervals' level.
    """
    known = learner.sample(LABELLED_PROMPTS, learner.own_dice)
    fitted = fit.RangeJudge(
        torch.arange(LABELLED_PROMPTS).repeat_interleave(GROUP),
        learner.judge(known).sort().values,
        learner.verify(known),
        normalizer=normalizer,
        seed=learner.seed,
    )
    level = calibrate.AdaptiveLevel()
    while True:
        batch = learner.sample()
        states = learner.judge(batch).sort().values
        predictions = fitted.predictions(states)
        intervals = partial(
            calibrate.conformal,
            predictions,
            fitted.calibration,
            weight=fitted.weights(states),
            cap_quantile=cap_quantile,
            alpha=level.alpha,
        )
        bounds = intervals()
        if watched:
            asked = torch.randperm(len(states), generator=learner.own_dice) < watched
            level.record(intervals(label=learner.verify(batch, asked)))
        covered = metrics.coverage(bounds.lower, bounds.upper, batch.truth())
        learner.note(coverage=covered.coverage, width=covered.interval_width)
        yield learner.loss(batch, reduce(predictions, bounds.lower, bounds.upper))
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
