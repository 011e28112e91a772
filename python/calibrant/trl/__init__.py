"""TRL's GRPOTrainer, with Calibrant's advantages."""

from ._methods import Grpo, LabelBudget, Method, RangeGrpo, Step, Trac
from ._pass_rates import teacher_pass_rates
from ._rlpr import Rlpr
from ._trainer import CalibrantTrainer

__all__ = [
    "CalibrantTrainer",
    "Grpo",
    "LabelBudget",
    "Method",
    "RangeGrpo",
    "Rlpr",
    "Step",
    "Trac",
    "teacher_pass_rates",
]
