"""Every file that the command writes is written whole, or not at all."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

import safer

from ..terminal import printable


def _beside(path: str, name: str) -> str:
    """A name beside the file, or beside what it links to. A star stands for its own."""
    target = Path(os.path.realpath(path))
    if (Path(path).exists() and not target.is_file()) or not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: it is not a regular file in a folder that exists")
    return str(target.with_name(name.replace("*", target.name)))


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise ValueError(f"cannot write {path}: {fault.strerror or fault}") from None


@contextmanager
def replacing(path: str, content: bytes) -> Iterator[None]:
    """The content is on disk before the block, and takes the file's place if that succeeds."""
    draft = _beside(path, f"*.new-{os.urandom(6).hex()}")
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # so that the draft is still removed
    with _writing(path), safer.open(path, "wb", temp_file=draft) as file:
        file.write(content)
        file.flush()
        os.fsync(cast(IO[bytes], file))
        yield


@contextmanager
def locked(path: str) -> Iterator[None]:
    """The file cannot carry the lock, since it is replaced, so an empty one lies beside it.

    That one stays, or a run that waits on it and a run that makes a new one would both go ahead.
    """
    from filelock import FileLock, Timeout  # it is slow to import

    lock = FileLock(_beside(path, ".*.calibrant-lock"))
    with ExitStack() as held:
        with _writing(path):
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                print(f"waiting for another run on {printable(path)}", file=sys.stderr)
                held.enter_context(lock.acquire())
        yield
