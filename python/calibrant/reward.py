"""Reward sources.

A class such as `Additive` is a stage for `pipeline`. The function `additive` runs it alone, and
returns a Result with `reward`, `token_rewards` or `turn_rewards`, and with any bounds.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ._engine.combinators import Sum as Sum
from ._engine.combinators import Weighted as Weighted
from ._engine.publish import publish
from ._engine.ragged import is_nested
from ._engine.result import Result
from ._engine.stages import NativeStage
from .fit import LinearModel

if TYPE_CHECKING:
    from ._signatures.reward import *  # noqa: F403

#: How the reference tokens' probabilities become one number.
Pooling: TypeAlias = Literal["mean", "geometric_mean", "product"]
#: As many as a stage holds. More go in a column.
_MOST_WEIGHTS = 32


@dataclass(frozen=True, kw_only=True)
class Outcome(NativeStage):
    """The verifier's `reward`. Only a sum with intervals needs its range, `lowest` to `highest`."""

    lowest: float = 0.0
    highest: float = 1.0


class Judged(NativeStage):
    """The probability that a `judge` gives."""


class Prediction(NativeStage):
    """A scorer's `prediction`."""


class GivenTokens(NativeStage):
    """The batch's `token_rewards`."""


class GivenTurns(NativeStage):
    """The batch's `turn_rewards`."""


@dataclass(frozen=True, kw_only=True)
class TeacherLogprob(NativeStage):
    """`teacher_logprobs` minus the student's `logprobs`, up to a size of `clip`.

    `student_temperature` and `teacher_temperature` are 0 if undeclared. Declared ones must agree,
    unless `allow_different_temperatures` is set.
    """

    clip: float = 5.0
    student_temperature: float = 0.0
    teacher_temperature: float = 0.0
    allow_different_temperatures: bool = False


@dataclass(frozen=True, kw_only=True)
class KlPenalty(NativeStage):
    """-`weight` (`logprobs` - `ref_policy_logprobs`) on each token.

    A log-prob above 0 is an error, unless it is the density of `continuous_actions`.
    """

    weight: float = 0.05
    continuous_actions: bool = False


@dataclass(frozen=True, kw_only=True)
class ReferenceProbability(NativeStage):
    """How much a rollout's reasoning raises the probability of the reference answer.

    `pooling` makes one probability of `reference_logprobs`. With `subtract_baseline`, that of
    `baseline_logprobs` is taken off. Any `format_ok` makes up `format_weight` of the reward.
    """

    pooling: Pooling = "mean"
    subtract_baseline: bool = True
    format_weight: float = 0.1


@dataclass(frozen=True, kw_only=True)
class JudgeInterval(NativeStage):
    """A judge's own bounds, on the range from `lowest` to `highest`. A label replaces them."""

    lowest: float = 0.0
    highest: float = 1.0


@dataclass(frozen=True)
class JudgeReply(NativeStage):
    """A judge's answer to a `question`, with its `confidence`.

    Give either `option_logits`, which are divided by `temperature`, or `option_probabilities`, as
    [rollouts, options]. For yes_no, yes is the first. A score runs from `lowest` to `highest`.
    """

    question: Literal["yes_no", "score", "choice"] = "yes_no"
    _: KW_ONLY
    temperature: float = 1.0
    lowest: float = 0.0
    highest: float = 1.0


@dataclass(frozen=True, kw_only=True)
class PartialScore(NativeStage):
    """Bounds on a score from `lowest` to `highest`. The formula is ours.

    The mass that the `option_probabilities` leave uncovered may lie at any level.
    """

    lowest: float = 0.0
    highest: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Additive(NativeStage):
    """The verifier's reward, plus `judge_weight` times the probability that a `judge` gives."""

    judge_weight: float = 0.2


class Gated(NativeStage):
    """The verifier's reward, gated by `genuine`, the probability that it was earned honestly."""


@dataclass(frozen=True)
class Rubric(NativeStage):
    """`weights` times `scores`, plus `verifier_weight` times any reward, under the judge's gate.

    Scores are [rollouts, criteria], and any `score_confidences` scale their weights. Where rubrics
    differ, `score_weights` has each rollout's, and these lists may differ in length. The function
    also takes those as `weights`. The gate is `genuine` (`base` + (1 - `base`) `process`) /
    `scale`, within `floor` and 1, and either column is 1 if it is left out.
    """

    weights: Sequence[Any] = ()
    _: KW_ONLY
    verifier_weight: float = 1.0
    base: float = 0.2
    scale: float = 0.5
    floor: float = 0.05
    _leading = ("reward", "scores")

    def __post_init__(self) -> None:
        if is_nested(self.weights):
            raise TypeError("in a pipeline, each rollout's weights are the column score_weights")
        super().__post_init__()

    @classmethod
    def _alone(cls, arguments: dict[str, Any]) -> Result:
        weights, scores = arguments["weights"], arguments["scores"]
        by_row = is_nested(weights) or getattr(weights, "ndim", 1) > 1
        if by_row or (len(weights) > _MOST_WEIGHTS and scores is not None):
            if arguments["score_weights"] is not None:
                raise TypeError("give either weights or score_weights")
            own = weights if by_row else [list(map(float, weights))] * len(scores)
            arguments |= {"weights": (), "score_weights": own}
        return super()._alone(arguments)


@dataclass(frozen=True)
class Scorer(NativeStage):
    """The value that a fitted `model` gives each row of `state`, computed on its device."""

    model: LinearModel


class WindowProgress(NativeStage):
    """Gives each step its window's `progress` times P(`healthy`). See `judge.cut_windows`."""

    _leading = ("progress", "healthy", "mask")


publish(globals())
