"""The sheet on which people label rollouts: how it is written, and read back beside its file."""

import csv
import hashlib
import io
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .files.batch import Unreadable, describe
from .files.fields import is_missing, is_number
from .files.reader import Reader, Rows
from .terminal import abridged, printable

#: A rollout's row, the number of rows that were drawn from, and the rollout's fingerprint.
_KEY = re.compile(r"r([0-9]{1,15})of([0-9]{1,15})-([0-9a-f]{10})")
_WORDS = {
    **dict.fromkeys(["yes", "y", "right", "correct", "pass", "good", "✓", "✔"], 1.0),
    **dict.fromkeys(["no", "n", "wrong", "incorrect", "fail", "bad", "✗", "✘"], 0.0),
}
_WIDTHS = {"prompt": 45, "reference": 20, "completion": 70, "key": 28}
#: In a CSV, where a spreadsheet could start to read a formula, a number, a date or a truth value.
#: Where lists are parted by semicolons, Excel ignores our quotes, and so a cell may start anywhere.
_NOT_TEXT = re.compile(
    r"\A(?=[\W\d_]|(?:true|false)\s*\Z)"
    r"|\A(?=(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[\d ,./-]+\Z)"
    r"|(?<=[,;\t\n])(?=[ \"]*[-=+@])",
    re.IGNORECASE,
)


def fingerprints(rows: Rows, chosen: Sequence[int]) -> list[str]:
    """Of a rollout's text, so that its file may gain a judge, or else of all its fields.

    It reads the file's own fields, so that no flag can change it.
    """

    def plain(value: Any) -> Any:
        return f"{value:.9g}" if is_number(value) else value

    batch = rows.batch
    texts = [name for name in ("completion", "response", "output") if batch.has(name)]
    columns = {name: batch.values(name) for name in texts or batch.fields}
    fields = (
        {name: plain(each[row]) for name, each in columns.items() if not is_missing(each[row])}
        for row in chosen
    )
    spelled = (json.dumps(each, sort_keys=True, default=str).encode() for each in fields)
    return [hashlib.blake2b(each, digest_size=5).hexdigest() for each in spelled]


def key_of(row: int, drawn_from: int, fingerprint: str) -> str:
    return f"r{row}of{drawn_from}-{fingerprint}"


def _cell(value: Any) -> Any:
    """Excel's cells hold 32,767 units of UTF-16."""
    if not isinstance(value, str):
        return value
    text = printable(value, lines=True)
    return abridged(text, 16_000 if max(text, default="") > "\uffff" else 32_000)


