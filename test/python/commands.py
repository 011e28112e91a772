"""Runs the command's parts in this process."""

import itertools
import json
import random
import re
import sys
from importlib import import_module
from typing import NamedTuple

import pytest

#: For the tests in which a process of its own is the point.
COMMAND = [sys.executable, "-m", "calibrant", "advantages"]


class Printed(NamedTuple):
    out: str
    err: str

    def field(self, name="advantage"):
        return [json.loads(line)[name] for line in self.out.splitlines()]


def run(capfd, command, *words):
    capfd.readouterr()
    import_module(f"calibrant._command.{command}").run(list(map(str, words)))
    return Printed(*capfd.readouterr())


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_lines(path, rows):
    path.write_text(as_lines(rows))
    return path


class Advantages:
    """`calibrant advantages`, on a list of rollouts or on a file's text or bytes."""

    def __init__(self, capfd, folder):
        self._capfd, self._folder, self._names = capfd, folder, itertools.count()

    def file(self, given):
        path = self._folder / f"{next(self._names)}.jsonl"
        text = as_lines(given) if isinstance(given, list) else given
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def printed(self, recipe, given, *options):
        return run(self._capfd, "advantages", "--recipe", recipe, *options, self.file(given))

    def __call__(self, recipe, given, *options, field="advantage"):
        return self.printed(recipe, given, *options).field(field)

    def refuses(self, words, recipe, given, *options):
        with pytest.raises(ValueError, match=re.escape(words)):
            self.printed(recipe, given, *options)
        assert self._capfd.readouterr().out == ""


def near(got, wanted, within=1e-6):
    for one, other in zip(got, wanted, strict=True):
        assert one == pytest.approx(other, abs=within)


def judged_states(count, seed, shift=0.0):
    """A simulated judge, whose second feature says how noisy its first is."""
    rng = random.Random(seed)
    lines = []
    for i in range(count):
        reward, noise = rng.random(), 1 if rng.random() < 0.15 + shift else 0.2
        state = [reward + 0.3 * noise * rng.uniform(-1, 1), noise]
        lines.append({"group": f"{seed}-{i // 4}", "state": state, "reward": reward})
    return lines


def unlabelled(lines):
    return [{"group": line["group"], "state": line["state"]} for line in lines]
