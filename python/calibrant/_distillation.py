"""A divergence from a teacher, weighed by how far that teacher is trusted."""

from dataclasses import replace

from . import calibrate
from . import reward as sources
from ._engine.arrays import Array, Groups, place_of, where
from ._engine.deferred import waiting
from ._engine.errors import DataError
from ._engine.loss import Aggregation, Loss
from ._engine.pipeline import Pipeline
from ._engine.ranks import jointly
from ._engine.result import Result
from ._engine.run import is_missing
from .objective import Reinforce


def _verified(reward: Array) -> Result:
    return Result(kept=~is_missing(reward))


@jointly
def calibrated_distillation(
    divergence: Array,
    reward: Array,
    groups: Groups,
    *,
    logprobs: Array,
    teacher_logprobs: Array,
    teacher_entropy: Array,
    teacher_pass_rate: Array,
    mask: Array = None,
    offsets: Array = None,
    clip: float = sources.TeacherLogprob.clip,
    aggregate: Aggregation = "token_mean",
    divisor: float | None = None,
) -> Loss:
    """Each token's `divergence` times TRAC's trust in the teacher there. The method is ours.

    The other columns are those of `trac`, and get no gradient. A token with no teacher's log-prob
    has no trust, and nor has a rollout with no reward.
    """
    product = calibrate.ReliabilityProduct(
        calibrate.Expertise(), calibrate.Discrimination(), calibrate.Confidence()
    )
    trusted = Pipeline(_verified, sources.TeacherLogprob(clip=clip), product.trust())(
        reward=reward,
        groups=groups,
        logprobs=logprobs,
        teacher_logprobs=teacher_logprobs,
        teacher_entropy=teacher_entropy,
        teacher_pass_rate=teacher_pass_rate,
        mask=mask,
        offsets=offsets,
    )
    trust = where(~is_missing(trusted.token_rewards), trusted.token_rewards, 0.0)
    shape = place_of([trust, divergence]).convert("divergence", divergence, "float32").shape
    if shape != trust.shape:
        raise ValueError(
            f"divergence has shape {list(shape)}; expected {list(trust.shape)}, like logprobs"
        )
    with waiting():  # so that the loss's errors are renamed, and no others
        try:  # -A * logprob is the weighted sum that is wanted
            total = Reinforce(aggregate=aggregate, divisor=divisor, continuous_actions=True)(
                divergence, advantages=-trust, mask=mask, offsets=offsets
            )
        except DataError as fault:
            raise fault._of_column("divergence") if fault.column == "logprobs" else fault from None
    return replace(
        total,
        diagnostics=trusted.diagnostics | total.diagnostics,
        counts=trusted.counts | total.counts,
    )
