"""Joins the calls of several processes, on torch.distributed."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from .. import _native
from .deferred import setting, waiting
from .entry import Arguments, Returned, entry, outside_graphs

joined_ranks: ContextVar[Any] = ContextVar("joined_ranks", default=None)
#: The process group of the block, or None for all ranks.
joined_group: ContextVar[Any] = ContextVar("joined_group", default=None)
#: What the block's calls have taken the ranks to hold.
_holdings: ContextVar[set[str]] = ContextVar("holdings")


@contextmanager
def across(group: Any = None) -> Iterator[None]:
    """Makes one batch of the batches of a process group's ranks, by default all of them.

    Within the block every rank must make the same calls. Groups, batch statistics, running state
    and diagnostics then cover all ranks, and `token_stats` with a `vocabulary` merges their shards.
    A call that raises on one rank raises on all, and so does the block. So do calls that differ.
    """
    import torch.distributed as distributed

    def all_gather(message: bytes) -> list[bytes]:
        messages = [b""] * distributed.get_world_size(group)
        distributed.all_gather_object(messages, message, group)
        return messages

    if joined_ranks.get() is not None:
        raise ValueError("across cannot be nested")
    if distributed.get_rank(group) < 0:
        raise ValueError("this process is not in the group that was given to across")
    ranks = _native.Ranks(distributed.get_rank(group), all_gather)
    outside = joined_ranks.set(ranks)
    joined_group.set(group)
    _holdings.set(set())
    try:
        with waiting():  # here, so that the other ranks hear of an earlier call's failure
            yield
    except Exception as failure:
        ranks.end_block(_cause(failure))
        raise
    else:
        ranks.end_block(None)
    finally:
        joined_ranks.reset(outside)
        joined_group.set(None)


def alone(wanted: bool = True) -> AbstractContextManager[None]:
    """Leaves the other ranks out of the calls in the block."""
    return setting(joined_ranks, None if wanted else joined_ranks.get())


def _record(function: Callable[..., Any], given: Any, named: Any) -> tuple[str, Any]:
    from .graph import record

    return record(function, given, named)


def as_operator(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """An entry that torch.compile takes as one operator."""
    return entry(function, _record)


def jointly(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """An entry that all ranks make. It can be compiled if it returns a Result or a Loss."""
    returned = getattr(function.__annotations__.get("return"), "__name__", "")
    return (as_operator if returned in ("Result", "Loss") else outside_graphs)(in_step(function))


def in_step(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Makes one call of all that a function does, so that no rank can fail in it alone."""

    @functools.wraps(function)
    def joint(*given: Arguments.args, **named: Arguments.kwargs) -> Returned:
        ranks = joined_ranks.get()
        if ranks is None:
            return function(*given, **named)
        ranks.begin_call()
        try:
            returned = function(*given, **named)
            ranks.agree_on(f"the end of {function.__qualname__}", "")
            ranks.meet()
        except Exception as failure:
            ranks.end_call(_cause(failure))
            raise
        ranks.end_call(None)
        return returned

    return joint


def gathered(value: Returned) -> list[Returned]:
    """Every rank's value, in order. It raises if another rank has failed."""
    if joined_ranks.get() is None:
        return [value]
    import torch.distributed as distributed

    in_step(lambda: None)()
    values = [value] * distributed.get_world_size(joined_group.get())
    distributed.all_gather_object(values, value, joined_group.get())
    return values


def gathered_items(items: list[Returned]) -> list[Returned]:
    """Every rank's list, end to end."""
    return [item for rank in gathered(items) for item in rank]


def own_rank() -> int:
    """This rank's place in what `gathered` returns."""
    if joined_ranks.get() is None:
        return 0
    import torch.distributed as distributed

    return distributed.get_rank(joined_group.get())


def locally(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For a function that exchanges nothing. Its failure may make a rank skip a joint call."""

    @functools.wraps(function)
    def local(*given: Arguments.args, **named: Arguments.kwargs) -> Returned:
        try:
            return function(*given, **named)
        except Exception as failure:
            _native.count_error(_cause(failure))
            raise

    return local


def ranks_hold(what: Literal["shards", "rollouts"]) -> None:
    """A loss over the ranks would count once for each shard the rollouts that all of them hold."""
    if joined_ranks.get() is not None:
        if _holdings.get() - {what}:
            raise ValueError(
                "the ranks of this block hold shards of a vocabulary, and so the same rollouts; "
                "call an objective or divisor_of outside it"
            )
        _holdings.get().add(what)


def agree_on(name: str, value: float) -> None:
    """For a setting that the extension never sees."""
    if (ranks := joined_ranks.get()) is not None:
        ranks.agree_on(name, repr(float(value)))


def _cause(failure: Exception) -> str:
    return (str(failure) or repr(failure)).encode(errors="replace").decode().replace("\0", "?")
