"""The columns of a scan along rows."""

import numpy as np

from .arrays import Array, is_tensor


def zeros_like(array: Array) -> Array:
    """Takes no memory."""
    if is_tensor(array):
        return array.new_zeros(()).expand(array.shape)
    return np.broadcast_to(np.zeros((), getattr(array, "dtype", bool)), np.shape(array))


def rewards_of(token_rewards: Array, reward: Array) -> dict[str, Array]:
    if (token_rewards is None) == (reward is None):
        raise TypeError("give either token_rewards or reward")
    return {"reward": reward} if token_rewards is None else {"token_rewards": token_rewards}


def ends_of(token_rewards: Array, **ends: Array) -> dict[str, Array]:
    """The extension takes all of the columns for episodes within rows, or none."""
    if all(column is None for column in ends.values()):
        return {}
    if token_rewards is None:
        raise TypeError("rows with several episodes need token_rewards, not one reward a rollout")
    return {
        name: zeros_like(token_rewards) if given is None else given for name, given in ends.items()
    }
