"""Whole methods, from their columns to a Result with `advantages`.

Their columns and settings are those of the stages that they are made of.
"""

from collections.abc import Sequence

from . import advantage
from . import reward as sources
from ._distillation import calibrated_distillation
from ._engine.alone import call
from ._engine.arrays import Array, Groups, place_of, zeros_like
from ._engine.combinators import BETA
from ._engine.ranks import jointly
from ._engine.result import Result, chained
from ._engine.settings import switch
from .advantage import Grpo, Pairwise, Reweighted
from .calibrate import Conformal, VerifierVeto
from .fit import CalibrationSet
from .reward import ReferenceProbability, TeacherLogprob

__all__ = [
    "additive_judge",
    "calibrated_distillation",
    "gated_judge",
    "gdpo",
    "range_grpo",
    "reinforce_plus_plus",
    "reinforce_plus_plus_baseline",
    "rlpr",
    "rlsd",
    "trac",
    "veto",
]


@jointly
def trac(
    reward: Array,
    groups: Groups,
    *,
    logprobs: Array,
    teacher_logprobs: Array,
    teacher_entropy: Array = None,
    teacher_pass_rate: Array,
    mask: Array = None,
    offsets: Array = None,
    episodes: Array = None,
    base_advantages: Array = None,
    beta: float = BETA,
    confidence: bool = True,
    divide_by_std: bool = True,
    epsilon: float = Grpo.epsilon,
    clip: float = TeacherLogprob.clip,
    student_temperature: float = TeacherLogprob.student_temperature,
    teacher_temperature: float = TeacherLogprob.teacher_temperature,
    allow_different_temperatures: bool = TeacherLogprob.allow_different_temperatures,
) -> Result:
    """GRPO plus `beta` times `reward.teacher_logprob`, as far as the teacher is trusted.

    The trust is the product of `calibrate.Expertise`, `Discrimination` and `Confidence`, whose
    formulas are ours. With `confidence=False` the last is left out, and so is `teacher_entropy`.
    With `divide_by_std=False` the base is Dr. GRPO. Any `base_advantages`, one a rollout, replace
    the base's.
    """
    arguments = locals().copy()
    if switch("confidence", confidence) == (teacher_entropy is None):
        raise TypeError("give either teacher_entropy or confidence=False")
    if not confidence:  # an entropy of 0 is full confidence
        arguments["teacher_entropy"] = zeros_like(logprobs)
    return call("trac", arguments)


@jointly
def veto(
    reward: Array,
    groups: Groups,
    *,
    logprobs: Array,
    teacher_logprobs: Array,
    mask: Array = None,
    offsets: Array = None,
    episodes: Array = None,
    beta: float = 1 / 3,
    passing_reward: float | None = VerifierVeto.passing_reward,
    divide_by_std: bool = True,
    epsilon: float = Grpo.epsilon,
    clip: float = TeacherLogprob.clip,
) -> Result:
    """GRPO plus `beta` times `reward.teacher_logprob`, which may not blame a rollout that passed.

    That rule is `calibrate.VerifierVeto`, and the recipe is ours. With `divide_by_std=False` the
    base is Dr. GRPO.
    """
    return call("veto", VerifierVeto._converted(locals().copy()))


@jointly
def rlsd(
    reward: Array,
    groups: Groups,
    *,
    logprobs: Array,
    teacher_logprobs: Array,
    mask: Array = None,
    offsets: Array = None,
    episodes: Array = None,
    lam: float = Reweighted.lam,
    clip: float = Reweighted.clip,
    divide_by_std: bool = True,
    epsilon: float = Grpo.epsilon,
) -> Result:
    """GRPO, or without `divide_by_std` Dr. GRPO, and then `advantage.reweighted`."""
    return call("rlsd", locals().copy())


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
    pooling: sources.Pooling = ReferenceProbability.pooling,
    subtract_baseline: bool = ReferenceProbability.subtract_baseline,
    format_weight: float = ReferenceProbability.format_weight,
    epsilon: float = Grpo.epsilon,
) -> Result:
    """`reward.reference_probability`, `filter.spread` and GRPO. Also gives `reward` and `kept`.

    Take `threshold` from a `filter.SpreadSchedule`.
    """
    return call("rlpr", ReferenceProbability._converted(locals().copy()), ("reward",))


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
    alpha: float = Conformal.alpha,
    cap_quantile: float = Conformal.cap_quantile,
    reference_width: float = Pairwise.reference_width,
) -> Result:
    """`calibrate.conformal`, and then `advantage.pairwise`. Also gives `lower` and `upper`.

    A `fit.RangeJudge` makes the predictions, the weights and the calibration set. The paper has a
    `cap_quantile` of 0.95, which narrows the intervals and voids their coverage.
    """
    return call("range_grpo", Conformal._converted(locals().copy()), ("lower", "upper"))


@jointly
def additive_judge(
    reward: Array,
    groups: Groups,
    *,
    judge: Array,
    episodes: Array = None,
    judge_weight: float = sources.Additive.judge_weight,
) -> Result:
    """`reward.additive`, and then `advantage.batch_scaled`."""
    return call("additive_judge", locals().copy())


@jointly
def gated_judge(reward: Array, groups: Groups, *, genuine: Array, episodes: Array = None) -> Result:
    """`reward.gated`, and then `advantage.batch_scaled`."""
    return call("gated_judge", locals().copy())


@jointly
def reinforce_plus_plus(
    token_rewards: Array,
    *,
    mask: Array = None,
    offsets: Array = None,
    gamma: float = advantage.DiscountedReturn.gamma,
    masked_is_padding: bool = False,
) -> Result:
    """Whitened discounted returns. Also gives the `returns` themselves."""
    returns = advantage.discounted_return(
        token_rewards, mask=mask, offsets=offsets, gamma=gamma, masked_is_padding=masked_is_padding
    )
    result = _whitened(returns, mask, offsets, returns.advantages)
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


def _whitened(estimated: Result, mask: Array, offsets: Array, by_token: Array = None) -> Result:
    """Missing rollouts are masked, so that they stay out of the statistics and get 0."""
    missing = estimated.missing
    if by_token is None:
        by_token = advantage.broadcast(estimated.advantages, mask, offsets=offsets).advantages
    # On a GPU, looking would wait for the device.
    if place_of([missing]).device >= 0 or missing.any():
        unmasked = zeros_like(by_token) == 0 if mask is None else mask
        mask = advantage.broadcast(~missing, unmasked, offsets=offsets).advantages != 0
    result = chained(estimated, advantage.whiten(by_token, mask, offsets=offsets))
    result.missing = missing
    return result
