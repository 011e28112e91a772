"""`calibrant advantages`: reads any file, and runs the C++ program's recipes on it."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from .. import _program
from .._files.reader import Reader, parse_mapping
from .._files.records import add_rows
from .terminal import Once, Parser, printable


def _parser() -> Parser:
    parser = Parser(
        prog="calibrant advantages",
        description="Computes advantages, and writes one JSON object a rollout.",
        epilog=_program.describe_recipes(),
    )
    parser.add_input()
    parser.add_argument(
        "--recipe", required=True, action=Once, metavar="NAME", help="one of those below"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="changes a setting"
    )
    for flag, meaning in _program.file_flags():
        parser.add_argument(flag, dest=flag, action=Once, metavar="FILE", help=meaning)
    return parser


def run(words: Sequence[str]) -> None:
    given = _parser().parse_intermixed_args(words)
    recipe = os.fsencode(given.recipe)
    fields, passed_over = _program.fields_of(recipe)
    names = list(dict.fromkeys([*fields, "episode"]))
    mapping = parse_mapping(given.field, names)
    notes: list[str] = []

    def read(files: Sequence[str], *, strict: bool) -> Any:
        reader, file = Reader(files, names, mapping, strict=strict), _program.RolloutFile()
        for rows in reader:
            add_rows(file, rows, [*names, *passed_over])
            file.joins_episodes |= "episode" in rows.moved
        notes.extend(reader.notes)
        if strict and "step" in reader.fields and reader.source_of("group") == "group":
            notes.append("a group is joined over its steps; --field group=step+group parts them")
        return file

    paths = {flag: vars(given)[flag] for flag, _ in _program.file_flags()}
    _program.run(
        recipe,
        list(map(os.fsencode, given.set)),
        {flag: os.fsencode(path) for flag, path in paths.items() if path is not None},
        read(given.files, strict=True),
        lambda path: read([os.fsdecode(path)], strict=False),
    )
    for note in notes:
        print(f"  note: {printable(note)}", file=sys.stderr)
