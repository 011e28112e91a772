"""`calibrant label`: which rollouts to label, as a sheet to fill in."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .files.output import replacing
from .judged_file import FIELDS, JudgedFiles, texts_of
from .sheet import Sheets, csv_sheet, fingerprints, key_of, xlsx_sheet
from .terminal import Once, Parser, command_line, print_lines

_TEXTS = ("prompt", "reference", "completion")
_WRITERS = {".csv": csv_sheet, ".xlsx": xlsx_sheet}
#: A group is split only if it has more rollouts than the first, and the sheet would otherwise hold
#: fewer groups than the second. An audit's intervals rest on the number of groups.
_ALWAYS_WHOLE, _FEWEST_GROUPS = 8, 15


def _parser() -> Parser:
    parser = Parser(
        prog="calibrant label",
        description="Draws groups from the whole run, and writes their text, but no score.",
    )
    parser.add_input()
    parser.add_argument(
        "--sheet", required=True, action=Once, metavar="F", help="a new .xlsx or .csv to write"
    )
    parser.add_argument(
        "--count", action=Once, type=int, metavar="N", help="about how many rollouts (200)"
    )
    parser.add_argument(
        "--labels",
        action="append",
        default=[],
        metavar="SHEET",
        help="an earlier sheet, whose rollouts are not drawn again",
    )
    parser.add_argument("--seed", action=Once, type=int, metavar="N", help="of the draw (0)")
    return parser


def drawn(groups: Any, count: int, seed: int) -> list[Any]:
    """The rows of some groups, with one chance for every row, and spread evenly over the run.

    Both are in a random order, so that a sheet which is filled only in part is a fair sample too.
    """
    dice = np.random.default_rng(seed)
    rows = np.lexsort((dice.random(len(groups)), groups))
    starts = np.flatnonzero(np.diff(groups[rows], prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    pieces = -(-sizes // max(_ALWAYS_WHOLE, count // _FEWEST_GROUPS))
    piece = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
    starts = starts.repeat(pieces) + piece * sizes.repeat(pieces) // pieces.repeat(pieces)
    ends, total = np.append(starts[1:], len(rows)), len(starts)
    wanted = min(math.ceil(count * total / len(rows)), total)
    # Even strides give equal chances. Neighbours are shuffled, as a file may cycle through tasks.
    order = np.lexsort((dice.random(total), np.arange(total) * wanted // total))
    chosen = order[(np.arange(wanted) * total + dice.integers(total)) // wanted]
    return [rows[starts[each] : ends[each]] for each in dice.permutation(chosen)]


def _lines(files: JudgedFiles, group_of: dict[int, int]) -> Iterator[dict[str, Any]]:
    """The files are read again, since all their text might not fit in memory."""
    drawn_from = int(files.all.columns["row"][-1]) + 1
    for rows in files.batches():
        if not (chosen := [k for k, row in enumerate(rows.numbers) if row in group_of]):
            continue
        texts = texts_of(rows, chosen)
        for k, fingerprint in enumerate(fingerprints(rows, chosen)):
            row = rows.numbers[chosen[k]]
            yield {
                "row": row,
                "group": group_of[row],
                **{name: texts[name][k] if name in texts else "" for name in ("id", *_TEXTS)},
                "label": None,
                "key": key_of(row, drawn_from, fingerprint),
            }


def _check_new(path: str) -> None:
    if os.path.lexists(path):
        raise ValueError(f"--sheet {path}: exists and may hold labels, so it is not overwritten")


def run(words: Sequence[str]) -> None:
    given = _parser().parse_intermixed_args(words)
    count, seed = 200 if given.count is None else given.count, given.seed or 0
    if (write := _WRITERS.get(Path(given.sheet).suffix.lower())) is None:
        raise ValueError(f"--sheet {given.sheet}: expected a name that ends in .xlsx or .csv")
    if not 1 <= count <= 1_000_000 or seed < 0:
        raise ValueError("expected a --count from 1 to 1,000,000, and a --seed of 0 or above")
    for path in map(Path, given.files):
        if str(path) == "-" or path.is_fifo():
            raise ValueError("a sheet is drawn from a file that can be read again, not from a pipe")
        if path.resolve() == Path(given.sheet).resolve().parent:
            raise ValueError(f"--sheet {given.sheet}: would be read as a part of {path}")
    _check_new(given.sheet)
    earlier = Sheets(given.labels)
    files = JudgedFiles(given, earlier, judges=None)
    left = files.all.where(~np.isin(files.all.columns["row"], list(earlier.entries)))
    if not len(rows := left.columns["row"]):
        raise ValueError("every rollout is on a sheet already")
    groups = drawn(left.groups, count, seed)
    group_of = {row: k for k, group in enumerate(groups, 1) for row in rows[group].tolist()}
    lines = {line["row"]: line for line in _lines(files, group_of)}
    if len(lines) < len(group_of):
        raise ValueError("the file lost rows while it was read")
    names = [name for name in lines[min(lines)] if any(each[name] != "" for each in lines.values())]
    table = [names, *([lines[row][name] for name in names] for row in group_of)]

    sheets = [word for each in (*given.labels, given.sheet) for word in ("--labels", each)]
    said = [
        f"{given.sheet} has {len(lines):,} of {len(files.all.columns['row']):,} rollouts, in "
        f"{len(groups):,} groups.",
        "Write each one's true reward under label, as a number or as yes or no. If you stop early, "
        "do so in the sheet's order.",
        "Then run this, with --judge FIELD for each signal that is not named judge or in signals:",
        f"  {command_line('audit', given, FIELDS, *sheets)}",
        *(f"note: {note}" for note in files.notes),
    ]
    if len(groups) == len(lines) > 1:
        said.append("note: no group has two rollouts, so the audit cannot tell how one is ranked")
    if "completion" not in names:
        said.append("note: found no text to show; --field completion=SOURCE names it")
    with replacing(given.sheet, write(table)):
        _check_new(given.sheet)
        print_lines(said)
