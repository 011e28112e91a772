"""Calibrators. Each returns a Result with what it was given, corrected, or with intervals."""

import math
from collections.abc import Mapping
from typing import Any

from . import _native
from ._engine.arrays import Array, Groups
from ._engine.call import call
from ._engine.combinators import ReliabilityProduct as ReliabilityProduct
from ._engine.episodes import zeros_like
from ._engine.publish import publish
from ._engine.ranks import jointly
from ._engine.result import Result, chained, note_unused
from ._engine.state import Stateful, native_of
from ._engine.warnings import warn
from .fit import CalibrationSet, MonotoneCurve

_TOKENS = ("token_rewards",)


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
) -> Result:
    """Scales token rewards by each factor whose columns are given. The formulas are ours.

    `reward` and `groups` give discrimination, `teacher_pass_rate` expertise, and `teacher_entropy`
    confidence: exp(-H), or 1 - H / log(vocabulary) if that is set.
    """
    # Discrimination is first, because it judges the rewards as they arrive.
    factors = {
        "discrimination": {"reward": reward, "groups": groups, "episodes": episodes},
        "expertise": {"teacher_pass_rate": teacher_pass_rate},
        "linear_confidence" if vocabulary else "confidence": {"teacher_entropy": teacher_entropy},
    }
    result = given = Result(token_rewards=token_rewards)
    for name, own in factors.items():
        if any(column is not None for column in own.values()):
            columns = {
                "token_rewards": result.token_rewards,
                "mask": mask,
                "offsets": offsets,
                **own,
            }
            result = chained(
                result, call(name, _TOKENS, columns, shaped="token_rewards", vocabulary=vocabulary)
            )
    if result is given:
        raise TypeError("give the columns of at least one factor")
    if vocabulary and teacher_entropy is None:
        note_unused(result, "unused_settings", "`vocabulary` needs `teacher_entropy`")
    return result


@jointly
def conformal(
    prediction: Array,
    calibration: CalibrationSet,
    *,
    weight: Array = None,
    label: Array = None,
    normalizer: Array = None,
    alpha: float = 0.1,
    cap: float = math.inf,
    cap_quantile: float = 0.0,
) -> Result:
    """Weighted conformal intervals: `lower`, `upper`, and their midpoint as `reward`."""
    columns = {"prediction": prediction, "weight": weight, "label": label, "normalizer": normalizer}
    fitted = native_of("calibration", calibration, CalibrationSet)
    return call(
        "conformal_prediction",
        ("reward", "lower", "upper"),
        columns,
        fitted=fitted,
        alpha=alpha,
        cap=cap,
        cap_quantile=cap_quantile,
    )


@jointly
def length_term(
    reward: Array, length: Array, *, free_length: float, halving_length: float
) -> Result:
    """Shrinks the reward of a rollout beyond `free_length`. It is for rewards of 0 and above."""
    return call(
        "length_term",
        ("reward",),
        {"reward": reward, "length": length},
        free_length=free_length,
        halving_length=halving_length,
    )


@jointly
def log_odds_line(judge: Array, slope: float, intercept: float, margin: float = 1e-4) -> Result:
    """A line on the log-odds of a probability. `fit.OnlineRecalibration` fits one."""
    return call(
        "judged_line",
        ("reward",),
        {"judge": judge},
        slope=slope,
        intercept=intercept,
        margin=margin,
    )


@jointly
def monotone(reward: Array, curve: MonotoneCurve) -> Result:
    """The curve of `fit.isotonic`, computed on the rewards' device."""
    return call(
        "monotone", ("reward",), {"reward": reward}, fitted=native_of("curve", curve, MonotoneCurve)
    )


@jointly
def potential_shaping(
    token_rewards: Array,
    *,
    potential: Array,
    next_potential: Array,
    terminated: Array,
    mask: Array = None,
    offsets: Array = None,
    gamma: float = 0.99,
) -> Result:
    """Adds gamma (1 - terminated) next_potential - potential, which keeps the best policy."""
    columns = {
        "token_rewards": token_rewards,
        "potential": potential,
        "next_potential": next_potential,
        "terminated": terminated,
        "mask": mask,
        "offsets": offsets,
    }
    return call("potential_shaping", _TOKENS, columns, shaped="token_rewards", gamma=gamma)


class ReturnScale(Stateful):
    """Divides token rewards by the std of all the discounted returns so far, and clips."""

    _kind = _native.ReturnState

    def __init__(self, *, gamma: float = 0.99, clip: float = 10.0, epsilon: float = 1e-8) -> None:
        self._settings = {"gamma": gamma, "clip": clip, "epsilon": epsilon}
        self._native = self._kind()

    @jointly
    def __call__(
        self,
        token_rewards: Array,
        *,
        terminated: Array = None,
        truncated: Array = None,
        mask: Array = None,
        offsets: Array = None,
    ) -> Result:
        """Scales a batch, whose own returns count too, and records it."""
        ends = {"terminated": terminated, "truncated": truncated}
        columns = {"token_rewards": token_rewards, "mask": mask, "offsets": offsets}
        columns |= {
            name: zeros_like(token_rewards) if end is None else end for name, end in ends.items()
        }
        earlier = zip(("count", "mean", "squares"), self._native.moments(), strict=True)
        settings: dict[str, Any] = {**dict(earlier), **self._settings}
        result = call("return_scale", _TOKENS, columns, shaped="token_rewards", **settings)
        self._record(result)
        return result


class AdaptiveLevel(Stateful):
    """Corrects `alpha` from labels that keep arriving, so that a run misses the share `target`.

    Each label moves it by `rate` (Gibbs and Candès, 2021).
    """

    _kind = _native.AdaptiveLevel

    def __init__(self, target: float = 0.1, *, rate: float = 0.02) -> None:
        self._native = self._kind(target, rate)

    @property
    def alpha(self) -> float:
        """The `alpha` to use for the next batch."""
        return self._native.alpha()

    @property
    def coverage(self) -> float:
        """The share of all labels so far that lay within their intervals."""
        return self._native.coverage()

    def record(self, result: Result) -> None:
        """Takes the result of `conformal` or `recipes.range_grpo`, with labels, at this `alpha`."""
        self._record(result)

    def load_state_dict(self, state: Mapping[str, bytes]) -> None:
        """The state brings its own target and rate."""
        wanted = self._native.settings()
        super().load_state_dict(state)
        if (saved := self._native.settings()) != wanted:
            warn(f"unused_settings: the saved level goes on with its own target and rate, {saved}")


__getattr__ = publish(globals())
