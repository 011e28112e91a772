"""`calibrant audit`: how far can each judge be trusted, and what is their best mix?"""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from .files.output import replacing
from .judged_file import JudgedFiles
from .report import Report
from .sheet import Sheets
from .terminal import Once, Parser, abridged, print_lines, printable
from .views import as_object, sections_of

_ABOUT = """Audits judges against labels on a random part of the rollouts, and learns their mix.

A row has a group, and a score as judge, or several in an object named signals. Labels come from a
sheet of `calibrant label`, or else from the field reward. A row may have a step, a length, its
chance of being labelled, and the judge's own bounds lower and upper."""
_LISTS = {
    "--labels": ("SHEET", "a filled sheet of `calibrant label`; several are joined"),
    "--judge": ("FIELD", "a signal to audit; several are compared with their mix"),
    "--covariate": ("FIELD", "a field that the mix may use, but that is no reward, as a length"),
}
_PAGE = (
    b'<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="calibrant audit">\n'
)
#: How the files start that each flag may overwrite. docs/reference/saved-state.md has a mix's head.
_OURS = {
    "--html": re.escape(_PAGE),
    "--save-mix": rb"(?s)CALIBRNT.{16}(\x03\x00{7}mix|\x17\x00{7}mix_with_missing_scores)",
}


def _parser() -> Parser:
    parser = Parser(prog="calibrant audit", description=_ABOUT)
    parser.add_input()
    for flag, (what, meaning) in _LISTS.items():
        parser.add_argument(flag, action="append", default=[], metavar=what, help=meaning)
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
    parser.add_argument("--json", action="store_true", help="prints the report as one object")
    parser.add_argument("--html", action=Once, metavar="F", help="also writes a page with plots")
    parser.add_argument("--save-mix", action=Once, metavar="F", help="saves the mix, to train on")
    return parser


def _wrapped(text: str, first: str = "") -> list[str]:
    """A command in backticks stays on one line, so that it can be copied."""
    lines = textwrap.wrap(
        re.sub("`.+`", lambda command: command[0].replace(" ", "\0"), printable(text)),
        100,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [line.replace("\0", " ") for line in lines]


def _lines(report: Report) -> Iterator[str]:
    yield from (line for each in report.verdict for line in _wrapped(each))
    yield "What to do next"
    yield from (line for each in report.next_steps for line in _wrapped(each, "  - "))
    yield from (line for each in report.summary for line in _wrapped(each))
    for section in sections_of(report):
        if section.table or section.answers or section.cases:
            yield from ("", f"== {section.title}")
        table = [[printable(cell[:60]) for cell in row] for row in section.table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        for question, sentences in section.answers:
            yield question
            yield from (line for each in sentences for line in _wrapped(each, "  "))
        for case in section.cases:
            yield from (case.title, *_wrapped(case.about, "  "))
            yield from (f"  {name}: {abridged(text, 86)}" for name, text in case.texts.items())


def _check_output(flag: str, path: Path) -> None:
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise ValueError(f"{flag} {path}: expected a file's name in a folder that exists")
    if path.is_file():
        with path.open("rb") as earlier:
            if (start := earlier.read(len(_PAGE))) and not re.match(_OURS[flag], start):
                raise ValueError(
                    f"{flag} {path}: exists and is another kind of file, so it is not overwritten"
                )


def run(words: Sequence[str]) -> None:
    given = _parser().parse_intermixed_args(words)
    if len({*given.judge, *given.covariate}) < len(given.judge + given.covariate):
        raise ValueError("--judge or --covariate names one field twice")
    if not 1e-6 <= given.precision <= 1:
        raise ValueError(f"--precision is {given.precision}; expected a number from 1e-6 to 1")
    for flag, path in zip(_OURS, (given.html, given.save_mix), strict=True):
        if path:
            _check_output(flag, Path(path))
    if (
        given.html
        and given.save_mix
        and Path(given.html).resolve() == Path(given.save_mix).resolve()
    ):
        raise ValueError("--html and --save-mix name one file")
    sheets = Sheets(given.labels)
    files = JudgedFiles(given, sheets, given.judge, covariates=given.covariate, by=given.by)
    report = Report(files, given)
    with ExitStack() as outputs:
        if given.html:
            from .page import page_of  # matplotlib is slow to import

            outputs.enter_context(replacing(given.html, _PAGE + page_of(report).encode()))
        if given.save_mix and report.mix:
            outputs.enter_context(replacing(given.save_mix, report.mix.state_dict()["state"]))
        print_lines([json.dumps(as_object(report))] if given.json else _lines(report))
