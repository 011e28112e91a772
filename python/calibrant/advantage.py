"""Advantage estimators, and the stages that may follow one.

A class such as `Grpo` is a stage for `pipeline`. The function `grpo` runs it alone, and returns a
Result with `advantages`.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._engine.alone import call
from ._engine.arrays import Array, in_numpy
from ._engine.combinators import BETA
from ._engine.combinators import Reshaped as Reshaped
from ._engine.publish import publish
from ._engine.ranks import jointly
from ._engine.result import Result
from ._engine.stages import NativeStage

if TYPE_CHECKING:
    from ._signatures.advantage import *  # noqa: F403


@dataclass(frozen=True, kw_only=True)
class Grpo(NativeStage):
    """GRPO: each reward minus its group's mean, over its std plus `epsilon`.

    Equal rewards get exactly 0. With `keep_lone_reward`, a group of one keeps its reward instead.
    """

    epsilon: float = 1e-6
    keep_lone_reward: bool = False


class DrGrpo(NativeStage):
    """Dr. GRPO: each reward minus its group's mean."""


class Rloo(NativeStage):
    """RLOO: each reward minus the mean of the others in its group."""


@dataclass(frozen=True, kw_only=True)
class BatchScaled(NativeStage):
    """Each reward minus its group's mean, over the batch's std of those plus `epsilon`."""

    epsilon: float = 1e-4


@dataclass(frozen=True, kw_only=True)
class MaxRl(NativeStage):
    """MaxRL: (reward - mean) / (mean + `epsilon`) in each group, for rewards of 0 or 1."""

    epsilon: float = 1e-6


class Opo(NativeStage):
    """OPO: each reward minus its group's mean, in which each rollout weighs as its `length`."""


@dataclass(frozen=True, kw_only=True)
class PassAtK(NativeStage):
    """The best rollout's lead over the second best, and 0 for all others.

    With `divide_by_std`, the lead is over the group's std plus `epsilon`.
    """

    epsilon: float = 1e-6
    divide_by_std: bool = True


@dataclass(frozen=True)
class Decoupled(NativeStage):
    """GRPO with `epsilon` on each column of `reward_parts`, summed with these `weights`."""

    weights: Sequence[float]
    _: KW_ONLY
    epsilon: float = Grpo.epsilon
    _leading = ("reward_parts", "groups")


@dataclass(frozen=True, kw_only=True)
class Pairwise(NativeStage):
    """Compares intervals in pairs, where wide pairs count less. A label replaces its interval.

    A pair counts half if its widths add up to `reference_width`. With `squared`, their squares do.
    """

    reference_width: float = 0.2
    squared: bool = False


@dataclass(frozen=True, kw_only=True)
class Uarm(NativeStage):
    """GRPO on midpoints, shrunk by the share of their variance that the widths explain.

    `alpha` is the intervals' miscoverage, and `zeta` keeps the variance above 0.
    """

    alpha: float = 0.1
    zeta: float = 1e-6


@dataclass(frozen=True, kw_only=True)
class TurnReturns(NativeStage):
    """One advantage a turn: the sum of the rewards from it on, less its group's mean at that turn.

    Any `reward` of the episode adds its own lead over the group. With `safe`, the product of those
    so far scales each gain, and with `gate_losses` each loss too.
    """

    gate_losses: bool = False


@dataclass(frozen=True, kw_only=True)
class Turns(NativeStage):
    """`TurnReturns` of the changes in judged `progress`, with its `safe` and `gate_losses`."""

    gate_losses: bool = TurnReturns.gate_losses
    _leading = ("reward", "groups", "progress", "safe")


@dataclass(frozen=True, kw_only=True)
class Siblings(NativeStage):
    """GRPO with `epsilon` among the siblings of a tree, whose nodes are the rows.

    `parent` is a row's number or -1, and the judged `value` lies from `lowest` to `highest`. An
    inner node is worth `own_share` of its value, and for the rest its best child or, with
    `use_mean`, their mean. Each node adds `ancestor_weight` of its top ancestor's advantage.
    """

    own_share: float = 0.25
    use_mean: bool = False
    ancestor_weight: float = 0.2
    epsilon: float = Grpo.epsilon
    lowest: float = 0.0
    highest: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Gae(NativeStage):
    """GAE, with the discount `gamma`. A rollout's `reward` is paid at its row's last token.

    The function takes one `lam`, or one for each row. `returns_lam` replaces it for the returns.
    """

    gamma: float = 1.0
    lam: float | Array = 1.0
    returns_lam: float | None = None

    @classmethod
    def _alone(cls, arguments: dict[str, Any]) -> Result:
        lam = arguments["lam"]
        if isinstance(lam, (list, tuple)) or getattr(lam, "ndim", 0) > 0:
            arguments["row_lambda"] = arguments.pop("lam")
            return GaeByRow._alone(arguments)
        return super()._alone(arguments)


