"""The one crossing into the extension's methods."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from .. import _native
from .arrays import Place
from .deferred import check_later, open_block
from .errors import DataError
from .ranks import joined_ranks
from .result import Result, arriving
from .state import rehearsing

#: Whether this build can work on CUDA tensors.
has_cuda: bool = _native.has_cuda
#: The cards that it was built for, in CMake's words, such as ("90",).
cuda_architectures: tuple[str, ...] = tuple(_native.cuda_architectures.split())

_threads = [0]


def release_scratch() -> None:
    """Frees the memory that this thread keeps between calls: at most 256 MiB a back end."""
    _native.release_scratch()


def set_threads(count: int) -> None:
    """The most CPU threads a call may use. 0 follows PyTorch for tensors, else the CPU quota."""
    if operator.index(count) < 0:
        raise ValueError(f"the number of threads is {count}; expected 0 or above")
    _threads[0] = count


def run(
    place: Place,
    method: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    settings: dict[str, Any],
    fitted: object = None,
    relocate: Callable[[DataError], DataError] | None = None,
) -> Result:
    """Takes arrays that already have the extension's dtypes, and returns only diagnostics.

    `relocate` puts a data error in the caller's terms.
    """
    if rehearsing.get():
        for output in outputs.values():
            output[...] = 0
        return Result(defaultdict(float), defaultdict(float))
    try:
        pending = _native.run(
            method,
            place.export(inputs),
            place.export(outputs),
            settings,
            fitted,
            _threads[0] or place.threads,
            place.device,
            place.stream,
            joined_ranks.get(),
        )
    except DataError as fault:
        raise relocate(fault) if relocate else fault from None
    stats = Result()

    def wait() -> None:
        try:
            stats.diagnostics, stats.counts = pending.wait()
        except DataError as fault:
            raise relocate(fault) if relocate else fault from None

    if (block := open_block()) is None:
        wait()
        return stats
    check_later(block, method, wait)
    return arriving(stats, block)
