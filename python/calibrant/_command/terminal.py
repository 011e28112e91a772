"""Keeps text from a file from steering a terminal, and flags from being lost."""

import argparse
import re
from typing import Any, NoReturn

#: Control characters, those that reorder or break lines, and bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class Parser(argparse.ArgumentParser):
    def __init__(self, **named: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **named
        )

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))

    def add_input(self) -> None:
        self.add_argument(
            "files",
            nargs="+",
            metavar="FILE",
            help=(
                "JSON Lines, JSON, CSV or Parquet; several, or a folder, are one input; - is "
                "standard input"
            ),
        )
        self.add_argument(
            "--field",
            action="append",
            default=[],
            metavar="NAME=SOURCE",
            help="takes a field from another, by a dotted path; A+B joins ids and adds numbers",
        )


class Once(argparse.Action):
    """argparse would keep the last of two values, and say nothing."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) is not self.default:
            parser.error(f"{option_string} is given twice")
        setattr(namespace, self.dest, values)