@dataclass(frozen=True, kw_only=True)
class GaeByRow(NativeStage):
    """GAE with each row's own lambda, `row_lambda`. `gamma` and `returns_lam` are as for `Gae`."""

    gamma: float = Gae.gamma
    returns_lam: float | None = None


@dataclass(frozen=True, kw_only=True)
class LengthAdaptiveGae(NativeStage):
    """VAPO's GAE, with the discount `gamma`, and lambda = max(1 - 1 / (`alpha` `length`), 0).

    The returns are at a lambda of 1.
    """

    gamma: float = Gae.gamma
    alpha: float = 0.05


@dataclass(frozen=True, kw_only=True)
class Vtrace(NativeStage):
    """V-trace, with the discount `gamma`. `old_logprobs` are of the policy that acted.

    The advantages hold the ratio of `logprobs` to those, up to `rho_cap`. `c_cap` caps the ratio
    that carries later errors back. A log-prob above 0 is an error, unless it is the density of
    `continuous_actions`.
    """

    gamma: float = Gae.gamma
    rho_cap: float = 1.0
    c_cap: float = 1.0
    continuous_actions: bool = False


@dataclass(frozen=True, kw_only=True)
class DiscountedReturn(NativeStage):
    """Each token's return, discounted by `gamma`. A masked token uses up no discount step.

    A rollout's `reward` is paid at its row's last token.
    """

    gamma: float = Gae.gamma


class Remax(NativeStage):
    """ReMax: the sum of the rewards from each token on, minus a greedy rollout's `greedy_reward`.

    It needs one episode a row, and so refuses `terminated` and `truncated`.
    """

    _leading = ("token_rewards",)


class Broadcast(NativeStage):
    """Gives each unmasked token its rollout's advantage."""

    _leading = ("advantages", "mask")


@dataclass(frozen=True, kw_only=True)
class Reweighted(NativeStage):
    """RLSD: shares out a rollout's advantage among its tokens, and never changes its sign.

    A token's weight is the ratio of `teacher_logprobs` to `logprobs`, or its inverse where the
    advantage is negative, within `clip` of 1. It acts on the share `lam` of the advantage.
    """

    lam: float = 0.5
    clip: float = 0.2


class OntoTokens(NativeStage):
    """Gives each turn's advantage to its unmasked tokens, and 0 to those between turns.

    In a pipeline, a turn's reward that a sum or a later stage adds up is paid once, at its last.
    """

    _leading = ("advantages", "mask")


@dataclass(frozen=True, kw_only=True)
class Whiten(NativeStage):
    """Gives the batch's unmasked tokens a mean of 0 and a variance of 1.

    `epsilon` is added to the variance that it divides by.
    """

    epsilon: float = 1e-8
    _leading = ("advantages", "mask")


@jointly
def reshaped(
    advantages: Array,
    token_rewards: Array,
    *,
    mask: Array = None,
    offsets: Array = None,
    beta: float = BETA,
    masked_is_padding: bool = False,
) -> Result:
    """Each rollout's `advantages`, plus `beta` times its `token_rewards`.

    Token arrays are [rollouts, tokens], or flat with `offsets`. A token counts unless its `mask`
    is 0. With `masked_is_padding`, a reward under the mask is no error.
    """
    columns = {
        "token_rewards": token_rewards,
        "reward": advantages,
        "mask": mask,
        "offsets": offsets,
    }
    return call("reshaped", columns | {"beta": beta, "masked_is_padding": masked_is_padding})


@jointly
def turn_bounds(mask: Array) -> dict[str, list[list[int]]]:
    """`turn_begin` and `turn_end` of each run of unmasked tokens, in a [rollouts, tokens] mask."""
    flags = in_numpy("mask", mask, "bool")
    if flags.ndim != 2:
        raise ValueError(f"mask has shape {list(flags.shape)}; expected [rollouts, tokens]")
    edges = [np.flatnonzero(row).tolist() for row in np.diff(flags, prepend=False, append=False)]
    return {"turn_begin": [row[::2] for row in edges], "turn_end": [row[1::2] for row in edges]}


publish(globals())
