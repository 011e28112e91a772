"""Keeps text from a file from steering a terminal, and flags from being lost."""

import argparse
import re
import shlex
import sys
from collections.abc import Collection, Iterable
from typing import Any, NoReturn

#: Control characters, those that reorder or break lines, and what UTF-8 or XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str, *, lines: bool = False) -> str:
    """With `lines`, line ends and tabs stay."""
    if lines:
        return "".join(
            each if each in ("\n", "\t") else printable(each)
            for each in re.split("([\n\t])", text.replace("\r\n", "\n"))
        )
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def abridged(text: str, most: int) -> str:
    """The end stays, since an answer is often there."""
    half = most // 2 - 3
    return text if len(text) <= most else f"{text[:half]} [...] {text[1 - half :]}"


def write_results(pieces: Iterable[bytes]) -> None:
    try:
        # A stream of its own, since sys.stdout would try a failed write again at the exit.
        with open(sys.stdout.fileno(), "wb", 1 << 16, closefd=False) as output:
            output.writelines(pieces)
    except OSError as fault:
        raise ValueError(f"cannot write to standard output: {fault.strerror}") from None


def print_lines(lines: Iterable[str]) -> None:
    text = "".join(f"{printable(line)}\n" for line in lines)
    write_results([text.encode(sys.stdout.encoding, "backslashreplace")])


def command_line(name: str, given: argparse.Namespace, fields: Collection[str], *more: str) -> str:
    """Another command, which reads the same input in the same way. It takes only these `fields`."""
    files = ["FILE"] if len(given.files) > 3 or "-" in given.files else given.files
    taken = [f"--field={each}" for each in given.field if each.partition("=")[0].strip() in fields]
    missing = [f"--missing={each}" for each in given.missing]
    return shlex.join(["calibrant", name, *files, *taken, *missing, *more])


def _not_empty(word: str) -> str:
    """A shell's unset variable gives an empty word, which as a path is the current folder."""
    if not word:
        raise argparse.ArgumentTypeError("is empty")
    return word


class Parser(argparse.ArgumentParser):
    def __init__(self, **named: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **named
        )
        self.register("type", None, _not_empty)

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))

    def add_input(self) -> None:
        self.add_argument(
            "files",
            nargs="+",
            metavar="FILE",
            help=(
                "JSON Lines, JSON, CSV, xlsx, Parquet or Inspect's log; several, or a folder, are "
                "one input; - is standard input"
            ),
        )
        self.add_argument(
            "--field",
            action="append",
            default=[],
            metavar="NAME=SOURCE",
            help="takes a field from another, by a dotted path; A+B joins ids and adds numbers",
        )
        self.add_argument(
            "--missing",
            action="append",
            default=[],
            metavar="VALUE",
            help="a score that means a failure, and is read as null, as in --missing=-1",
        )


class Once(argparse.Action):
    """argparse would keep the last of two values, and say nothing."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) is not self.default:
            parser.error(f"{option_string} is given twice")
        setattr(namespace, self.dest, values)
