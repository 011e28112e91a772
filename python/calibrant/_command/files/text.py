"""From a file's bytes to its lines, whatever its compression and its encoding."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from xopen import xopen

from . import limits

PIECE = 1 << 18
#: Among more than these, a short file would be a matter of chance. Latin-1 has every byte, so it
#: keeps the ids of any other encoding apart.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252", "iso-8859-1")


@contextmanager
def unpacking() -> Iterator[None]:
    """Each library has errors of its own for a damaged file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as fault:
        raise ValueError(f"unpacked: is damaged or cut short: {fault}") from None


def _unpacked(file: IO[bytes], size: int) -> Iterator[bytes]:
    stream, expanded = xopen(file, "rb", threads=0), 0
    while True:
        with unpacking():
            piece = stream.read(PIECE) + stream.readline(PIECE)
        expanded += len(piece) + limits.ITEM_BYTES * max(map(piece.count, (b"\n", b"\r")))
        limits.check_expansion(size and file.tell(), expanded)
        yield piece
        if not piece:
            return


def _encoding_of(piece: bytes) -> str | None:
    import chardet  # most files are ASCII, and need not wait for it

    return chardet.detect(
        piece, max_bytes=len(piece), include_encodings=_ENCODINGS, prefer_superset=True
    )["encoding"]


class _Spellings:
    """Any bytes pass for a code of one byte a letter. But then none may be there as UTF-8 too."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._as_utf8: set[bytes] = set()

    def check(self, piece: bytes, line: int) -> None:
        for run in dict.fromkeys(re.findall(rb"[\x80-\xff]+", piece)):
            twin = run.decode("cp1252", "replace").encode()
            if run in self._as_utf8 or twin in self._seen:
                line += piece.count(b"\n", 0, piece.index(run))
                letters = (run if run in self._as_utf8 else twin).decode()[:20]
                raise ValueError(
                    f"line {line}: {letters} is written both in UTF-8 and in Windows-1252; save "
                    "the whole file in one encoding"
                )
            self._seen.add(run)
            self._as_utf8.add(twin)


def pieces_of(file: IO[bytes], size: int) -> Iterator[bytes]:
    """As UTF-8, with a line feed for each line end. The first that is not ASCII shows the code."""
    decoder, spellings, line = None, None, 1
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for piece in _unpacked(file, size):
        if decoder is None and (not piece.isascii() or b"\0" in piece):
            if (encoding := _encoding_of(piece)) is None:
                raise ValueError(f"line {line}: is binary, and not text")
            decoder = codecs.getincrementaldecoder(encoding)()
            spellings = None if encoding.lower().startswith("utf") else _Spellings()
        if spellings:
            spellings.check(piece, line)
        try:
            text = decoder.decode(piece, not piece) if decoder else piece.decode()
        except UnicodeDecodeError as fault:
            line += piece.count(b"\n", 0, fault.start)
            raise ValueError(f"line {line}: is not {encoding}, as the text before it is") from None
        text = line_ends.decode(text, not piece)
        line += text.count("\n")
        yield text.encode()


def joined(cut_pieces: Iterable[list[bytes]], limit: int) -> Iterator[list[bytes]]:
    """Joins each piece's last part to the next one's first, or ends at a record past the limit."""
    pending = bytearray()
    for first, *others in cut_pieces:
        pending += first
        if len(pending) > limit:
            break
        if others:
            records, pending = [bytes(pending), *others[:-1]], bytearray(others[-1])
            yield records
    last = bytes(pending)
    del pending
    yield [last]


def lines_of(pieces: Iterable[bytes], limit: int) -> Iterator[tuple[list[bytes], Sequence[int]]]:
    """Some lines at a time, with their numbers."""
    line = 1
    for lines in joined((piece.split(b"\n") for piece in pieces), limit):
        if len(lines[0]) > limit:
            raise limits.too_long(f"line {line}", limit)
        yield lines, range(line, line + len(lines))
        line += len(lines)
