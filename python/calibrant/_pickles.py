"""A pickle names each class and function by its module, so that name must outlast a move."""

import sys
from collections.abc import Iterable
from types import ModuleType

from ._engine.function_stage import FunctionStage

#: What the public modules take from private ones.
_EXPORTED = {
    "advantage": ["Reshaped"],
    "calibrate": ["ReliabilityProduct"],
    "fit": ["Mix", "SignalReport"],
    "judge": ["Budget"],
    "metrics": [
        "AuditPart",
        "AuditReport",
        "Estimate",
        "GamingReport",
        "GamingWatch",
        "audit",
        "ranking_lead",
    ],
    "objective": ["Loss", "Objective"],
    "recipes": ["calibrated_distillation"],
    "reward": ["Sum", "Weighted"],
    "servers": ["Judge", "Server", "ServerError", "TeacherScores"],
}
#: The modules that are gone, but that the pickles of releases 0.1 and 0.2 name.
_FORMER_HOMES = (
    "_budget",
    "_call",
    "_combinators",
    "_deferred",
    "_divergence",
    "_function_stage",
    "_loss",
    "_objective",
    "_pipeline",
    "_ranks",
    "_result",
    "_softmax",
    "_token_stats",
)


class LabelBudget:
    """Stands for the estimator that is gone, so that a pickle which holds it still opens."""

    def __init__(self, *_given: object, **_named: object) -> None:
        self()

    def __call__(self) -> None:
        raise TypeError("label_budget is gone; use judge.Budget, or fit.Mix on the labels")


def _retired(name: str) -> type:
    if name not in ("LabelBudget", "label_budget"):
        raise AttributeError(f"module 'calibrant.advantage' has no attribute {name!r}")
    return LabelBudget


def name_publicly(at_the_top: Iterable[str]) -> None:
    """Makes new pickles name the public modules, and lets every former home lead to them."""
    former = ModuleType("calibrant._former")
    vars(former)["FunctionStage"] = FunctionStage
    homes = {f"calibrant.{home}": names for home, names in _EXPORTED.items()}
    for home, names in {"calibrant": at_the_top, **homes}.items():
        for name in names:
            if callable(exported := getattr(sys.modules[home], name)):
                exported.__module__ = home
                setattr(former, name, exported)
    vars(sys.modules["calibrant.advantage"])["__getattr__"] = _retired
    sys.modules.update({f"calibrant.{home}": former for home in _FORMER_HOMES})
