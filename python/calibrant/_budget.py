"""Active labels: a budget that is spent where the judge is in doubt."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._audit import flat
from ._engine.arrays import Array, like, place_of
from ._engine.ranks import gathered, joined_ranks, jointly, own_rank
from ._engine.result import Result
from ._engine.state import Configured


def _of_all_ranks(values: Any) -> tuple[Any, slice]:
    """And where this rank's part lies."""
    parts = gathered(values)
    first = sum(map(len, parts[: own_rank()]))
    return np.concatenate(parts), slice(first, first + len(values))


class Budget(Configured):
    """At each step `pick`, label the rollouts that it asks for, and `correct`.

    The scores are any source's, on any scale. In a pipeline, the budget itself is the stage that
    corrects the reward so far by the column `label`.
    """

    _kind = _native.Budget
    #: As a stage, what it does to the rewards.
    _effects = frozenset({"right_on_average", "nonlinear"})

    def __init__(self, *, share: float = 0.25, seed: int = 0, fade: float = 0.95) -> None:
        if not 0 <= operator.index(seed) < 2**64:
            raise ValueError(f"seed is {seed}; expected a whole number from 0 to 2**64 - 1")
        self._native = self._kind.start(share, operator.index(seed), fade)
        #: Each rollout's chance at the last `pick`. An audit of these labels needs it.
        self.chance: Array = None

    @jointly
    def pick(self, judge: Array) -> Array:
        """A boolean a rollout. One with no score is never asked for. A second call draws anew."""
        scores, own = _of_all_ranks(flat("judge", judge))
        if len(set(gathered(self._native.save()) if joined_ranks.get() else ())) > 1:
            raise ValueError(
                "the ranks' budgets differ; give all the same settings, seed and state"
            )
        self._native = self._native.picked(scores)
        asked, chance = self._native.last_pick()
        place = place_of([judge])
        self.chance = place.convert("chance", chance[own], "float64")
        return place.convert("asked", asked[own], "bool")

    @jointly
    def correct(self, judge: Array, label: Array) -> Result:
        """A `reward` whose mean over the draw is the label, whatever the judge does.

        Labels are NaN where they were not asked for. It learns from them afterwards. If clearly
        over one in twenty of those asked for are NaN, it raises ValueError and learns nothing.
        """
        own_scores, own_labels = flat("judge", judge), flat("label", label)
        if len(own_labels) != len(own_scores):
            raise ValueError(
                f"label has {len(own_labels)} rollouts, but judge has {len(own_scores)}"
            )
        (scores, own), (given, _) = _of_all_ranks(own_scores), _of_all_ranks(own_labels)
        asked = self._native.last_pick()[0] != 0
        learned, rewards = self._native.corrected(scores, given)
        shares = {
            "labelled_rollouts": ~np.isnan(given),
            "unanswered_labels": np.isnan(given[asked]),
            "missing_rewards": np.isnan(scores),
        }
        self._native = learned
        return Result(
            {name: float(flags.mean()) if len(flags) else np.nan for name, flags in shares.items()},
            {name: float(len(flags)) for name, flags in shares.items()},
            reward=like(judge, rewards[own]),
        )

    def __call__(self, reward: Array, label: Array) -> Result:
        """`correct`, as the stage of a pipeline."""
        return self.correct(reward, label)

    def load_state_dict(self, state: Mapping[str, bytes]) -> None:
        """The state brings its own seed, share and fade.

        If it was saved between `pick` and `correct`, `chance` is that pick's, for all ranks.
        """
        super().load_state_dict(state)
        chance = self._native.last_pick()[1]
        self.chance = chance if len(chance) else None
