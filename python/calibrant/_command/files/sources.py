"""Finds the files of an input, and reads each by its kind."""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from .batch import Batch
from .csv_file import csv_batches
from .json_file import json_batches

_JSON, _CSV = (".jsonl", ".json", ".ndjson"), (".csv", ".tsv")
STANDARD_INPUT = Path("-")


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def _natural(path: Path) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path.name))]


def files_of(given: Sequence[str]) -> tuple[list[Path], list[str]]:
    """A folder gives its files, with step_2 before step_10. Also returns notes of what it left."""
    files, notes = [], []
    for path in map(Path, given):
        if not path.is_dir() or path == STANDARD_INPUT:
            files.append(path)
            continue
        entries = sorted((each for each in path.iterdir() if each.name[0] != "."), key=_natural)
        kinds = (*_JSON, *_CSV, ".parquet")
        inside = [each for each in entries if each.suffix.lower() in kinds and not each.is_dir()]
        if not inside:
            raise ValueError(f"the folder {path} holds no file that ends in {', '.join(kinds)}")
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
        start = stream.peek(4096)
        suffix = path.suffix.lower()
        if start.startswith(b"PAR1") or suffix == ".parquet":
            from .parquet_file import parquet_batches  # Arrow is slow to import

            yield from parquet_batches(stream, reached)
            return
        if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise ValueError("line 1: the file is a workbook or an archive; save it as CSV")
        bracketed = start.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"[", b"\x1f", b"")
        is_json = suffix in _JSON or (bracketed and suffix not in _CSV)
        size = path.stat().st_size if path != STANDARD_INPUT and stream.seekable() else 0
        for batch in json_batches(stream) if is_json else csv_batches(stream, known):
            yield batch
            if size:
                reached(stream.tell() / size)
