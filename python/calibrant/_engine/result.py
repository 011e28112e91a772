"""What a call returns. In a deferred block, its diagnostics arrive when they are first read."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .arrays import Array
from .deferred import deferred

Numbers = dict[str, float]
#: Changes a result's diagnostics and counts.
Change = Callable[[Numbers, Numbers], None]


class _Awaiting:
    """While it has changes to come, the slots `diagnostics` and `counts` are empty."""

    __slots__ = ("_changes",)
    _changes: list[Change]

    def _start_with(self, change: Change) -> None:
        self._changes = [change]

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __getattr__(self, name: str) -> Any:
            if name in ("diagnostics", "counts"):
                self._arrive()
            return object.__getattribute__(self, name)

    def _arrive(self) -> None:
        """Two threads may both do this."""
        arrived: dict[str, Numbers] = {"diagnostics": {}, "counts": {}}
        for change in getattr(self, "_changes", ()):
            change(*arrived.values())
        for name, numbers in arrived.items():
            try:
                object.__getattribute__(self, name)
            except AttributeError:
                setattr(self, name, numbers)
        with suppress(AttributeError):
            del self._changes


@dataclass(slots=True)
class Result(_Awaiting):
    """What a call computed. A field that the method does not write is None."""

    #: Each a mean or a share, and NaN if it is over nothing.
    diagnostics: dict[str, float] = field(default_factory=dict)
    #: How many items each diagnostic is over.
    counts: dict[str, float] = field(default_factory=dict)
    #: One a rollout, a token or a turn, as the estimator gives them.
    advantages: Array = None
    #: A critic's targets, by token.
    returns: Array = None
    #: Each rollout's reward, after the source and the calibrators.
    reward: Array = None
    #: The same, by token.
    token_rewards: Array = None
    #: Each rollout's lower bound, and NaN where it has no interval.
    lower: Array = None
    #: Each rollout's upper bound.
    upper: Array = None
    #: A judge's confidence in each reply.
    confidence: Array = None
    #: Whether each rollout passed the filter.
    kept: Array = None
    #: Each turn's reward.
    turn_rewards: Array = None
    #: Whether the estimator left each rollout out, since its reward is missing or was filtered.
    missing: Array = None
    #: For each diagnostic whose name came again and got a number, the stage that reported it.
    _repeated_by: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def __setstate__(self, state: Any) -> None:
        """A pickle of an earlier release may lack fields."""
        Result.__init__(self, **(state[1] if isinstance(state, tuple) else state))


class TokenStats(NamedTuple):
    """The sampled token's `logprob`, and the `entropy` of its row of logits.

    Both are float32, in the shape of the tokens, and 0 where the mask is.
    """

    logprob: Array
    entropy: Array


def _awaits(result: Result) -> bool:
    return hasattr(result, "_changes")


def _postpone(result: Result, change: Change) -> None:
    if not _awaits(result):
        known = Result(result.diagnostics, result.counts)
        del result.diagnostics, result.counts
        result._start_with(_copying(known))
    result._changes.append(change)


def _copying(source: Result) -> Change:
    def copy(diagnostics: Numbers, counts: Numbers) -> None:
        diagnostics.update(source.diagnostics)
        counts.update(source.counts)

    return copy


def arriving(stats: Result, block: deferred) -> Result:
    """A result with the diagnostics that `stats` will have once the block has checked it."""
    result = Result()
    _postpone(result, lambda *_: block._check())
    _postpone(result, _copying(stats))
    return result


def amend(result: Result, change: Change, reading: Result | None = None) -> None:
    """Makes the change now, unless that would wait for the result or the one it is `reading`."""
    if _awaits(result) or (reading is not None and _awaits(reading)):
        _postpone(result, change)
    else:
        change(result.diagnostics, result.counts)


def chained(earlier: Result, later: Result) -> Result:
    """The later stage's result, with the diagnostics of both."""

    def put_first(diagnostics: Numbers, counts: Numbers) -> None:
        both = earlier.diagnostics | diagnostics, earlier.counts | counts
        for own, whole in zip((diagnostics, counts), both, strict=True):
            own.clear()
            own.update(whole)

    amend(later, put_first, earlier)
    return later
