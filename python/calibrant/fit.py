"""Fits, which run on the host. States are [rollouts, features]. Every result can be saved."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _native as _typed
from ._engine.arrays import Array, choice, in_numpy, like, numbered, place_of
from ._engine.settings import with_settings
from ._engine.state import Stateful, native_of
from ._mix import Mix as Mix
from ._mix import SignalReport as SignalReport

_native: Any = _typed  # the arrays are passed as lists, whose lengths mypy cannot know
#: How an error is scaled to a score: by sqrt(v (1 - v)) of the prediction, by 1, or by your own.
Normalizer: TypeAlias = Literal["binomial", "none", "given"]
_FLOOR, _SMOOTHING = 0.05, 0.5


def _numbers(**arrays: Array) -> list[Any]:
    return [in_numpy(name, array, "float64") for name, array in arrays.items()]


def _weights(weight: Array, rows: Array) -> Array:
    return np.ones(len(rows)) if weight is None else weight


def _scale(
    lowest: float, highest: float, normalizer: str, floor: float
) -> tuple[float, float, int, float]:
    return lowest, highest, choice("normalizer", normalizer, ("binomial", "none", "given")), floor


class _Function(Stateful):
    def __call__(self, state: Array) -> Array:
        """One value for each row."""
        return like(state, self._native.predict(*_numbers(state=state)))


class LinearModel(_Function):
    """What a regression returns. Made directly, it is sigmoid(coefficients . state + intercept)."""

    _kind = _native.LinearModel

    @with_settings
    def __init__(self, coefficients: Sequence[float], intercept: float = 0.0) -> None:
        self._native = self._kind.logistic(list(map(float, coefficients)), intercept)

    @property
    def coefficients(self) -> list[float]:
        """In the features' own units."""
        return self._native.coefficients


class RatioTable(_Function):
    """What `count_ratio` returns."""

    _kind = _native.RatioTable


class MonotoneCurve(_Function):
    """What `isotonic` returns."""

    _kind = _native.MonotoneCurve


@with_settings
def ridge(
    state: Array, reward: Array, weight: Array = None, *, penalty: float = 1.0
) -> LinearModel:
    """A scorer by least squares, with a penalty on the standardised coefficients."""
    data = _numbers(state=state, reward=reward, weight=_weights(weight, state))
    return LinearModel._of(_native.ridge(*data, penalty))


@with_settings
def logistic(
    state: Array,
    reward: Array,
    weight: Array = None,
    *,
    penalty: float = 1.0,
    lowest: float = 0.0,
    highest: float = 1.0,
) -> LinearModel:
    """A scorer by logistic regression, for rewards anywhere in the range."""
    data = _numbers(state=state, reward=reward, weight=_weights(weight, state))
    return LinearModel._of(_native.logistic(*data, penalty, lowest, highest))


@with_settings
def distil(state: Array, verdict: Array, confidence: Array, *, penalty: float = 1.0) -> LinearModel:
    """A cheap stand-in for a judge, in which each verdict weighs as much as its confidence."""
    return LinearModel._of(
        _native.distil(*_numbers(state=state, verdict=verdict, confidence=confidence), penalty)
    )


@with_settings
def logistic_ratio(source: Array, target: Array, *, penalty: float = 1.0) -> LinearModel:
    """The density ratio of target to source states, from a classifier."""
    return LinearModel._of(_native.logistic_ratio(*_numbers(source=source, target=target), penalty))


@with_settings
def count_ratio(source: Array, target: Array, *, smoothing: float = _SMOOTHING) -> RatioTable:
    """The density ratio of target to source states, from smoothed counts of discrete ones."""
    return RatioTable._of(_native.count_ratio(*_numbers(source=source, target=target), smoothing))


def isotonic(score: Array, label: Array, weight: Array = None) -> MonotoneCurve:
    """The rising curve nearest to the labels."""
    return MonotoneCurve._of(
        _native.isotonic(*_numbers(score=score, label=label, weight=_weights(weight, score)))
    )


class Strengths(NamedTuple):
    """Each array has a value for each rollout, which is NaN for one with no verdict."""

    #: In log-odds. A group's add up to 0.
    reward: Array
    #: From the curvature of the fit. A probability counts as one verdict.
    standard_error: Array
    #: The lower end of a 95% interval.
    lower: Array
    #: The upper end of that interval.
    upper: Array
    #: In log-odds. It is above 0 if the judge likes the first place.
    first_bias: float


@with_settings
def bradley_terry(
    first: Array,
    second: Array,
    verdict: Array,
    groups: Array,
    *,
    penalty: float = 0.1,
    first_bias: float | None = None,
) -> Strengths:
    """Rewards from verdicts on pairs, without the judge's liking for the first place.

    `first` and `second` are each pair's rows, and `groups` has an id for each row. A verdict is the
    probability that the first is better: 1, 0, 0.5 for a tie, or NaN or None for missing.
    `first_bias` is fitted unless you give it. Give 0 for verdicts that had no order.
    """
    columns, bias = _native.bradley_terry(
        in_numpy("first", first, "int64"),
        in_numpy("second", second, "int64"),
        *_numbers(verdict=verdict),
        in_numpy("groups", numbered(groups), "int64"),
        penalty,
        first_bias,
    )
    reward, standard_error, lower, upper = (like(verdict, column) for column in columns)
    return Strengths(reward, standard_error, lower, upper, bias)


@with_settings
def split_by_prompt(groups: Array, share: float = 0.5, seed: int = 0) -> Array:
    """A NumPy mask of the rollouts of a random share of the prompts."""
    return np.array(
        _native.split_by_prompt(in_numpy("groups", numbered(groups), "int64"), share, seed)
    )


