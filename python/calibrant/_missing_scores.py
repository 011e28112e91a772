"""The state of a mix that knows which scores mean failure. It holds the mix's own state.

It is of another kind, so that C++ refuses it, and cannot take such a score for a real one.
docs/reference/saved-state.md has the format.
"""

import io
import struct
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

_START = b"CALIBRNT" + struct.pack("<Q", 1)


def _name(text: str | bytes) -> bytes:
    content = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    return struct.pack("<Q", len(content)) + content


_KIND = _name("mix_with_missing_scores")


def numbers_in(texts: Sequence[str]) -> list[float]:
    """A text such as ERROR is no number, and can come only from a file."""
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(float(text))
    return found


def joined(missing: Mapping[str, Sequence[str]], mix: bytes) -> bytes:
    """With no such scores it is the mix's own state."""
    pairs = [_name(name) + _name(text) for name, texts in missing.items() for text in texts]
    if not pairs:
        return mix
    members = _KIND + struct.pack("<Q", len(pairs)) + b"".join(pairs) + _name(mix)
    whole = _START + struct.pack("<Q", len(_START) + len(members) + 16) + members
    return whole + struct.pack("<Q", zlib.crc32(whole))


def split(content: bytes) -> tuple[dict[str, tuple[str, ...]], bytes]:
    """The inverse of `joined`."""
    missing: dict[str, tuple[str, ...]] = {}
    if not (content.startswith(_START) and content.startswith(_KIND, len(_START) + 8)):
        return missing, content
    stream = io.BytesIO(content[len(_START) + 8 + len(_KIND) :])

    def word() -> int:
        return min(int.from_bytes(stream.read(8), "little"), len(content))

    for _ in range(word()):
        name, text = (stream.read(word()).decode(errors="surrogateescape") for _ in range(2))
        if not name and not text:  # the end, which a damaged count would run past
            break
        missing[name] = (*missing.get(name, ()), text)
    mix = stream.read(word())
    if joined(missing, mix) != content:  # which checks the size and the checksum too
        raise ValueError("the saved state is truncated or damaged")
    return missing, mix
