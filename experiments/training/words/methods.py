"""The methods that are compared on the words."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from calibrant import advantage, calibrate, fit, metrics, pipeline

from ..sweep import TEST_SEEDS, Figures, Method
from . import loop
from .loop import GROUP, Estimator, Picks
from .policy import Gpt2

#: The paper's cap on the density ratios.
_CAP_QUANTILE = 0.95
#: A run takes ten times as long as one on the chains. The paper has three seeds.
_SEEDS = TEST_SEEDS[:5]
_FEATURES = "uses", "genres", "synsets", "noun", "surprisal"


def _judge(labelled: Picks, seed: int, **settings: Any) -> fit.RangeJudge:
    groups = torch.arange(len(labelled.truth)) // GROUP
    return fit.RangeJudge(groups, labelled.states, labelled.truth, seed=seed, **settings)


def with_intervals(labelled: Picks, seed: int, stages: Sequence[Any], **scale: Any) -> Estimator:
    judge, reduce = _judge(labelled, seed, **scale), pipeline(*stages)

    def estimate(picks: Picks, others: Picks) -> tuple[Tensor, dict[str, float]]:
        judge.refresh(others.states)
        bounds = calibrate.conformal(
            judge.predictions(picks.states),
            judge.calibration,
            weight=judge.weights(picks.states),
            cap_quantile=_CAP_QUANTILE,
        )
        covered = metrics.coverage(bounds.lower, bounds.upper, picks.truth)
        figures = {"coverage": covered.coverage, "width": covered.interval_width}
        return reduce(groups=GROUP, lower=bounds.lower, upper=bounds.upper).advantages, figures

    return estimate


def _times(factor: float) -> Callable[[Tensor], Tensor]:
    return lambda advantages: factor * advantages


def _on_points(rewards: Tensor) -> tuple[Tensor, dict[str, float]]:
    return advantage.dr_grpo(rewards, GROUP).advantages, {}


def scorer(labelled: Picks, seed: int) -> Estimator:
    judge = _judge(labelled, seed)
    return lambda picks, _: _on_points(judge.predictions(picks.states))


def mixed(labelled: Picks, _seed: int) -> Estimator:
    """Each feature is a signal. A mix calibrates nothing, so it learns from every label."""

    def signals(picks: Picks) -> dict[str, Tensor]:
        return dict(zip(_FEATURES, picks.states.T, strict=True))

    mix = fit.Mix(signals(labelled), labelled.truth, groups=GROUP)
    return lambda picks, _: _on_points(mix.predictions(signals(picks), groups=GROUP))


def true_reward(_labelled: Picks, _seed: int) -> Estimator:
    return lambda picks, _: _on_points(picks.truth)


@torch.no_grad()
def untrained(gpt2: Gpt2, seed: int, *, by_scorer: bool) -> Figures:
    """GPT-2's own favourite word, or the scorer's."""
    learner, labelled, _, _ = loop.begin(gpt2, seed)
    prompts = loop.scored_on(gpt2, seed)
    if not by_scorer:
        return {"score": loop.accuracy(prompts, learner(prompts))}
    scores = _judge(labelled, seed).predictions(prompts.states.flatten(0, 1))
    return {"score": loop.accuracy(prompts, scores.view_as(prompts.rewards))}


def all_methods(gpt2: Gpt2) -> list[Method]:
    """Range-GRPO is named after its pair weight and its ψ."""

    def trained(name: str, title: str, fitted: loop.Fit) -> Method:
        train = partial(loop.train, gpt2, fitted)
        return Method(f"words/{name}", title, train, {"rate": 0}, test_seeds=_SEEDS)

    def ranged(name: str, title: str, *stages: Any, **scale: Any) -> Method:
        return trained(name, title, partial(with_intervals, stages=stages, **scale))

    def points(name: str, title: str, estimator: Any) -> list[Method]:
        middle = ranged(f"midpoint-{name}", f"Midpoint, {title}", calibrate.Midpoint(), estimator)
        lower = ranged(f"lower-{name}", f"Lower bound, {title}", calibrate.LowerBound(), estimator)
        upper = ranged(f"upper-{name}", f"Upper bound, {title}", calibrate.UpperBound(), estimator)
        return [replace(lower, tuned_as=middle), middle, replace(upper, tuned_as=middle)]

    def fixed(name: str, title: str, *, by_scorer: bool) -> Method:
        measure = partial(untrained, gpt2, by_scorer=by_scorer)
        return Method(f"words/{name}", title, measure, {}, test_seeds=_SEEDS)

    formulas = [
        ranged(
            f"{weight}-{normalizer}",
            f"ω from {title}, {shape}",
            advantage.Pairwise(squared=weight == "squared"),
            normalizer=normalizer,
        )
        for weight, title in {"linear": "widths", "squared": "squared widths"}.items()
        for normalizer, shape in {"binomial": "binomial ψ", "none": "ψ = 1"}.items()
    ]
    # Pair weights also shrink all advantages, against a fixed entropy bonus. These two have
    # about the scale of the default's, and so show what is left of a weight's effect.
    default, squared = formulas[1], advantage.Pairwise(squared=True)
    shrunk = calibrate.Midpoint(), advantage.DrGrpo(), _times(0.15)
    rescaled = [
        ranged("squared-rescaled", "ω from squared widths, ψ = 1, times 2.5", squared, _times(2.5)),
        ranged("shrunk", "Midpoint, Dr. GRPO, times 0.15", *shrunk),
    ]
    unscaled = points("dr-grpo", "Dr. GRPO", advantage.DrGrpo())
    without_intervals = [
        trained("scorer", "The scorer alone", scorer),
        trained("mix", "The learned mix", mixed),
        trained("true", "True rewards", true_reward),
    ]
    return [
        *formulas,
        *(replace(each, tuned_as=default) for each in rescaled),
        *points("grpo", "GRPO", advantage.Grpo()),
        *unscaled,
        ranged("uarm", "UARM", advantage.Uarm()),
        *(replace(each, tuned_as=unscaled[1]) for each in without_intervals),
        fixed("start", "No training", by_scorer=False),
        fixed("best", "The scorer's own pick", by_scorer=True),
    ]
