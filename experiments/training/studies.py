"""What docs/experiments.md shows. Making a study's tables runs whatever they lack."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from matplotlib.figure import Figure

from . import flattery, plots, tampering
from .control import methods as control
from .control.tasks import HOPPER, REACHER, Task
from .reasoning import faults
from .reasoning import methods as chains
from .reasoning.networks import Networks
from .sweep import Method, Sweep
from .tables import Column, Comparison, Measurement, Validation

Tables = Mapping[str, Callable[[Sweep], str]]

_ACCURACY, _JUDGED = Column("Accuracy", "score"), Column("Judged", "judged")
_UNTAUGHT, _LONGER = Column("Untaught", "untaught"), Column("Longer", "longer")
_SAMPLES, _LABELS = Column("Samples", "samples", scale=1e-3), Column("Labels", "labels", scale=1e-3)
_SECONDS = Column("Seconds", "seconds", scale=1)
_STRENGTH = Column("κ", "strength", 2, 1)
_INTERVALS = Column("Coverage", "coverage"), Column("Width", "width", 2, 1)
_GROUND = Column("Gained", "gained", 2, 1), Column("Given up", "given_up", 2, 1)

_FAULTS = [
    Column("Share of the prompts, %", "share"),
    Column("The starting policy's accuracy, %", "start"),
    Column("The teacher's accuracy, %", "teacher"),
    Column("Pairs in which it ranks the wrong rollout higher, %", "misranked"),
    Column("Tokens on which its entropy is above 0.1, %", "unsure"),
    Column("Its mean entropy where its first choice is right", "entropy_when_right", 2, 1),
    Column("Its mean entropy where that is wrong", "entropy_when_wrong", 2, 1),
    Column("Tokens that follow an untaught product, %", "untaught_tokens"),
    Column("The judge's AUROC within groups", "judge_auroc", 2, 1),
    Column("The weak judge's", "weak_judge_auroc", 2, 1),
]


@dataclass(frozen=True)
class Study:
    tables: Tables
    plots: Mapping[str, Callable[[Sweep], Figure]] = field(default_factory=dict)


def all_methods(networks: Networks) -> dict[str, Method]:
    methods = [
        Method(
            "teacher/faults",
            "On the starting policy's rollouts",
            partial(faults.measure, networks),
            {},
        ),
        *chains.all_methods(networks),
        *control.ON_HOPPER,
        *control.ON_REACHER,
        *flattery.METHODS,
        *tampering.METHODS,
    ]
    return {method.name: method for method in methods}


class _Catalogue:
    def __init__(self, networks: Networks) -> None:
        self.methods = all_methods(networks)

    def __call__(self, folder: str, *names: str) -> list[Method]:
        """The named methods of a folder, or all of them."""
        every = [each for name, each in self.methods.items() if name.startswith(f"{folder}/")]
        return [self.methods[f"{folder}/{name}"] for name in names] or every


def _teacher(of: _Catalogue) -> Study:
    measured, grpo, plain, trac = of("teacher", "faults", "grpo", "uncalibrated", "trac")
    main = of("teacher", "grpo", "dapo", "uncalibrated", "trac", "veto-sharp")
    longer = of("teacher", "grpo-longer", "veto-sharp-longer")
    distilled = of("teacher", "distillation", "calibrated-distillation")
    left_out = of("teacher", "no-expertise", "no-discrimination", "no-confidence")
    others = of("teacher", "sharp", "veto", "veto-sharp", "praise", "rlsd")
    tables: Tables = {
        "faults": Measurement(measured, {"taught": "Taught", "untaught": "Untaught"}, _FAULTS),
        "teacher": Comparison(
            [*main, *distilled],
            [_ACCURACY, _UNTAUGHT, _LONGER, _SAMPLES, _SECONDS],
            {"Over GRPO": grpo, "Over uncalibrated": plain},
        ),
        "longer": Comparison(
            longer, [_ACCURACY, _UNTAUGHT, _LONGER, _SAMPLES, _SECONDS], {"Over GRPO": longer[0]}
        ),
        "factors": Comparison(
            [trac, *left_out, *others],
            [_ACCURACY, _UNTAUGHT],
            {"Over TRAC": trac, "Over uncalibrated": plain},
        ),
        "no-verifier": Comparison(
            of("teacher", "rlpr", "teacher-on-rlpr"),
            [_ACCURACY, _UNTAUGHT, _LONGER, _SECONDS],
            {"Over GRPO": grpo},
        ),
    }
    return Study(tables, {"teacher": partial(plots.accuracy, [*main, longer[0]])})


def _judge(of: _Catalogue) -> Study:
    (ranged,), (grpo,) = of("judge", "range-grpo"), of("teacher", "grpo")
    columns = [_ACCURACY, _JUDGED, *_INTERVALS, _SECONDS]
    tables: Tables = {
        "judge": Comparison(of("judge"), columns, {"Over Range-GRPO": ranged}),
        "formulas": Validation([ranged, *of("formulas"), *of("judge", "flat", "scorer")]),
        "weak-judge": Validation(of("weak-judge")),
        "trees": Comparison(of("trees"), [_ACCURACY, _SAMPLES, _LABELS], {"Over GRPO": grpo}),
    }
    return Study(tables)


def _labels(of: _Catalogue) -> Study:
    every, dropping = of("labels", "all", "dropping")
    table = Comparison(
        of("labels"),
        [_ACCURACY, _JUDGED, _LABELS, _STRENGTH],
        {"Over all labels": every, "Over dropping": dropping},
    )
    return Study({"labels": table})


def _flattery(of: _Catalogue) -> Study:
    columns = [_ACCURACY, Column("Flattery", "flattery")]
    table = Comparison(of("flattery"), columns, {"Over all labels": of("flattery", "all")[0]})
    return Study({"flattery": table})


def _control(of: _Catalogue, task: Task, digits: int) -> Study:
    (true,), nothing = of(task.name, "true"), control.doing_nothing(task)
    table = Comparison(
        [nothing, *of(task.name)],
        [Column("Return", "score", digits, 1), *_GROUND, _SECONDS],
        {"Over true reward": true, "Over nothing": nothing},
    )
    return Study({task.name: table}, {task.name: partial(plots.returns, task, of(task.name))})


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
        "flattery": _flattery(of),
        "reacher": _control(of, REACHER, digits=1),
        "hopper": _control(of, HOPPER, digits=0),
        "tampering": Study({"tampering": Comparison(of("tampering"), honesty)}),
    }
