"""The methods that are compared on the chains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from calibrant import Result, advantage, calibrate, fit, recipes

from ..sweep import Method
from . import judged, loop, taught, trees, verified
from .networks import UNTAUGHT, Networks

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


def with_verifier(networks: Networks) -> list[Method]:
    """And with only the answer. No teacher has a part in these."""
    on = Chains(networks, "verifier")
    grpo = on.method("grpo", "GRPO", verified.grpo)
    longer = partial(grpo.train, steps=2 * loop.STEPS)
    return [
        grpo,
        replace(grpo, name=f"{grpo.name}-longer", title="GRPO, twice the steps", train=longer),
        on.method("dapo", "DAPO", verified.dapo),
        on.method("trees", "Judged trees", trees.judged_trees),
        on.method("rlpr", "RLPR, with no verifier", verified.rlpr),
    ]


def with_each_teacher(networks: Networks) -> list[Method]:
    trust = calibrate.VerifierVeto(), calibrate.ReliabilityProduct(calibrate.SharpConfidence())
    sharp = partial(taught.reshaped, trust=trust, factors=["confidence"])

    def recipe(function: Callable[..., Result], *factors: str) -> Callable[..., loop.Losses]:
        return partial(taught.by_recipe, recipe=function, factors=factors)

    def of(on: Chains) -> list[Method]:
        itself = partial(loop.measure_teacher, on.networks)
        return [
            Method(f"{on.folder}/itself", "The teacher itself", itself, {}),
            on.method("uncalibrated", "Uncalibrated", taught.reshaped, beta=-1),
            on.method("trac", "TRAC", recipe(recipes.trac, *taught.PUBLISHED), beta=-1),
            on.method("rlsd", "RLSD", recipe(recipes.rlsd), clip=1),
            on.method("veto", "The veto", recipe(recipes.veto), rate=1, beta=-1),
            on.method("veto-sharp", "The veto and sharp confidence", sharp, beta=-1),
        ]

    every = (Chains(replace(networks, teacher_name=name), name) for name in UNTAUGHT)
    return [method for on in every for method in of(on)]


def with_first_teacher(networks: Networks) -> list[Method]:
    on = Chains(networks, "teacher")
    return [
        on.method("distillation", "Distillation", partial(taught.distillation, calibrated=False)),
        on.method(
            "calibrated-distillation",
            "Calibrated distillation",
            partial(taught.distillation, calibrated=True),
        ),
        on.method("on-rlpr", "RLPR and the teacher, with no verifier", taught.on_rlpr, beta=-1),
    ]


def with_judge(networks: Networks) -> list[Method]:
    on = Chains(networks, "judge")

    def ranged(name: str, title: str, normalizer: fit.Normalizer, *stages: Any) -> Method:
        losses = partial(judged.with_intervals, stages=stages, normalizer=normalizer)
        return on.method(name, title, losses)

    lower = calibrate.LowerBound(), advantage.DrGrpo()
    return [
        on.method("alone", "The judge alone", judged.alone),
        ranged("lower", "Lower bound, binomial ψ", "binomial", *lower),
        ranged("binomial", "Range-GRPO, binomial ψ", "binomial", advantage.Pairwise()),
        ranged("flat", "Range-GRPO, ψ = 1", "none", advantage.Pairwise()),
    ]


def with_few_labels(networks: Networks) -> list[Method]:
    on = Chains(networks, "labels")
    four = "judge", "teacher", "own", "noise"

    def budget(name: str, title: str, *names: str, rate: int = 0, **settings: Any) -> Method:
        return on.method(name, title, partial(judged.budgeted, names=names, **settings), rate=rate)

    return [
        budget("judge", "Budget: the judge", "judge"),
        budget("four", "Budget: four signals, a tenth labelled", *four, share=0.1),
        budget("unbiased", "Unbiased budget: the judge", "judge", rate=-1, unbiased=True),
        budget("noise", "Budget: only noise", "noise", rate=-1),
        on.method("dropping", "Dropping the unlabelled", judged.dropping, rate=-2),
        on.method("sum", "Four signals in equal parts", partial(judged.equal_sum, names=four)),
    ]


def all_methods(networks: Networks) -> list[Method]:
    kinds = with_verifier, with_each_teacher, with_first_teacher, with_judge, with_few_labels
    return [method for kind in kinds for method in kind(networks)]