class CalibrationSet(Stateful):
    """A scorer's errors on rollouts that it was not fitted on, and their density ratios."""

    _kind = _native.CalibrationSet

    @with_settings
    def __init__(
        self,
        prediction: Array,
        reward: Array,
        *,
        lowest: float = 0.0,
        highest: float = 1.0,
        normalizer: Normalizer = "none",
        floor: float = _FLOOR,
    ) -> None:
        self._native = self._kind.fit(
            *_numbers(prediction=prediction, reward=reward),
            _scale(lowest, highest, normalizer, floor),
        )

    @classmethod
    @with_settings
    def from_scores(
        cls,
        score: Array,
        *,
        lowest: float = 0.0,
        highest: float = 1.0,
        normalizer: Normalizer = "none",
        floor: float = _FLOOR,
    ) -> "CalibrationSet":
        """From conformal scores of your own."""
        return cls._of(
            cls._kind.from_scores(
                *_numbers(score=score), _scale(lowest, highest, normalizer, floor)
            )
        )

    @classmethod
    @with_settings
    def from_intervals(
        cls, lower: Array, upper: Array, reward: Array, *, lowest: float = 0.0, highest: float = 1.0
    ) -> "CalibrationSet":
        """For a judge's own intervals. The scores are max(lower - reward, reward - upper)."""
        data = _numbers(lower=lower, upper=upper, reward=reward)
        return cls._of(cls._kind.from_intervals(*data, lowest, highest))

    def __len__(self) -> int:
        return self._native.size()

    def reweigh(self, weight: Array) -> None:
        """Takes each rollout's density ratio, in the order in which they were first given."""
        self._native = self._native.reweighed(*_numbers(weight=weight))

    @with_settings
    def cutoff(
        self,
        weight: float = 1.0,
        *,
        alpha: float = 0.1,
        cap: float = math.inf,
        cap_quantile: float = 0.0,
    ) -> float:
        """For one query, in time linear in the set. `calibrate.conformal` answers many at once."""
        return self._native.cutoff(weight, alpha, cap, cap_quantile)


class RangeJudge(Stateful):
    """Range-GRPO's fits, in the honest order: split by prompt, fit once, refresh only the ratio."""

    _kind = _native.RangeJudge

    @with_settings
    def __init__(
        self,
        groups: Array,
        state: Array,
        reward: Array,
        *,
        scorer: Literal["logistic", "ridge"] = "logistic",
        ratio: Literal["logistic", "counts"] = "logistic",
        lowest: float = 0.0,
        highest: float = 1.0,
        normalizer: Normalizer = "none",
        floor: float = _FLOOR,
        scorer_share: float = 0.5,
        penalty: float = 1.0,
        smoothing: float = _SMOOTHING,
        seed: int = 0,
    ) -> None:
        if ratio != "counts" and smoothing != _SMOOTHING:
            raise TypeError('`smoothing` needs ratio="counts"')
        self._native = self._kind.fit(
            in_numpy("groups", numbered(groups), "int64"),
            *_numbers(state=state, reward=reward),
            _scale(lowest, highest, normalizer, floor),
            choice("scorer", scorer, ("logistic", "ridge")),
            choice("ratio", ratio, ("logistic", "counts")),
            scorer_share,
            penalty,
            smoothing,
            seed,
        )

    def refresh(self, target: Array) -> None:
        """Takes states of the current policy's rollouts that the update does not train on."""
        self._native = self._native.refreshed(*_numbers(target=target))

    def predictions(self, state: Array) -> Array:
        """Each state's predicted reward, for `recipes.range_grpo`'s `prediction`."""
        return like(state, self._native.predictions(*_numbers(state=state)))

    def weights(self, state: Array) -> Array:
        """Each state's density ratio, for `weight`. It is in float64, since a ratio can be huge."""
        weights = self._native.weights(*_numbers(state=state))
        return place_of([state]).convert("weight", weights, "float64")

    @property
    def calibration(self) -> CalibrationSet:
        """A copy of the calibration set, for `recipes.range_grpo`."""
        return CalibrationSet._of(self._native.calibration())


class _Learner(Stateful):
    def score_then_learn(self, judged: Array, label: Array) -> Array:
        """Scores a batch with the fit so far. Only then do its randomly drawn labels enter it."""
        self._native, scores = self._native.score_then_learn(*_numbers(judged=judged, label=label))
        return like(judged, scores)


class OnlineRecalibration(_Learner):
    """Corrects a judge's probabilities by a line on their log-odds, refitted as labels arrive."""

    _kind = _native.OnlineRecalibration

    @with_settings
    def __init__(self, *, window: int = 8192, anchor: float = 1e-3, margin: float = 1e-4) -> None:
        self._native = self._kind.start(window, anchor, margin)

    @property
    def line(self) -> tuple[float, float, float]:
        """The slope, intercept and margin, for `calibrate.log_odds_line`."""
        return self._native.line()


class OnlineProbe(_Learner):
    """A logistic model on a judge's hidden features, refitted as labels arrive.

    `start` is a logistic model, or the number of features.
    """

    _kind = _native.OnlineProbe

    @with_settings
    def __init__(
        self, start: LinearModel | int, *, window: int = 8192, anchor: float = 1e-3
    ) -> None:
        model = LinearModel([0.0] * start) if isinstance(start, int) else start
        self._native = self._kind.start(native_of("start", model, LinearModel), window, anchor)

    @property
    def model(self) -> LinearModel:
        """A copy of the fit so far."""
        return LinearModel._of(self._native.model())
