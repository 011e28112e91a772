"""Finds the files of an input, and reads each by its kind."""

import io
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from .batch import Batch
from .csv_file import csv_batches
from .json_file import json_batches
from .text import pieces_of

_JSON, _CSV = (".jsonl", ".json", ".ndjson"), (".csv", ".tsv")
_KINDS = (*_JSON, *_CSV, ".parquet", ".xlsx", ".eval")
STANDARD_INPUT = Path("-")


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def _suffix(path: Path) -> str:
    return Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", path.name.lower())).suffix


def _natural(path: Path) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path.name))]


def files_of(given: Sequence[str]) -> tuple[list[Path], list[str]]:
    """A folder gives its files, with step_2 before step_10. Also returns notes of what it left."""
    files, notes = [], []
    for path in map(Path, given):
        if not path.is_dir() or path == STANDARD_INPUT:
            files.append(path)
            continue
        # Excel keeps a file whose name starts with ~ beside a workbook that is open.
        entries = sorted(
            (each for each in path.iterdir() if each.name[0] not in ".~"), key=_natural
        )
        inside = [each for each in entries if _suffix(each) in _KINDS and not each.is_dir()]
        if not inside:
            raise ValueError(f"the folder {path} holds no file that ends in {', '.join(_KINDS)}")
        taken = set(inside)
        if left := [each.name for each in entries if each not in taken]:
            notes.append(
                f"not read in {path}: {', '.join(left[:5])}{', and more' * (len(left) > 5)}"
            )
        files += inside
    seen: set[Path] = set()
    for path in files:
        if path.resolve() in seen:
            raise ValueError(f"{name_of(path)} is given twice")
        seen.add(path.resolve())
    return files, notes


def batches_of(
    path: Path, known: Collection[str], reached: Callable[[float], None]
) -> Iterator[Batch]:
    """`known` names help to find a CSV's header. It tells the share of the file that is read."""
    stream: Any
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as stream:
        start, suffix = stream.peek(4)[:4], _suffix(path)
        size = os.fstat(stream.fileno()).st_size if stream.seekable() else 0
        if start in (b"PAR1", b"PK\3\4") and not size:  # these are read from their ends
            stream = io.BytesIO(content := stream.read())
            size = len(content)
        if start == b"PAR1":
            from .parquet_file import parquet_batches  # Arrow is slow to import

            yield from parquet_batches(stream, size, reached)
            return
        if start == b"\xd0\xcf\x11\xe0":
            raise ValueError("line 1: is an old or encrypted workbook; save it as xlsx or CSV")
        if start == b"PK\3\4":
            from .archives import archive_batches

            batches = archive_batches(stream, size, known)
        else:
            pieces = pieces_of(stream, size)
            pieces = chain([first := next(pieces)], pieces)
            bracketed = first.lstrip()[:1] in (b"{", b"[", b"")
            is_json = suffix in _JSON or (bracketed and suffix not in _CSV)
            batches = json_batches(pieces) if is_json else csv_batches(pieces, known)
        for batch in batches:
            yield batch
            if size:
                reached(stream.tell() / size)
