"""Whole methods, from their columns to a Result with `advantages`."""

from collections.abc import Sequence

from . import advantage
from . import reward as sources
from ._distillation import calibrated_distillation
from ._engine.arrays import Array, Groups
from ._engine.call import call
from ._engine.ranks import jointly
from ._engine.result import Result, chained
from ._engine.state import native_of
from .advantage import label_budget
from .fit import CalibrationSet

__all__ = [
    "additive_judge",
    "calibrated_distillation",
    "gated_judge",
    "gdpo",
    "label_budget",
    "range_grpo",
    "reinforce_plus_plus",
    "reinforce_plus_plus_baseline",
    "rlpr",
    "trac",
]


@jointly
def trac(
    reward: Array,
    groups: Groups,
    *,
    logprobs: Array,
    teacher_logprobs: Array,
    teacher_entropy: Array,
    teacher_pass_rate: Array,
    mask: Array = None,
    offsets: Array = None,
    episodes: Array = None,
    beta: float = 0.1,
    clip: float = 5.0,
    epsilon: float = 1e-6,
    student_temperature: float = 0.0,
    teacher_temperature: float = 0.0,
    allow_different_temperatures: bool = False,
) -> Result:
    """GRPO plus a teacher's token reward, as far as it is trusted. The factors are ours."""
    columns = {
        "reward": reward,
        "groups": groups,
        "episodes": episodes,
        "logprobs": logprobs,
        "teacher_logprobs": teacher_logprobs,
        "teacher_entropy": teacher_entropy,
        "teacher_pass_rate": teacher_pass_rate,
        "mask": mask,
        "offsets": offsets,
    }
    return call(
        "trac",
        ("advantages",),
        columns,
        shaped="logprobs",
        beta=beta,
        clip=clip,
        epsilon=epsilon,
        student_temperature=student_temperature,
        teacher_temperature=teacher_temperature,
        allow_different_temperatures=allow_different_temperatures,
    )


@jointly
def rlpr(
    reference_logprobs: Array,
    baseline_logprobs: Array,
    groups: Groups,
    *,
    reference_mask: Array = None,
    reference_offsets: Array = None,
    format_ok: Array = None,
    episodes: Array = None,
    threshold: float = 0.0,
    pooling: sources.Pooling = "mean",
    subtract_baseline: bool = True,
    format_weight: float = 0.1,
    epsilon: float = 1e-6,
) -> Result:
    """GRPO on the reference answer's probability. Also gives `reward` and `kept`.

    Take `threshold` from a `filter.SpreadSchedule`.
    """
    columns = {
        "reference_logprobs": reference_logprobs,
        "baseline_logprobs": baseline_logprobs,
        "groups": groups,
        "episodes": episodes,
        "reference_mask": reference_mask,
        "reference_offsets": reference_offsets,
        "format_ok": format_ok,
    }
    return call(
        "rlpr",
        ("advantages", "reward", "kept"),
        columns,
        threshold=threshold,
        pooling=sources._pooling(pooling),
        subtract_baseline=subtract_baseline,
        format_weight=format_weight,
        epsilon=epsilon,
    )


@jointly
def range_grpo(
    prediction: Array,
    groups: Groups,
    *,
    calibration: CalibrationSet,
    weight: Array = None,
    label: Array = None,
    normalizer: Array = None,
    episodes: Array = None,
    alpha: float = 0.1,
    cap_quantile: float = 0.95,
    reference_width: float = 0.2,
) -> Result:
    """Conformal intervals, compared in pairs. Also gives `lower` and `upper`.

    A `fit.RangeJudge` makes the predictions, the weights and the calibration set.
    """
    columns = {
        "prediction": prediction,
        "groups": groups,
        "episodes": episodes,
        "weight": weight,
        "label": label,
        "normalizer": normalizer,
    }
    return call(
        "range_grpo",
        ("advantages", "lower", "upper"),
        columns,
        fitted=native_of("calibration", calibration, CalibrationSet),
        alpha=alpha,
        cap_quantile=cap_quantile,
        reference_width=reference_width,
    )


@jointly
def additive_judge(
    reward: Array,
    groups: Groups,
    *,
    judge: Array,
    episodes: Array = None,
    judge_weight: float = 0.2,
) -> Result:
    """`reward.additive`, and then `advantage.batch_scaled`."""
    joined = sources.additive(reward, judge, judge_weight=judge_weight)
    return chained(joined, advantage.batch_scaled(joined.reward, groups, episodes=episodes))


@jointly
def gated_judge(reward: Array, groups: Groups, *, genuine: Array, episodes: Array = None) -> Result:
    """`reward.gated`, and then `advantage.batch_scaled`."""
    gated = sources.gated(reward, genuine)
    return chained(gated, advantage.batch_scaled(gated.reward, groups, episodes=episodes))


@jointly
def reinforce_plus_plus(
    token_rewards: Array, *, mask: Array = None, offsets: Array = None, gamma: float = 1.0
) -> Result:
    """Whitened discounted returns. Also gives the `returns` themselves."""
    returns = advantage.discounted_return(token_rewards, mask=mask, offsets=offsets, gamma=gamma)
    result = chained(returns, advantage.whiten(returns.advantages, mask, offsets=offsets))
    result.returns = returns.advantages
    return result


@jointly
def reinforce_plus_plus_baseline(
    reward: Array,
    groups: Groups,
    *,
    mask: Array = None,
    offsets: Array = None,
    episodes: Array = None,
) -> Result:
    """Dr. GRPO, whitened over the batch's tokens."""
    return _whitened(advantage.dr_grpo(reward, groups, episodes=episodes), mask, offsets)


@jointly
def gdpo(
    reward_parts: Array,
    groups: Groups,
    *,
    weights: Sequence[float],
    mask: Array = None,
    offsets: Array = None,
    episodes: Array = None,
) -> Result:
    """`advantage.decoupled`, whitened over the batch's tokens."""
    return _whitened(
        advantage.decoupled(reward_parts, groups, weights=weights, episodes=episodes), mask, offsets
    )


def _whitened(by_rollout: Result, mask: Array, offsets: Array) -> Result:
    by_token = advantage.broadcast(by_rollout.advantages, mask, offsets=offsets).advantages
    return chained(by_rollout, advantage.whiten(by_token, mask, offsets=offsets))
