"""The file behind --state: locked, read whole, and replaced in one step, as an audit's page is."""

import fcntl
import os
import shutil
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from .terminal import printable

#: The magic, the version, the size and the length of the kind: docs/reference/saved-state.md.
_HEAD = struct.Struct("<8s3Q")
_MAGIC = b"CALIBRNT"


class Saved(NamedTuple):
    path: str
    content: bytes

    def is_a(self, kind: str) -> bool:
        return self.content.startswith(kind.encode(), _HEAD.size)

    def split(self) -> tuple["Saved", "Saved | None"]:
        """The first state, and the one that follows it."""
        size = int.from_bytes(self.content[16:24], "little")
        if not self.content.startswith(_MAGIC, size) or size == 0:
            return self, None
        return Saved(self.path, self.content[:size]), Saved(self.path, self.content[size:])

    def load_into(self, made: Any) -> Any:
        """The library checks the bytes."""
        try:
            made.load_state_dict({"state": self.content})
        except ValueError as fault:
            raise ValueError(f"{self.path}: {fault}") from None
        return made

    def members(self, layout: str) -> tuple[Any, ...]:
        """The first of them, by a layout of `struct`."""
        try:
            start = _HEAD.size + _HEAD.unpack_from(self.content)[3]
            return struct.unpack_from(f"<{layout}", self.content, start)
        except (struct.error, OverflowError):
            raise ValueError(f"{self.path}: the state is truncated or damaged") from None


def saved_state(path: str | None) -> Saved | None:
    """None if there is no file yet."""
    if path is None or not Path(path).exists():
        return None
    if not Path(path).is_file():
        raise ValueError(f"--state {path} is not a regular file")
    with Path(path).open("rb") as file:
        content = file.read(_HEAD.size)
        # Another kind of file may be huge, and its start is enough to refuse it.
        return Saved(path, content + file.read() if content.startswith(_MAGIC) else content)


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise ValueError(f"cannot write {path}: {fault.strerror}") from None


@contextmanager
def locked(path: str) -> Iterator[None]:
    """The file cannot carry the lock, since it is replaced, so an empty one lies beside it."""
    name, flags = Path(f"{os.path.realpath(path)}.calibrant-lock"), os.O_RDWR | os.O_NOFOLLOW
    while True:
        with _writing(path):
            descriptor = os.open(name, flags | os.O_CREAT, 0o666)
        with os.fdopen(descriptor) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"waiting for another run on {printable(path)}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                if not os.path.samestat(os.fstat(descriptor), name.stat()):
                    continue
            except FileNotFoundError:  # the run before removed the file that this one waited for
                continue
            try:
                yield
            finally:
                name.unlink(missing_ok=True)
            return


@contextmanager
def replacing(path: str, content: bytes) -> Iterator[None]:
    """The content is on disk before the block, and takes the file's place if that succeeds."""
    target = Path(os.path.realpath(path))  # what a link points to, and not the link
    draft = Path(f"{target}.new-{os.urandom(6).hex()}")
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # so that the draft is still removed
    try:
        with _writing(path), draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file)
        yield
        with _writing(path):
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    # Makes the rename outlast a power cut, on file systems that allow it.
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
        os.fsync(folder)
