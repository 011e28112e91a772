"""What surrounds a judge: which rollouts to label, compare or cut into windows, and schedules."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from . import _native
from ._engine.arrays import Array, Groups, choice, in_numpy, numbered
from ._engine.call import run
from ._engine.columns import Columns
from ._engine.ranks import jointly
from ._engine.settings import with_settings
from ._mix import Budget as Budget


class Windows(NamedTuple):
    """The columns `turn_offsets`, `turn_begin` and `turn_end`, for `reward.window_progress`."""

    turn_offsets: Array
    turn_begin: Array
    turn_end: Array


class Pairs(NamedTuple):
    """Comparisons, as NumPy arrays of rows."""

    #: The rollout that each shows first.
    first: Array
    #: The rollout that each shows second.
    second: Array


@jointly
def pick_labels(groups: Groups, *, seed: int, per_group: int = 2, episodes: Array = None) -> Array:
    """A mask of `per_group` rollouts of each group, drawn uniformly. Change the seed at each step.

    `groups` must be one id for each rollout.
    """
    if not hasattr(groups, "__len__"):
        raise TypeError("groups must be one id for each rollout")
    batch = Columns({"groups": groups} | ({} if episodes is None else {"episodes": episodes}))
    picked = batch.place.empty((len(groups),), "float64")
    settings = {"per_group": per_group, "seed": seed}
    run(batch.place, "pick_labels", batch.columns, {"": picked}, settings)
    return picked != 0


@with_settings
def pick_pairs(groups: Array, *, seed: int = 0) -> Pairs:
    """G comparisons for a group of G, in a ring that shows each rollout once in each place.

    `groups` must be one id for each rollout. `fit.bradley_terry` takes the verdicts.
    """
    return Pairs(*_native.pick_pairs(in_numpy("groups", numbered(groups), "int64"), seed))


@with_settings
def cut_windows(done: Array, length: int = 32, *, time_major: bool = False) -> Windows:
    """Cuts rows into windows of at most `length` steps, which end where `done` is 1.

    `done` is [rows, steps] or, with `time_major`, [steps, environments].
    """
    return Windows(*_native.cut_windows(in_numpy("done", done, "float64"), length, time_major))


class Curriculum:
    """Any weight as a function of training progress, through knots of (progress, value)."""

    def __init__(
        self, knots: Sequence[tuple[float, float]], easing: Literal["linear", "cosine"] = "linear"
    ) -> None:
        self._knots = [(float(progress), float(value)) for progress, value in knots]
        self._easing = choice("easing", easing, ("linear", "cosine"))
        self(0)  # checks the knots

    @with_settings
    def __call__(self, progress: float) -> float:
        """Level before the first knot and after the last."""
        return _native.curriculum(self._knots, self._easing, progress)
