"""Advantage estimators. Each returns a Result with `advantages`.

Where a function takes `episodes`, rows of a group with the same episode id count once.
"""

import math
from collections.abc import Sequence
from typing import Any

from ._engine.arrays import Array, Groups
from ._engine.call import call, token_shape
from ._engine.combinators import Reshaped as Reshaped
from ._engine.episodes import ends_of, rewards_of
from ._engine.publish import publish
from ._engine.ranks import jointly
from ._engine.result import Result

_OUT = ("advantages",)
_WITH_BOUNDS = ("advantages", "lower", "upper")


@jointly
def grpo(
    reward: Array,
    groups: Groups,
    *,
    episodes: Array = None,
    epsilon: float = 1e-6,
    keep_lone_reward: bool = False,
) -> Result:
    """GRPO: each reward minus its group's mean, over its std. Equal rewards get exactly 0."""
    columns = {"reward": reward, "groups": groups, "episodes": episodes}
    return call("grpo", _OUT, columns, epsilon=epsilon, keep_lone_reward=keep_lone_reward)


@jointly
def dr_grpo(reward: Array, groups: Groups, *, episodes: Array = None) -> Result:
    """Dr. GRPO: each reward minus its group's mean."""
    return call("dr_grpo", _OUT, {"reward": reward, "groups": groups, "episodes": episodes})


@jointly
def rloo(reward: Array, groups: Groups, *, episodes: Array = None) -> Result:
    """RLOO: each reward minus the mean of the others in its group."""
    return call("rloo", _OUT, {"reward": reward, "groups": groups, "episodes": episodes})


@jointly
def batch_scaled(
    reward: Array, groups: Groups, *, episodes: Array = None, epsilon: float = 1e-4
) -> Result:
    """Each reward minus its group's mean, over the std of those differences across the batch."""
    columns = {"reward": reward, "groups": groups, "episodes": episodes}
    return call("batch_scaled", _OUT, columns, epsilon=epsilon)


@jointly
def opo(reward: Array, groups: Groups, *, length: Array, episodes: Array = None) -> Result:
    """OPO: each reward minus its group's mean, in which long rollouts count for more."""
    return call(
        "opo", _OUT, {"reward": reward, "groups": groups, "length": length, "episodes": episodes}
    )


@jointly
def pass_at_k(
    reward: Array,
    groups: Groups,
    *,
    episodes: Array = None,
    epsilon: float = 1e-6,
    divide_by_std: bool = True,
) -> Result:
    """The best rollout's lead over the second best, and 0 for all others."""
    columns = {"reward": reward, "groups": groups, "episodes": episodes}
    return call("pass_at_k", _OUT, columns, epsilon=epsilon, divide_by_std=divide_by_std)


@jointly
def decoupled(
    reward_parts: Array,
    groups: Groups,
    *,
    weights: Sequence[float],
    episodes: Array = None,
    epsilon: float = 1e-6,
) -> Result:
    """The weighted sum of GRPO on each column of `reward_parts`, [rollouts, parts]."""
    columns = {"reward_parts": reward_parts, "groups": groups, "episodes": episodes}
    return call("decoupled", _OUT, columns, fitted=list(map(float, weights)), epsilon=epsilon)


@jointly
def label_budget(judge: Array, groups: Groups, *, label: Array, episodes: Array = None) -> Result:
    """A judge's advantages, with its bias cancelled by two or more random labels a group. Ours."""
    return call(
        "judged_budget",
        _OUT,
        {"judge": judge, "groups": groups, "label": label, "episodes": episodes},
    )


@jointly
def pairwise(
    lower: Array,
    upper: Array,
    groups: Groups,
    *,
    label: Array = None,
    episodes: Array = None,
    reference_width: float = 0.2,
    squared: bool = False,
    lowest: float = 0.0,
    highest: float = 1.0,
) -> Result:
    """Compares intervals in pairs, where wide pairs count less. A label replaces its interval."""
    columns = {
        "lower": lower,
        "upper": upper,
        "groups": groups,
        "label": label,
        "episodes": episodes,
    }
    return call(
        "pairwise",
        _WITH_BOUNDS,
        columns,
        reference_width=reference_width,
        squared=squared,
        lowest=lowest,
        highest=highest,
    )


@jointly
def uarm(
    lower: Array,
    upper: Array,
    groups: Groups,
    *,
    label: Array = None,
    episodes: Array = None,
    alpha: float = 0.1,
    zeta: float = 1e-6,
    lowest: float = 0.0,
    highest: float = 1.0,
) -> Result:
    """GRPO on midpoints, shrunk by the share of their variance that the widths explain."""
    columns = {
        "lower": lower,
        "upper": upper,
        "groups": groups,
        "label": label,
        "episodes": episodes,
    }
    return call(
        "uarm", _WITH_BOUNDS, columns, alpha=alpha, zeta=zeta, lowest=lowest, highest=highest
    )


@jointly
def turns(
    reward: Array,
    groups: Groups,
    *,
    progress: Array,
    safe: Array,
    turn_mask: Array = None,
    turn_offsets: Array = None,
    episodes: Array = None,
    gate_losses: bool = False,
) -> Result:
    """One advantage a turn, from judged progress under a cumulative safety gate."""
    columns = {
        "reward": reward,
        "groups": groups,
        "episodes": episodes,
        "progress": progress,
        "safe": safe,
    }
    layout = {"turn_mask": turn_mask, "turn_offsets": turn_offsets}
    return call("turns", _OUT, columns | layout, shaped="progress", gate_losses=gate_losses)


