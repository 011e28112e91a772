"""A divergence from a teacher, weighed by how far that teacher is trusted."""

from dataclasses import replace

import numpy as np

from . import reward as sources
from ._engine.alone import call
from ._engine.arrays import Array, Groups
from ._engine.deferred import waiting
from ._engine.errors import DataError
from ._engine.loss import Aggregation, Loss
from ._engine.ranks import jointly
from .objective import Reinforce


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
    arguments = locals().copy()
    for name in ("divergence", "aggregate", "divisor"):
        del arguments[name]
    trusted = call("calibrated_distillation", arguments)
    if (shape := np.shape(divergence)) != (wanted := trusted.advantages.shape):
        raise ValueError(
            f"divergence has shape {list(shape)}; expected {list(wanted)}, like logprobs"
        )
    with waiting():  # so that the loss's errors are renamed, and no others
        try:  # A is minus the trust, so -A * logprob is the weighted sum that is wanted
            total = Reinforce(aggregate=aggregate, divisor=divisor, continuous_actions=True)(
                divergence, advantages=trusted.advantages, mask=mask, offsets=offsets
            )
        except DataError as fault:
            raise fault._of_column("divergence") if fault.column == "logprobs" else fault from None
    return replace(
        total,
        diagnostics=trusted.diagnostics | total.diagnostics,
        counts=trusted.counts | total.counts,
    )
