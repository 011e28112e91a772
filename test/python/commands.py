"""Runs the command's parts in this process."""

import json
from importlib import import_module
from typing import NamedTuple


class Printed(NamedTuple):
    out: str
    err: str

    def field(self, name="advantage"):
        return [json.loads(line)[name] for line in self.out.splitlines()]


def run(capfd, command, *words):
    capfd.readouterr()
    import_module(f"calibrant._command.{command}").run(list(map(str, words)))
    return Printed(*capfd.readouterr())


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