@jointly
def siblings(
    reward: Array,
    groups: Groups,
    *,
    parent: Array,
    value: Array,
    own_share: float = 0.25,
    use_mean: bool = False,
    ancestor_weight: float = 0.2,
    epsilon: float = 1e-6,
    lowest: float = 0.0,
    highest: float = 1.0,
) -> Result:
    """GRPO among the siblings of a tree. Each row is a node, and `parent` a row's number or -1."""
    columns = {"reward": reward, "groups": groups, "parent": parent, "value": value}
    return call(
        "siblings",
        _OUT,
        columns,
        own_share=own_share,
        use_mean=use_mean,
        ancestor_weight=ancestor_weight,
        epsilon=epsilon,
        lowest=lowest,
        highest=highest,
    )


@jointly
def gae(
    token_rewards: Array = None,
    values: Array = None,
    *,
    reward: Array = None,
    mask: Array = None,
    offsets: Array = None,
    gamma: float = 1.0,
    lam: float | Array = 1.0,
    returns_lam: float | None = None,
    bootstrap_value: Array = None,
    terminated: Array = None,
    truncated: Array = None,
    next_values: Array = None,
    time_major: bool = False,
) -> Result:
    """GAE, from a critic's `values`. It also gives the critic's targets as `returns`.

    In place of token rewards, `reward` is paid at a row's last token. `lam` is one number, or one
    for each row. `returns_lam` replaces it for the returns alone. With `time_major`, token arrays
    and results are [steps, environments].
    """
    if truncated is not None and next_values is None:
        raise TypeError("GAE needs next_values beside truncated")
    columns = {
        "values": values,
        "mask": mask,
        "offsets": offsets,
        "bootstrap_value": bootstrap_value,
    }
    columns |= rewards_of(token_rewards, reward)
    columns |= ends_of(
        token_rewards, terminated=terminated, truncated=truncated, next_values=next_values
    )
    settings: dict[str, Any] = {"gamma": gamma}
    settings["returns_lam"] = math.nan if returns_lam is None else returns_lam
    by_row = isinstance(lam, Sequence) or getattr(lam, "ndim", 0) > 0
    (columns if by_row else settings)["row_lambda" if by_row else "lam"] = lam
    method = "gae_by_row" if by_row else "gae"
    outputs = ("advantages", "returns")
    return call(method, outputs, columns, shaped="values", time_major=time_major, **settings)


@jointly
def discounted_return(
    token_rewards: Array = None,
    *,
    reward: Array = None,
    mask: Array = None,
    offsets: Array = None,
    gamma: float = 1.0,
    bootstrap_value: Array = None,
    terminated: Array = None,
    truncated: Array = None,
    next_values: Array = None,
    time_major: bool = False,
) -> Result:
    """Each token's discounted return. A masked token uses up no discount step.

    With `time_major`, token arrays and the result are [steps, environments].
    """
    columns = rewards_of(token_rewards, reward)
    columns |= {"mask": mask, "offsets": offsets, "bootstrap_value": bootstrap_value}
    columns |= ends_of(
        token_rewards, terminated=terminated, truncated=truncated, next_values=next_values
    )
    shaped = "token_rewards" if reward is None else token_shape(mask, offsets)
    return call(
        "discounted_return", _OUT, columns, shaped=shaped, time_major=time_major, gamma=gamma
    )


@jointly
def remax(
    token_rewards: Array = None,
    *,
    greedy_reward: Array,
    reward: Array = None,
    mask: Array = None,
    offsets: Array = None,
) -> Result:
    """ReMax: the sum of the rewards from each token on, minus the reward of a greedy rollout."""
    columns = rewards_of(token_rewards, reward)
    columns |= {"greedy_reward": greedy_reward, "mask": mask, "offsets": offsets}
    shaped = "token_rewards" if reward is None else token_shape(mask, offsets)
    return call("remax", _OUT, columns, shaped=shaped)


@jointly
def reshaped(
    advantages: Array,
    token_rewards: Array,
    *,
    mask: Array = None,
    offsets: Array = None,
    beta: float = 0.1,
) -> Result:
    """Each rollout's advantage, plus beta times each token's reward."""
    columns = {
        "token_rewards": token_rewards,
        "reward": advantages,
        "mask": mask,
        "offsets": offsets,
    }
    return call("reshaped", _OUT, columns, shaped="token_rewards", beta=beta)


@jointly
def broadcast(advantages: Array, mask: Array = None, *, offsets: Array = None) -> Result:
    """Gives each unmasked token its rollout's advantage."""
    columns = {"reward": advantages, "mask": mask, "offsets": offsets}
    return Result(
        advantages=call("broadcast", _OUT, columns, shaped=token_shape(mask, offsets)).advantages
    )


@jointly
def onto_tokens(
    advantages: Array,
    mask: Array = None,
    *,
    turn_begin: Array,
    turn_end: Array,
    offsets: Array = None,
    turn_mask: Array = None,
    turn_offsets: Array = None,
) -> Result:
    """Gives each turn's advantage to its unmasked tokens, and 0 to those between turns."""
    columns = {"turn_rewards": advantages, "turn_begin": turn_begin, "turn_end": turn_end}
    layout = {
        "mask": mask,
        "offsets": offsets,
        "turn_mask": turn_mask,
        "turn_offsets": turn_offsets,
    }
    return call("onto_tokens", _OUT, columns | layout, shaped=token_shape(mask, offsets))


@jointly
def whiten(
    advantages: Array, mask: Array = None, *, offsets: Array = None, epsilon: float = 1e-8
) -> Result:
    """Gives the batch's unmasked tokens a mean of 0 and a variance of 1."""
    columns = {"token_rewards": advantages, "mask": mask, "offsets": offsets}
    return call("whiten", _OUT, columns, shaped="token_rewards", epsilon=epsilon)


__getattr__ = publish(globals())
