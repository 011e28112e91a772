"""The methods that are compared on the chains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from calibrant import advantage, calibrate, recipes

from ..sweep import Method
from . import judged, loop, taught, trees, verified
from .networks import Networks

_SHARP = calibrate.ReliabilityProduct(calibrate.SharpConfidence())
_PAIRS = judged.through(advantage.Pairwise())
_EXPERTISE, _DISCRIMINATION, _CONFIDENCE = taught.PUBLISHED
#: A whole rung from the best setting costs more than some methods differ by.
_STRIDES = (1, 0.5)


@dataclass(frozen=True)
class Chains:
    """Makes methods that learn from these networks, and keep their runs in one folder."""

    networks: Networks
    folder: str

    def method(
        self, name: str, title: str, losses: Callable[..., loop.Losses], **start: int
    ) -> Method:
        train = partial(loop.train, self.networks, losses)
        return Method(f"{self.folder}/{name}", title, train, {"rate": 0} | start, strides=_STRIDES)

    def teacher(
        self, name: str, title: str, *factors: str, trust: tuple[Any, ...] = (), **start: int
    ) -> Method:
        losses = partial(taught.reshaped, factors=factors, trust=trust)
        return self.method(name, title, losses, **{"beta": -1} | start)

    def intervals(
        self, name: str, title: str, reduce: judged.Reduction, rate: int = 0, **options: Any
    ) -> Method:
        losses = partial(judged.with_intervals, reduce=reduce, **options)
        return self.method(name, title, losses, rate=rate)


def _longer(method: Method) -> Method:
    train = partial(method.train, steps=2 * loop.STEPS)
    title = f"{method.title}, twice the steps"
    return replace(method, name=f"{method.name}-longer", title=title, train=train)


def with_teacher(networks: Networks) -> list[Method]:
    on = Chains(networks, "teacher")
    grpo = on.method("grpo", "GRPO", verified.estimated)
    veto = partial(taught.by_recipe, recipe=recipes.veto)
    sharp = partial(veto, factors=[_CONFIDENCE])
    ours = on.method("veto-sharp", "Veto and sharp confidence", sharp, rate=1, beta=-1)
    return [
        grpo,
        _longer(grpo),
        on.method("dapo", "DAPO", verified.dapo),
        on.teacher("uncalibrated", "Uncalibrated teacher", beta=-2),
        on.teacher("trac", "TRAC", *taught.PUBLISHED),
        on.teacher("no-expertise", "TRAC without expertise", _DISCRIMINATION, _CONFIDENCE),
        on.teacher("no-discrimination", "TRAC without discrimination", _EXPERTISE, _CONFIDENCE),
        on.teacher("no-confidence", "TRAC without confidence", _EXPERTISE, _DISCRIMINATION),
        on.teacher("sharp", "Sharp confidence", _CONFIDENCE, trust=(_SHARP,), rate=1),
        on.method("veto", "Veto", partial(veto, confidence=False), rate=1, beta=-1),
        ours,
        _longer(ours),
        on.method("rlsd", "RLSD", partial(taught.by_recipe, recipe=recipes.rlsd)),
        on.teacher(
            "praise", "No negative teacher rewards", trust=(taught.praise_only,), rate=1, beta=0
        ),
        on.method(
            "distillation", "Distillation", partial(taught.distillation, calibrated=False), rate=1
        ),
        on.method(
            "calibrated-distillation",
            "Calibrated distillation",
            partial(taught.distillation, calibrated=True),
            rate=1,
        ),
        on.method("rlpr", "RLPR", verified.rlpr),
        on.method("teacher-on-rlpr", "Teacher on RLPR", taught.on_rlpr, rate=1, beta=-1),
    ]


def _point(join: Any) -> judged.Reduction:
    return judged.through(join, advantage.DrGrpo())


def _without_labels(on: Chains, rate: int) -> list[Method]:
    return [
        on.intervals("range-grpo", "Range-GRPO", _PAIRS, rate=rate),
        on.method("judge", "Judge alone", judged.alone),
        on.intervals("scorer", "Scorer alone", judged.scorer, rate=max(rate, -1)),
        on.intervals("lower", "Lower bound", _point(calibrate.LowerBound()), rate=rate),
        on.intervals("midpoint", "Midpoint", _point(calibrate.Midpoint()), rate=rate),
    ]


def with_judge(networks: Networks) -> list[Method]:
    on = Chains(networks, "judge")
    methods = _without_labels(on, rate=0)

    def variant(name: str, title: str, **options: Any) -> Method:
        return replace(on.intervals(name, title, _PAIRS, **options), tuned_as=methods[0])

    return [
        *methods,
        on.intervals("upper", "Upper bound", _point(calibrate.UpperBound())),
        on.intervals("uarm", "UARM", judged.through(advantage.Uarm()), rate=-1),
        on.intervals("flat", "Range-GRPO with ψ = 1", _PAIRS, normalizer="none"),
        variant("uncapped", "Range-GRPO, no cap on the ratios", cap_quantile=0),
        variant("adaptive", "Range-GRPO, adaptive level", watched=8),
    ]


def with_weak_judge(networks: Networks) -> list[Method]:
    """They are tuned, and go no further."""
    return _without_labels(Chains(networks.with_weak_judge, "weak-judge"), rate=-3)


def with_few_labels(networks: Networks) -> list[Method]:
    """They have baselines of their own, so that they can be run again on another processor."""
    on = Chains(replace(networks, checksums="labels"), "labels")
    four = "judge", "teacher", "own", "noise"

    def budget(name: str, title: str, *names: str, rate: int = 0, **settings: Any) -> Method:
        return on.method(name, title, partial(judged.budgeted, names=names, **settings), rate=rate)

    return [
        on.method("all", "All labels, GRPO", verified.estimated),
        budget("judge", "Budget: the judge", "judge"),
        budget("four", "Budget: four signals, a tenth labelled", *four, share=0.1),
        budget("unbiased", "Unbiased budget: the judge", "judge", rate=-1, unbiased=True),
        budget("noise", "Budget: only noise", "noise", rate=-1),
        on.method("dropping", "Dropping the unlabelled", judged.dropping, rate=-2),
        on.method("alone", "The judge alone", judged.alone),
        on.method("sum", "Four signals in equal parts", partial(judged.equal_sum, names=four)),
    ]


def with_trees(networks: Networks) -> list[Method]:
    return [Chains(networks, "trees").method("judged", "Judged trees", trees.judged_trees)]


def other_formulas(networks: Networks) -> list[Method]:
    """For Range-GRPO. They are tuned, and go no further."""
    on = Chains(networks, "formulas")
    return [
        on.intervals(
            "squared", "ω from squared widths", judged.through(advantage.Pairwise(squared=True))
        ),
        on.intervals("centred", "Pairs of predictions", judged.around_predictions),
    ]


def all_methods(networks: Networks) -> list[Method]:
    kinds = with_teacher, with_judge, with_weak_judge, with_few_labels, with_trees, other_formulas
    return [method for kind in kinds for method in kind(networks)]
