"""TRL's GRPOTrainer, with Calibrant's advantages and head, or only with its audit."""

from ._async import AsyncLoop
from ._audit import Audit
from ._composed import Composed, Turns
from ._label_methods import ActiveLabels, Mixed
from ._methods import Grpo, Method, RangeGrpo, Rlsd, Trac, Veto
from ._pass_rates import teacher_pass_rates
from ._rlpr import Rlpr
from ._step import Step
from ._teacher import Teacher
from ._trainer import CalibrantTrainer
from ._watched import shadow

__all__ = [
    "ActiveLabels",
    "AsyncLoop",
    "Audit",
    "CalibrantTrainer",
    "Composed",
    "Grpo",
    "Method",
    "Mixed",
    "RangeGrpo",
    "Rlpr",
    "Rlsd",
    "Step",
    "Teacher",
    "Trac",
    "Turns",
    "Veto",
    "shadow",
    "teacher_pass_rates",
]
