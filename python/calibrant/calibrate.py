"""Calibrators, and the factors of `ReliabilityProduct`.

A class such as `Conformal` is a stage for `pipeline`. The function `conformal` runs it alone, and
returns a Result with what it was given, corrected, or with intervals.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._engine.alone import call
from ._engine.arrays import Array, Groups
from ._engine.combinators import ReliabilityProduct as ReliabilityProduct
from ._engine.publish import publish
from ._engine.ranks import jointly
from ._engine.result import Result, chained
from ._engine.settings import with_settings
from ._engine.stages import NativeStage
from ._engine.state import Configured, Stateful
from .fit import CalibrationSet, MonotoneCurve

if TYPE_CHECKING:
    from ._signatures.calibrate import *  # noqa: F403


class _AdaptedAlpha(float):
    """Only an adaptive level may ask for more than a calibration set can tell."""


@dataclass(frozen=True)
class Conformal(NativeStage):
    """Weighted conformal intervals around a `prediction`, from a `calibration` set.

    They miss the share `alpha`. `weight` is each rollout's density ratio, and `normalizer` its own
    size of error. Weights are capped at `cap` and, unless it is 0, at the `cap_quantile` of the
    set's. The function also gives the midpoints as `reward`.
    """

    calibration: CalibrationSet
    _: KW_ONLY
    alpha: float = 0.1
    cap: float = math.inf
    cap_quantile: float = 0.0
    _runs_alone_as = "conformal_prediction"

    @classmethod
    def _converted(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        arguments["adapts"] = isinstance(arguments["alpha"], _AdaptedAlpha)
        return super()._converted(arguments)


@dataclass(frozen=True, kw_only=True)
class LengthTerm(NativeStage):
    """Shrinks a reward whose `length` is past `free_length`. `halving_length` more halves it.

    A negative reward is left as it is.
    """

    free_length: float
    halving_length: float


@dataclass(frozen=True, kw_only=True)
class OverlongPenalty(NativeStage):
    """DAPO's penalty on `length`: up to `factor`, over the `buffer` tokens before the `limit`."""

    limit: float
    buffer: float
    factor: float = 1.0


@dataclass(frozen=True)
class LogOddsLine(NativeStage):
    """A line with this `slope` and `intercept` on the log-odds that a `judge` gives.

    A probability is first kept `margin` away from 0 and 1. `fit.OnlineRecalibration` fits a line.
    """

    slope: float
    intercept: float
    margin: float = 1e-4
    _runs_alone_as = "judged_line"


@dataclass(frozen=True)
class Monotone(NativeStage):
    """The `curve` of `fit.isotonic`, computed on the rewards' device."""

    curve: MonotoneCurve


class Midpoint(NativeStage):
    """Each interval's midpoint."""


class LowerBound(NativeStage):
    """Each interval's lower bound."""


class UpperBound(NativeStage):
    """Each interval's upper bound."""


class TokenMean(NativeStage):
    """The mean of a row's token rewards."""


class TokenSum(NativeStage):
    """The sum of a row's token rewards, which is missing if any is."""


class TurnMean(NativeStage):
    """The mean of a row's turn rewards."""


class TurnSum(NativeStage):
    """The sum of a row's turn rewards, which is missing if any is."""


@dataclass(frozen=True, kw_only=True)
class PotentialShaping(NativeStage):
    """Adds `gamma` (1 - `terminated`) `next_potential` - `potential`. The best policy stays."""

    gamma: float = 0.99


@dataclass(frozen=True, kw_only=True)
class VerifierVeto(NativeStage):
    """Raises negative token rewards to 0 where the `reward` reaches `passing_reward`. Ours.

    That setting is needed unless all rewards are 0 or 1.
    """

    passing_reward: float | None = None


class Expertise(NativeStage):
    """A factor: `teacher_pass_rate`, the teacher's pass rate on the prompt. Ours."""


class Discrimination(NativeStage):
    """A factor: how far the signal ranks a group as `reward` does. Ours."""


class Confidence(NativeStage):
    """A factor: exp(-`teacher_entropy`). Ours."""


@dataclass(frozen=True)
class LinearConfidence(NativeStage):
    """A factor: 1 - `teacher_entropy` / log(`vocabulary`). Ours."""

    vocabulary: int


