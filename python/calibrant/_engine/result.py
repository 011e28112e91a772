"""What a call returns. In a deferred block, its diagnostics arrive when they are first read."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .arrays import Array
from .deferred import deferred
from .entry import compiling, outside_graphs

Numbers = dict[str, float]
#: Changes a result's diagnostics and counts.
Change = Callable[[Numbers, Numbers], None]


class Reported:
    """While it has changes to come, the slots `diagnostics` and `counts` are empty."""

    __slots__ = ("_changes",)
    _changes: list[Change]
    diagnostics: Numbers
    counts: Numbers

    if not TYPE_CHECKING:  # which would then allow any attribute

        def __getattr__(self, name: str) -> Any:
            if name in ("diagnostics", "counts"):
                self._read_diagnostics()
            return object.__getattribute__(self, name)

    @outside_graphs
    def _read_diagnostics(self) -> None:
        """Two threads may both do this."""
        arrived: dict[str, Numbers] = {"diagnostics": {}, "counts": {}}
        for change in getattr(self, "_changes", ()):
            change(*arrived.values())
        for name, numbers in arrived.items():
            try:
                object.__getattribute__(self, name)
            except AttributeError:
                object.__setattr__(self, name, numbers)
        with suppress(AttributeError):
            object.__delattr__(self, "_changes")


Some = TypeVar("Some", bound=Reported)


@dataclass(slots=True)
class Result(Reported):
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


@dataclass(frozen=True, slots=True)
class Loss(Reported):
    """A loss's value, with what was measured on the way."""

    #: On tensors a differentiable scalar, and otherwise a float.
    loss: Array
    #: Means and shares, such as `clipped_tokens` and `kl`.
    diagnostics: dict[str, float]
    #: How many items each diagnostic is over.
    counts: dict[str, float]
    #: The loss's derivative by the first argument. A head leaves it out.
    gradient: Array = None
    #: From a head that skips nothing: the log-probs and entropies, with no gradient.
    stats: TokenStats | None = None


def _guarded(slot: Any) -> property:
    """torch.compile takes an empty slot for a missing attribute, and never asks `__getattr__`."""

    def read(result: Reported) -> Numbers:
        if compiling() and _awaits(result):
            result._read_diagnostics()
        return slot.__get__(result)

    return property(read, slot.__set__, slot.__delete__)


for _kind, _name in itertools.product((Result, Loss), ("diagnostics", "counts")):
    setattr(_kind, _name, _guarded(getattr(_kind, _name)))


def _awaits(result: Reported) -> bool:
    return hasattr(result, "_changes")


def _postpone(result: Reported, change: Change) -> None:
    if not _awaits(result):
        known = Result(result.diagnostics, result.counts)
        for name in ("diagnostics", "counts"):
            object.__delattr__(result, name)
        object.__setattr__(result, "_changes", [_copying(known)])
    result._changes.append(change)


def _copying(source: Reported) -> Change:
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


def awaiting(kind: type[Some], fields: dict[str, Any], change: Change) -> Some:
    """A result with these fields, whose diagnostics the change will fill in."""
    made = object.__new__(kind)
    for name, value in {**fields, "_changes": [change]}.items():
        object.__setattr__(made, name, value)
    return made


def reporting(made: Some, source: Reported) -> Some:
    """Gives a new result the diagnostics of another, without waiting for them."""
    if _awaits(source):
        _postpone(made, _copying(source))
    else:
        for name in ("diagnostics", "counts"):
            object.__setattr__(made, name, getattr(source, name))
    return made


def amend(result: Reported, change: Change, reading: Reported | None = None) -> None:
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