def csv_sheet(table: Sequence[Sequence[Any]]) -> bytes:
    """A space of no width keeps a cell text. The byte-order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [_NOT_TEXT.sub("\u200b", _cell(each)) if isinstance(each, str) else each for each in row]
        for row in table
    )
    return text.getvalue().encode("utf-8-sig")


def xlsx_sheet(table: Sequence[Sequence[Any]]) -> bytes:
    from openpyxl import Workbook, styles  # it is slow to import

    book = Workbook()
    sheet, wrapped = book.worksheets[0], styles.Alignment(vertical="top", wrap_text=True)
    for number, row in enumerate(table, 1):
        for column, value in enumerate(row, 1):
            cell = sheet.cell(number, column, _cell(value))
            cell.alignment = wrapped
            if isinstance(value, str):
                cell.data_type, cell.quotePrefix = "s", True  # text, even after it is edited
    for cell in sheet[1]:
        cell.font = styles.Font(bold=True)
        sheet.column_dimensions[cell.column_letter].width = _WIDTHS.get(cell.value, 9)
    sheet.title, sheet.freeze_panes = "Labels", "A2"
    book.save(saved := io.BytesIO())
    return saved.getvalue()


class _Entry(NamedTuple):
    place: str
    drawn_from: int
    fingerprint: str
    label: float
    #: The sheet, and the number of its group there, which tells its place even after a sort.
    sheet: str
    group: float


def _label(place: str, value: Any) -> float:
    if is_missing(value):
        return math.nan
    if isinstance(value, str):
        value = _WORDS.get(value.strip().casefold(), value)
    if is_number(value) and math.isfinite(value):
        return float(value)
    cause = value.cause if isinstance(value, Unreadable) else f"is {describe(value)}"
    raise ValueError(f"{place}, label: {cause}; write a number, yes or no, or leave it empty")


class Sheets:
    """Sheets that have come back, in any order of rows and columns, and filled in any part."""

    def __init__(self, paths: Sequence[str]) -> None:
        #: By the rollout's row.
        self.entries: dict[int, _Entry] = {}
        self._in_words = False
        for path in paths:
            for rows in Reader([path], ["key", "label", "row"], {}, strict=False):
                self._add(rows)
        self._check_scale()
        self._check_skipped()
        self.blank = sum(math.isnan(each.label) for each in self.entries.values())

    def _add(self, rows: Rows) -> None:
        batch = rows.batch
        for name in ("key", "label"):
            if not batch.has(name):
                raise ValueError(
                    f"--labels {rows.file}: has no column {name}; expected a sheet that "
                    "`calibrant label` wrote"
                )
        columns = batch.texts("key"), *map(batch.values, ("label", "row", "group"))
        for line, key, value, shown, group in zip(batch.places, *columns, strict=True):
            place, key = f"{rows.file}, {line}", "" if is_missing(key) else str(key).strip()
            if not key and not is_number(shown):
                continue  # someone's note or sum, below the rollouts
            if not (found := _KEY.fullmatch(key)):
                raise ValueError(f"{place}, key: is {describe(key)}; leave that column as it was")
            row = int(found[1])
            if is_number(shown) and shown != row:
                raise ValueError(f"{place}: its key is not that of its row; sort whole rows")
            order = group if is_number(group) else math.inf
            entry = _Entry(place, int(found[2]), found[3], _label(place, value), rows.file, order)
            self._in_words |= isinstance(value, str)
            earlier = self.entries.setdefault(row, entry)
            if earlier.fingerprint != entry.fingerprint:
                raise ValueError(f"{place} and {earlier.place} are from different files")
            if math.isnan(earlier.label):
                self.entries[row] = entry
            elif abs(earlier.label - entry.label) > 0:
                raise ValueError(f"{place} and {earlier.place} give one rollout two labels")

    def _check_scale(self) -> None:
        """A slip such as 11 for 1 would move every estimate."""
        filled = [each for each in self.entries.values() if not math.isnan(each.label)]
        beyond = [each for each in filled if not 0 <= each.label <= 1]
        is_slip = len(beyond) <= len(filled) / 30 and all(abs(each.label) > 5 for each in beyond)
        if beyond and (self._in_words or is_slip):
            raise ValueError(
                f"{beyond[0].place}, label: is {beyond[0].label:g}, but others are yes or no, or "
                "lie from 0 to 1"
            )

    def _check_skipped(self) -> None:
        """A labeller who stops early leaves a fair sample, but not one who skips the hard rows."""
        filled = [each for each in self.entries.values() if not math.isnan(each.label)]
        reached = {each.sheet: each.group for each in sorted(filled, key=lambda each: each.group)}
        skipped = [
            each
            for each in self.entries.values()
            if math.isnan(each.label) and each.group < reached.get(each.sheet, 0)
        ]
        if len(skipped) > max(1, len(filled) / 20):
            raise ValueError(
                f"{skipped[0].place}, label: is empty, as are {len(skipped) - 1:,} more before the "
                "last group that is labelled, so the labels may be no fair sample; fill them in, "
                "or delete those rows if they were left out by chance"
            )

    def labels(self, rows: Rows) -> Any:
        """NaN where there is none."""
        labels = np.full(len(rows.numbers), math.nan)
        chosen = [k for k, row in enumerate(rows.numbers) if row in self.entries]
        for k, own in zip(chosen, fingerprints(rows, chosen) if chosen else (), strict=True):
            entry = self.entries[rows.numbers[k]]
            if entry.fingerprint != own:
                raise ValueError(
                    f"{entry.place} is not about {rows.file}, {rows.batch.places[k]}: the sheet "
                    "is of another file, or the file's rows have been changed or moved since"
                )
            labels[k] = entry.label
        return labels

    def chances(self, rows: Any) -> Any:
        """Each row's chance of a label, or None if all are equal.

        A draw gave one chance to all rows that had no label yet. But a file that has grown since
        has rows that the draw could not reach.
        """
        for row, entry in self.entries.items():
            if max(row, entry.drawn_from - 1) > rows[-1]:
                raise ValueError(
                    f"{entry.place}: the sheet is of another file, which had {entry.drawn_from:,} "
                    f"rows; this one has {rows[-1] + 1:,}"
                )
        filled = (each for each in self.entries.values() if not math.isnan(each.label))
        chance, taken = np.zeros(len(rows)), 0
        for drawn_from, count in sorted(Counter(each.drawn_from for each in filled).items()):
            reached = rows < drawn_from
            chance[reached] += (1 - chance[reached]) * count / max(reached.sum() - taken, count)
            taken += count
        return None if chance.min() == chance.max() else chance
