"""Zip archives: a workbook, or Inspect's log with a member for each sample."""

import re
import sys
from collections.abc import Collection, Iterator
from typing import IO

from . import limits
from .batch import Batch
from .json_file import JsonBatch
from .text import PIECE, unpacking

if sys.version_info >= (3, 14):
    from zipfile import ZipFile
else:
    from backports.zstd.zipfile import ZipFile  # Inspect compresses with Zstandard

#: A long sample has a folder, in which its messages lie apart.
_SAMPLE = re.compile(r"samples/(.*)_epoch_([0-9]{1,9})(/sample)?\.json", re.DOTALL)


def _samples(archive: ZipFile) -> Iterator[Batch]:
    """In Inspect's order. A sample that was run again is there twice, and the last one counts."""
    found = filter(None, map(_SAMPLE.fullmatch, archive.namelist()))
    names = {(int(each[2]), each[1].zfill(20)): each[0] for each in found}
    records: dict[str, bytes] = {}
    size = 0
    for count, (_, name) in enumerate(sorted(names.items()), 1):
        if (length := archive.getinfo(name).file_size) > limits.LINE_BYTES:
            raise limits.too_long(name)
        with unpacking(), archive.open(name) as member:
            records[name] = member.read(length).strip()
        if (size := size + length) > PIECE or count == len(names):
            yield JsonBatch.parsed(list(records.values()), list(records))
            records, size = {}, 0


def _tags(archive: ZipFile) -> Iterator[int]:
    for each in archive.infolist():
        with unpacking(), archive.open(each) as member:
            while piece := member.read(PIECE):
                yield piece.count(b"<")


def archive_batches(file: IO[bytes], size: int, known: Collection[str]) -> Iterator[Batch]:
    with unpacking():
        archive = ZipFile(file)
    # A member is never read past the size that it states.
    limits.check_expansion(size, sum(each.file_size for each in archive.infolist()))
    if "[Content_Types].xml" in archive.namelist():
        from .workbook import workbook_batches  # openpyxl is slow to import

        # The cells of a row are all parsed at once, and each takes more memory than a line.
        limits.check_expansion(size, 2 * limits.ITEM_BYTES * sum(_tags(archive)))
        return workbook_batches(file, size, known)
    if not any(map(_SAMPLE.fullmatch, archive.namelist())):
        raise ValueError("unpacked: is no xlsx workbook, and no Inspect log with samples")
    return _samples(archive)