@dataclass(frozen=True, kw_only=True)
class SharpConfidence(NativeStage):
    """A factor: exp(-`teacher_entropy` / `entropy_scale`). Ours."""

    entropy_scale: float = 0.1


@jointly
def reliability_product(
    token_rewards: Array,
    *,
    mask: Array = None,
    offsets: Array = None,
    reward: Array = None,
    groups: Groups = None,
    episodes: Array = None,
    teacher_pass_rate: Array = None,
    teacher_entropy: Array = None,
    vocabulary: int = 0,
    masked_is_padding: bool = False,
) -> Result:
    """Scales `token_rewards` by each factor whose columns are given. The formulas are ours.

    `reward`, `groups` and any `episodes` give discrimination, `teacher_pass_rate` expertise, and
    `teacher_entropy` confidence: exp(-H), or 1 - H / log(`vocabulary`) if that is set. `mask` and
    `offsets` lay out the tokens, and with `masked_is_padding` a reward under the mask is no error.
    """
    if vocabulary and teacher_entropy is None:
        raise TypeError("`vocabulary` needs `teacher_entropy`")
    # Discrimination is first, because it judges the rewards as they arrive.
    factors = {
        "discrimination": {"reward": reward, "groups": groups, "episodes": episodes},
        "expertise": {"teacher_pass_rate": teacher_pass_rate},
        "linear_confidence" if vocabulary else "confidence": {"teacher_entropy": teacher_entropy},
    }
    result = given = Result(token_rewards=token_rewards)
    for name, own in factors.items():
        if any(column is not None for column in own.values()):
            tokens = {"token_rewards": result.token_rewards, "mask": mask, "offsets": offsets}
            settings = {"vocabulary": vocabulary, "masked_is_padding": masked_is_padding}
            result = chained(result, call(name, tokens | own | settings))
    if result is given:
        raise TypeError("give the columns of at least one factor")
    return result


# As a stage before an estimator of groups, it gets `groups`, and so has a trust that they share.
vars(reliability_product)["_effects"] = frozenset({"scales_groups"})


class ReturnScale(Stateful):
    """Divides token rewards by the std of all the returns so far, and clips them at `clip`.

    The returns are discounted by `gamma`, and `epsilon` is added to their variance.
    """

    _kind = _native.ReturnState
    #: As a stage, what it does to the rewards.
    _effects = frozenset({"nonlinear"})

    def __init__(self, *, gamma: float = 0.99, clip: float = 10.0, epsilon: float = 1e-8) -> None:
        self._settings = {"gamma": gamma, "clip": clip, "epsilon": epsilon}
        self._native = self._kind()
        _native.check("return_scale", self._settings | self._moments(), None)

    @property
    def _discount(self) -> float:
        return self._settings["gamma"]

    def _moments(self) -> dict[str, float]:
        return dict(zip(("count", "mean", "squares"), self._native.moments(), strict=True))

    @jointly
    def __call__(
        self,
        token_rewards: Array,
        *,
        terminated: Array = None,
        truncated: Array = None,
        mask: Array = None,
        offsets: Array = None,
        masked_is_padding: bool = False,
    ) -> Result:
        """Scales a batch, whose own returns count too, and records it."""
        columns = {"token_rewards": token_rewards, "mask": mask, "offsets": offsets}
        columns |= {
            "terminated": terminated,
            "truncated": truncated,
            "masked_is_padding": masked_is_padding,
        }
        result = call("return_scale", columns | self._moments() | self._settings)
        self._record(result)
        return result


class AdaptiveLevel(Configured):
    """Corrects `alpha` from labels that keep arriving, so that a run misses the share `target`.

    Each label moves it by `rate` (Gibbs and Candès, 2021).
    """

    _kind = _native.AdaptiveLevel

    @with_settings
    def __init__(self, target: float = 0.1, *, rate: float = 0.02) -> None:
        self._native = self._kind(target, rate)

    @property
    def alpha(self) -> float:
        """The `alpha` to use for the next batch."""
        return _AdaptedAlpha(self._native.alpha())

    @property
    def coverage(self) -> float:
        """The share of all labels so far that lay within their intervals."""
        return self._native.coverage()

    def record(self, result: Result) -> None:
        """Takes the result of `conformal` or `recipes.range_grpo`, with labels, at this `alpha`."""
        self._record(result)


publish(globals())
