"""Reward sources. Each returns a Result with `reward`, `token_rewards`, or `lower` and `upper`."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ._engine.arrays import Array, choice
from ._engine.call import call, token_shape
from ._engine.combinators import Sum as Sum
from ._engine.combinators import Weighted as Weighted
from ._engine.publish import publish
from ._engine.ranks import jointly
from ._engine.result import Result, note_unused
from ._engine.state import native_of
from .fit import LinearModel

#: How the reference tokens' probabilities become one number.
Pooling: TypeAlias = Literal["mean", "geometric_mean", "product"]
_BOUNDS = ("reward", "lower", "upper")


@jointly
def teacher_logprob(
    logprobs: Array,
    teacher_logprobs: Array,
    *,
    mask: Array = None,
    offsets: Array = None,
    clip: float = 5.0,
    student_temperature: float = 0.0,
    teacher_temperature: float = 0.0,
    allow_different_temperatures: bool = False,
) -> Result:
    """The clipped log-ratio of teacher to student. Temperatures that are declared must agree."""
    columns = {
        "logprobs": logprobs,
        "teacher_logprobs": teacher_logprobs,
        "mask": mask,
        "offsets": offsets,
    }
    return call(
        "teacher_logprob",
        ("token_rewards",),
        columns,
        shaped="logprobs",
        clip=clip,
        student_temperature=student_temperature,
        teacher_temperature=teacher_temperature,
        allow_different_temperatures=allow_different_temperatures,
    )


@jointly
def reference_probability(
    reference_logprobs: Array,
    baseline_logprobs: Array,
    *,
    reference_mask: Array = None,
    reference_offsets: Array = None,
    format_ok: Array = None,
    pooling: Pooling = "mean",
    subtract_baseline: bool = True,
    format_weight: float = 0.1,
) -> Result:
    """How much a rollout's reasoning raises the probability of the reference answer."""
    columns = {
        "reference_logprobs": reference_logprobs,
        "baseline_logprobs": baseline_logprobs,
        "reference_mask": reference_mask,
        "reference_offsets": reference_offsets,
        "format_ok": format_ok,
    }
    return call(
        "reference_probability",
        ("reward",),
        columns,
        pooling=_pooling(pooling),
        subtract_baseline=subtract_baseline,
        format_weight=format_weight,
    )


def _pooling(name: str) -> int:
    return choice("pooling", name, ("mean", "geometric_mean", "product"))


@jointly
def judge_interval(
    lower: Array, upper: Array, *, label: Array = None, lowest: float = 0.0, highest: float = 1.0
) -> Result:
    """Checks given bounds, and replaces them by any label. `reward` is their midpoint."""
    return call(
        "judge_interval",
        _BOUNDS,
        {"lower": lower, "upper": upper, "label": label},
        lowest=lowest,
        highest=highest,
    )


@jointly
def judge_reply(
    question: Literal["yes_no", "score", "choice"],
    *,
    option_logits: Array = None,
    option_probabilities: Array = None,
    temperature: float = 1.0,
    lowest: float = 0.0,
    highest: float = 1.0,
) -> Result:
    """A judge's answer and `confidence`, from [rollouts, options]. For yes_no, yes is the first."""
    asked = choice("question", question, ("yes_no", "score", "choice"))
    if (option_logits is None) == (option_probabilities is None):
        raise TypeError("give either option_logits or option_probabilities")
    columns: dict[str, Any] = {"option_logits": option_logits}
    if option_logits is None:
        columns = {"option_probabilities": option_probabilities}
    result = call(
        "judge_reply",
        ("reward", "confidence"),
        columns,
        question=asked,
        temperature=temperature,
        lowest=lowest,
        highest=highest,
    )
    if question != "score" and (lowest, highest) != (0, 1):
        note_unused(result, "unused_settings", "`lowest` and `highest` spread only a score")
    return result


@jointly
def partial_score(
    option_probabilities: Array, *, lowest: float = 0.0, highest: float = 1.0
) -> Result:
    """Bounds on a score, where the mass that the options leave uncovered may lie anywhere. Ours."""
    return call(
        "partial_score",
        _BOUNDS,
        {"option_probabilities": option_probabilities},
        lowest=lowest,
        highest=highest,
    )


@jointly
def additive(reward: Array, judge: Array, *, judge_weight: float = 0.2) -> Result:
    """The verifier's reward, plus judge_weight times the judge's probability."""
    return call(
        "additive", ("reward",), {"reward": reward, "judge": judge}, judge_weight=judge_weight
    )


@jointly
def gated(reward: Array, genuine: Array) -> Result:
    """The verifier's reward, times the probability that it was earned honestly."""
    return call("gated", ("reward",), {"reward": reward, "genuine": genuine})


@jointly
def rubric(
    reward: Array,
    scores: Array,
    *,
    weights: Sequence[float],
    genuine: Array,
    process: Array,
    score_confidences: Array = None,
    verifier_weight: float = 1.0,
    base: float = 0.2,
    scale: float = 0.5,
    floor: float = 0.05,
) -> Result:
    """A weighted sum of the reward and `scores`, [rollouts, criteria], under the judge's gate."""
    columns = {
        "reward": reward,
        "scores": scores,
        "genuine": genuine,
        "process": process,
        "score_confidences": score_confidences,
    }
    return call(
        "rubric",
        ("reward",),
        columns,
        fitted=list(map(float, weights)),
        verifier_weight=verifier_weight,
        base=base,
        scale=scale,
        floor=floor,
    )


@jointly
def scorer(state: Array, model: LinearModel) -> Result:
    """A fitted model's value of each row of `state`, computed on its device."""
    return call(
        "scorer", ("reward",), {"state": state}, fitted=native_of("model", model, LinearModel)
    )


@jointly
def window_progress(
    progress: Array,
    healthy: Array,
    mask: Array = None,
    *,
    turn_begin: Array,
    turn_end: Array,
    offsets: Array = None,
    turn_mask: Array = None,
    turn_offsets: Array = None,
) -> Result:
    """Gives each step its window's progress times P(healthy). See `judge.cut_windows`."""
    columns = {
        "progress": progress,
        "healthy": healthy,
        "turn_begin": turn_begin,
        "turn_end": turn_end,
    }
    layout = {
        "mask": mask,
        "offsets": offsets,
        "turn_mask": turn_mask,
        "turn_offsets": turn_offsets,
    }
    return call(
        "window_progress", ("token_rewards",), columns | layout, shaped=token_shape(mask, offsets)
    )


__getattr__ = publish(globals())
