"""Joins the calls of several processes, on torch.distributed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from . import _native

joined_ranks: ContextVar[Any] = ContextVar("joined_ranks", default=None)


@contextmanager
def across(group: Any = None) -> Iterator[None]:
    """Makes one batch of the batches of a process group's ranks, by default all of them.

    Within the block every rank must make the same calls. Groups, batch statistics, running state
    and diagnostics then cover all ranks, and `token_stats` with a `vocabulary` merges their shards.
    If anything raises on one rank, all of them raise.
    """
    import torch.distributed as distributed

    def all_gather(message: bytes) -> list[bytes]:
        messages = [b""] * distributed.get_world_size(group)
        distributed.all_gather_object(messages, message, group)
        return messages

    if joined_ranks.get() is not None:
        raise ValueError("across cannot be nested")
    ranks = _native.Ranks(distributed.get_rank(group), all_gather)
    outside = joined_ranks.set(ranks)
    try:
        yield
    except Exception as failure:
        ranks.announce_failure(str(failure).encode(errors="replace").decode())
        raise
    else:
        ranks.finish()
    finally:
        joined_ranks.reset(outside)
