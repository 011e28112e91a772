"""Lets calls return before their data has been checked."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import TracebackType
from typing import Any, NamedTuple

from .entry import outside_graphs
from .errors import reworded

#: Waits for a call, and raises ValueError if its data was bad.
Check = Callable[[], object]


class _Call(NamedTuple):
    name: str
    check: Check


class deferred:
    """Within this block a call on CUDA tensors queues its work, and does not wait.

    Bad data raises at the block's end, or when diagnostics are read, and the error names the call.
    The results of that call and of all later ones are then undefined, so change no model in the
    block. The CPU's errors come equally late. Within `across`, calls wait as usual.

    Entering gives a function that checks all of the block's calls again, as is needed after each
    replay of a CUDA graph that captured them.

    Do not `yield` in the block. Reading `diagnostics` or `counts`, a function of yours,
    `head_loss`, and any change to a fit or to running state check all calls so far. These wait for
    their own work: a list or a NumPy array, a head's choice of rows, `Gmpo` on advantages by token,
    a fit's first use with given settings, a `Sum` of rewards and intervals, and a size that only
    `offsets` can tell. Until its diagnostics are read, a result keeps its block's reports in
    memory.

    For a CUDA graph, run the calls once on the stream that will capture them. Capture them within
    `with deferred() as check`, replay once before the block ends, and call `check()` after each
    later replay. Keep any fit alive and unchanged, with one choice of settings in a capture, and do
    not call `release_scratch()`.
    """

    @outside_graphs
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._checked = 0
        self._entered = self._open = False
        # Any thread may read a result's diagnostics, and so check.
        self._checking = threading.RLock()

    @outside_graphs
    def __enter__(self) -> Callable[[], None]:
        if self._entered:
            raise ValueError("a block can be entered only once; write `with deferred():` again")
        self._entered = self._open = True
        self._outer = open_block()
        self._outside = _block.set(self)
        return self._check_all

    @outside_graphs
    def __exit__(
        self,
        kind: type[BaseException] | None,
        failure: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._open = False
        _block.reset(self._outside)
        # Another error may only follow from a call's undefined results.
        if isinstance(failure, Exception | GeneratorExit | None):
            self._check()

    def _check_all(self) -> None:
        with self._checking:
            self._checked = 0
            self._check()

    def _check(self) -> None:
        """It stays at a call that failed, so that catching the error cannot hide it."""
        if self._outer is not None:
            self._outer._check()
        with self._checking:
            for call in self._calls[self._checked :]:
                try:
                    call.check()
                except ValueError as fault:
                    raise self._worded(fault, call) from None
                self._checked += 1

    def _worded(self, fault: ValueError, call: _Call) -> ValueError:
        return reworded(fault, f"{fault} (deferred from {call.name})")


class _WithinOneCall(deferred):
    def _worded(self, fault: ValueError, call: _Call) -> ValueError:
        return fault


_block: ContextVar[deferred | None] = ContextVar("block", default=None)
_must_wait: ContextVar[bool] = ContextVar("must_wait", default=False)


def open_block() -> deferred | None:
    block = _block.get()
    return block if block is not None and block._open and not _must_wait.get() else None


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    outside = variable.set(value)
    try:
        yield
    finally:
        variable.reset(outside)


def within(block: deferred | None) -> AbstractContextManager[None]:
    """Carries a block to another thread. With None, calls wait and nothing earlier is checked."""
    return setting(_block, block)


def checked_at_the_end() -> AbstractContextManager[object]:
    """For a call that is made of many, so that it waits once, or not at all if it is deferred."""
    return _WithinOneCall() if open_block() is None else nullcontext()


def waiting() -> AbstractContextManager[None]:
    """Checks the calls so far. Its own calls wait, even in a deferred block that it holds."""
    check_so_far()
    return setting(_must_wait, True)


def check_so_far() -> None:
    """For code that must not see undefined results."""
    if (block := open_block()) is not None:
        block._check()


def check_later(block: deferred, what: str, check: Check) -> None:
    frame = inspect.currentframe()
    while frame is not None and frame.f_back is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_compiled_graph = frame.f_code.co_filename.startswith("<eval_with_key>")
        if package not in ("calibrant", "torch") and not is_compiled_graph:
            break
        frame = frame.f_back
    line = "" if frame is None else f", at {frame.f_code.co_filename}:{frame.f_lineno}"
    block._calls.append(_Call(what + line, check))
