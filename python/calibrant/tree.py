"""Tree search on the host. `advantage.siblings` gives its nodes their advantages."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._engine.arrays import Array, in_numpy, numbered
from ._engine.deferred import check_so_far
from ._engine.settings import with_settings

#: The prompt, which is the parent of the top-level nodes.
TOP = -1


class Verdict(NamedTuple):
    """What the judge says of a new node. All but the value are probabilities."""

    #: How good the node looks.
    value: float
    #: Whether its text is free of error.
    sound: float = 1.0
    #: The quality of its step.
    step_score: float = 1.0
    #: How sure the judge is. A search explores where it is not.
    confidence: float = 0.0
    #: How likely the node is beforehand.
    prior: float = 1.0


class Paths(NamedTuple):
    """One row for each of the `leaves`, which is trained from its token `first_trained` on.

    Each node is a turn of the first row that holds it. `turn_offsets`, `turn_begin` and `turn_end`
    lay out those turns, and `turn_node` says which node each is.
    """

    leaves: Array
    first_trained: Array
    turn_offsets: Array
    turn_begin: Array
    turn_end: Array
    turn_node: Array


class Search:
    """Says which nodes of one prompt's tree to expand. You generate the text.

    A copy or a pickle goes on from the same tree, by itself.
    """

    @with_settings
    def __init__(
        self,
        *,
        prune_below: float = 0.3,
        keep_best: int = 0,
        exploration: float = 1.25,
        expansions: int = 1,
        own_share: float = 0.25,
        use_mean: bool = False,
        base: float = 0.2,
        scale: float = 0.45,
        floor: float = 0.02,
    ) -> None:
        gate = (base, scale, floor)
        self.__setstate__(
            ((*gate, prune_below, keep_best, exploration, expansions, own_share, use_mean), [])
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._settings, self._history

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """The tree follows from its settings and the calls that have changed it."""
        self._settings, history = state
        self._native = _native.Search.start(*self._settings)
        self._history: list[tuple[Any, ...]] = []
        for change in history:
            self._change(*change)

    def _change(self, method: str, *arguments: Any) -> Any:
        returned = getattr(self._native, method)(*arguments)
        self._history.append((method, *arguments))
        return returned

    def expand(self, parent: int, children: Sequence[Verdict]) -> range:
        """Adds children to a node, prunes them, and returns their numbers."""
        check_so_far()
        verdicts = [tuple(map(float, Verdict(*child))) for child in children]
        first = self._change("expand", operator.index(parent), verdicts)
        return range(first, first + len(children))

    def finish(self, node: int, reward: float | None) -> None:
        """Ends a rollout at this leaf."""
        check_so_far()
        self._change("finish", operator.index(node), math.nan if reward is None else float(reward))

    @with_settings
    def select(self, count: int = 1) -> list[int]:
        """Up to `count` open nodes, best first; none once the search is over."""
        return self._native.select(count)

    def pruned(self, node: int) -> bool:
        """Whether the gate closed this node as it was added."""
        return self._native.pruned(operator.index(node))

    def columns(self) -> dict[str, Any]:
        """The lists `parent`, `value` and `reward`, by node, as `advantage.siblings` takes them."""
        return {
            "parent": self._native.parents(),
            "value": self._native.values(),
            "reward": self._native.rewards(),
        }


def parent_rows(groups: Array, ids: Array, parents: Array) -> Array:
    """Each node's parent as a row number. Ids are integers from 0, and -1 marks the top."""
    arrays = {"groups": numbered(groups), "ids": ids, "parents": parents}
    return _native.parent_rows(*(in_numpy(name, array, "int64") for name, array in arrays.items()))


def lay_out(parent: Array, length: Array) -> Paths:
    """Rows in which a shared prefix is trained once. `length` counts each node's tokens."""
    return Paths(
        *_native.lay_out(in_numpy("parent", parent, "int64"), in_numpy("length", length, "int64"))
    )
