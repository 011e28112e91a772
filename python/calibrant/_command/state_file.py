"""What the file behind --state holds."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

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
    with Path(path).open("rb") as file:
        content = file.read(_HEAD.size)
        # Another kind of file may be huge, and its start is enough to refuse it.
        return Saved(path, content + file.read() if content.startswith(_MAGIC) else content)
