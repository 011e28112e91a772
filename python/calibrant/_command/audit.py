"""`calibrant audit`: how far can a judge be trusted?"""

import json
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from .files.output import replacing
from .files.reader import parse_mapping
from .judged_file import FIELDS, JudgedFiles
from .report import Report
from .terminal import Once, Parser, printable, write_results

_ABOUT = """Audits a judge against labels on a random part of the rollouts.

A row has a group, the judge's score as judge, and a reward where it is labelled. It may have a
step, a length, its chance of being labelled, and the judge's own bounds lower and upper."""


def _parser() -> Parser:
    parser = Parser(prog="calibrant audit", description=_ABOUT)
    parser.add_input()
    parser.add_argument(
        "--judge",
        action="append",
        default=[],
        metavar="FIELD",
        help=(
            "the field to audit; several are compared. teacher and rlpr are computed from the "
            "fields of the recipes trac and rlpr"
        ),
    )
    parser.add_argument("--by", action=Once, metavar="FIELD", help="also audits each value's rows")
    parser.add_argument(
        "--precision",
        action=Once,
        type=float,
        default=0.02,
        metavar="P",
        help="how closely you want to know the mean, as a share of the rewards' range (0.02)",
    )
    parser.add_argument(
        "--scale",
        action=Once,
        choices=("same", "other"),
        help="whether scores are on the rewards' scale; by default their ranges tell",
    )
    parser.add_argument("--json", action="store_true", help="prints one object, and no sentences")
    parser.add_argument("--html", action=Once, metavar="F", help="also writes a page with plots")
    return parser


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        100,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _lines(report: Report) -> Iterator[str]:
    yield from map(_wrapped, report.summary)
    for section in report.sections():
        yield f"\n== {printable(section.title)}"
        for question, sentences in section.answers:
            yield question
            yield from (_wrapped(sentence, "  ") for sentence in sentences)
        table = [[printable(cell[:60]) for cell in row] for row in section.table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _check_page(path: Path) -> None:
    from .page import MARK  # matplotlib is slow to import

    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise ValueError(f"--html {path}: expected a file's name in a folder that exists")
    if path.is_file():
        with path.open("rb") as earlier:
            if earlier.read(len(MARK)) not in (b"", MARK.encode()):
                raise ValueError(
                    f"--html {path}: exists and is no page of an audit, so it is not overwritten"
                )


def run(words: Sequence[str]) -> None:
    given = _parser().parse_intermixed_args(words)
    mapping = parse_mapping(given.field, FIELDS)
    if len(set(given.judge)) < len(given.judge):
        raise ValueError("--judge names one field twice")
    if not 1e-6 <= given.precision <= 1:
        raise ValueError(f"--precision is {given.precision}; expected a number from 1e-6 to 1")
    if given.html is not None:
        _check_page(Path(given.html))
    judges = list(dict.fromkeys([*["judge"] * ("judge" in mapping), *given.judge]))
    files = JudgedFiles(given.files, mapping, judges, given.by, given.missing)
    report = Report(files, given.by, given.precision, given.scale and given.scale == "same")
    text = json.dumps(report.as_object()) if given.json else "\n".join(_lines(report))
    if given.html:
        from .page import page_of

    with replacing(given.html, page_of(report).encode()) if given.html else nullcontext():
        write_results([f"{text}\n".encode(sys.stdout.encoding, "backslashreplace")])
