"""Filters.

A class such as `Spread` is a stage for `pipeline`. The function `spread` runs it alone, and returns
a Result with `kept`, and with `reward` missing in the rejected groups.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _native
from ._engine.publish import publish
from ._engine.result import Result
from ._engine.settings import with_settings
from ._engine.stages import NativeStage
from ._engine.state import Stateful

if TYPE_CHECKING:
    from ._signatures.filter import *  # noqa: F403


class RewardsDiffer(NativeStage):
    """Keeps a group if two of its rewards differ, as DAPO does."""


@dataclass(frozen=True, kw_only=True)
class Spread(NativeStage):
    """Keeps a group if the std of its rewards reaches the `threshold`."""

    threshold: float


class SpreadSchedule(Stateful):
    """RLPR's threshold over a run. `record` each batch of a step, and then `finish_step`."""

    _kind = _native.SpreadState

    @with_settings
    def __init__(
        self,
        *,
        ignored_steps: int = 5,
        starting_steps: int = 5,
        decay: float = 0.99,
        factor: float = 0.5,
    ) -> None:
        self._settings = (ignored_steps, starting_steps, decay, factor)
        self._native = self._kind()
        _ = self.threshold  # checks the settings

    @property
    def threshold(self) -> float:
        """The threshold for every batch of the open step."""
        return _native.SpreadSchedule(*self._settings).threshold(self._native)

    @property
    def finished_steps(self) -> int:
        """How often `finish_step` has been called."""
        return self._native.finished_steps

    def record(self, result: Result) -> None:
        """Takes the result of `spread` or `recipes.rlpr`."""
        self._record(result)

    def finish_step(self) -> None:
        """Moves the threshold on."""
        self._native = _native.SpreadSchedule(*self._settings).finished(self._native)


publish(globals())
