# Written by test/python/signatures.py from the stages' classes. Do not edit it.
import collections.abc
import math
from typing import Any, Literal

import calibrant

def rewards_differ(reward: Any, groups: Any, *, episodes: Any = None) -> calibrant.Result:
    """Keeps a group if two of its rewards differ, as DAPO does. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""

def spread(reward: Any, groups: Any, *, episodes: Any = None, threshold: float) -> calibrant.Result:
    """Keeps a group if the std of its rewards reaches the `threshold`. `reward` has one reward a rollout, and NaN or None where it is missing. `groups` is one id a rollout, or the size of adjacent groups. Rows of a group with the same id in `episodes` count once."""
