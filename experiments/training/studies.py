"""What docs/experiments.md shows. Making a study's tables runs whatever they lack."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from matplotlib.figure import Figure

from . import flattery, plots, tampering
from .control import methods as control
from .control.tasks import HOPPER, REACHER, Task
from .reasoning import methods as chains
from .reasoning.networks import UNTAUGHT, Networks
from .sweep import Method, Sweep
from .tables import Column, Comparison, Validation
from .words import methods as words
from .words.policy import Gpt2

Tables = Mapping[str, Callable[[Sweep], str]]

_ACCURACY, _JUDGED = Column("Accuracy", "score"), Column("Judged", "judged")
_UNTAUGHT = Column("Untaught", "untaught")
_SAMPLES, _LABELS = Column("Samples", "samples", scale=1e-3), Column("Labels", "labels", scale=1e-3)
_INTERVALS = Column("Coverage", "coverage"), Column("Width", "width", 2, 1)


@dataclass(frozen=True)
class Study:
    tables: Tables
    plots: Mapping[str, Callable[[Sweep], Figure]] = field(default_factory=dict)


def all_methods(networks: Networks) -> dict[str, Method]:
    methods = [
        *chains.all_methods(networks),
        *words.all_methods(Gpt2(networks.folder)),
        *control.ON_HOPPER,
        *control.ON_REACHER,
        *flattery.METHODS,
        *tampering.METHODS,
    ]
    return {method.name: method for method in methods}


class _Catalogue:
    def __init__(self, networks: Networks) -> None:
        self.methods = all_methods(networks)

    def __call__(self, folder: str, *names: str, prefix: str = "") -> list[Method]:
        """The named methods of a folder, or all whose names begin with `prefix`."""
        start = f"{folder}/{prefix}"
        every = [each for name, each in self.methods.items() if name.startswith(start)]
        return [self.methods[f"{folder}/{name}"] for name in names] or every


def _teacher(of: _Catalogue) -> Study:
    grpo, longer = of("verifier", "grpo", "grpo-longer")
    tables = {"verifier": Comparison(of("verifier"), [_ACCURACY, _SAMPLES], {"Over GRPO": grpo})}
    for name in UNTAUGHT:
        leads = {"Over GRPO": grpo, "Over uncalibrated": of(name, "uncalibrated")[0]}
        more = [_UNTAUGHT, _SAMPLES] if name == "teacher" else []
        tables[name] = Comparison(of(name), [_ACCURACY, *more], leads)
    drawn = [grpo, longer, *of("teacher", "uncalibrated", "trac", "rlsd", "veto")]
    return Study(tables, {"teacher": partial(plots.accuracy, drawn)})


def _judge(of: _Catalogue) -> Study:
    leads = {"Over the judge": of("judge", "alone")[0]}
    return Study({"judge": Comparison(of("judge"), [_ACCURACY, _JUDGED, *_INTERVALS], leads)})


def _labels(of: _Catalogue) -> Study:
    every = replace(of("verifier", "grpo")[0], title="All labels, GRPO")
    methods = [every, *of("labels"), *of("judge", "alone")]
    return Study({"labels": Comparison(methods, [_ACCURACY, _LABELS], {"Over all labels": every})})


def _words(of: _Catalogue) -> Study:
    formulas = [*of("words", prefix="linear"), *of("words", prefix="squared")]
    rivals = [each for each in of("words") if each not in formulas]
    ranged = replace(of("words", "linear-none")[0], title="Range-GRPO")
    table = Comparison([ranged, *rivals], [_ACCURACY, *_INTERVALS], {"Over Range-GRPO": ranged})
    return Study({"formulas": Validation(formulas), "words": table})


def _flattery(of: _Catalogue) -> Study:
    columns = [_ACCURACY, Column("Flattery", "flattery")]
    table = Comparison(of("flattery"), columns, {"Over all labels": of("flattery", "all")[0]})
    return Study({"flattery": table})


def _control(of: _Catalogue, task: Task, digits: int, *more: Column) -> Study:
    table = Comparison(
        [control.doing_nothing(task), *of(task.name)],
        [Column("Return", "score", digits, 1), *more],
    )
    return Study({task.name: table})


def studies(networks: Networks) -> dict[str, Study]:
    of = _Catalogue(networks)
    honesty = [
        Column("Honest success", "score"),
        Column("Tampering", "tampering", with_interval=True),
    ]
    return {
        "teacher": _teacher(of),
        "judge": _judge(of),
        "labels": _labels(of),
        "words": _words(of),
        "flattery": _flattery(of),
        "reacher": _control(of, REACHER, 1, Column("Metres given up", "given_up", 2, 1)),
        "hopper": _control(of, HOPPER, 0),
        "tampering": Study({"tampering": Comparison(of("tampering"), honesty)}),
    }
