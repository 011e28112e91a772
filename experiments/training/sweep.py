"""Tunes each method, runs it on other seeds, and keeps every run so that a sweep can resume."""

import contextlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

#: What a run measured. Tuning maximises its "score".
Figures = dict[str, Any]
#: Each tuned setting's rung on its ladder.
Rungs = Mapping[str, float]

VALIDATION_SEEDS = (100, 101)
TEST_SEEDS = tuple(range(8))
#: A setting's value at rung 0, and the factor from one rung to the next.
LADDERS = {"rate": (1e-3, 2.0), "beta": (1.0, 3.0), "clip": (0.2, 3.0)}


class MissingError(Exception):
    """A run that may not be trained, or a table's place in the page."""


class DamagedError(Exception):
    """A line of results that is not a run."""


@dataclass(frozen=True)
class Method:
    """`train(seed, **settings)` is one run."""

    name: str
    title: str
    train: Callable[..., Figures]
    #: Where tuning starts.
    start: Rungs = field(default_factory=lambda: {"rate": 0})
    #: Another method, whose tuned settings this one takes in place of its own.
    tuned_as: "Method | None" = None
    #: Tuning climbs by each of these many rungs in turn.
    strides: tuple[float, ...] = (1,)
    test_seeds: tuple[int, ...] = TEST_SEEDS


def settings_at(rungs: Rungs) -> dict[str, float]:
    values = {name: LADDERS[name][0] * LADDERS[name][1] ** rung for name, rung in rungs.items()}
    return {name: rounded(value) for name, value in values.items()}


def neighbours(rungs: Rungs, stride: float) -> Iterator[Rungs]:
    for name, rung in rungs.items():
        yield from ({**rungs, name: rung + step} for step in (stride, -stride))


def rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [rounded(each) for each in value]
    if not math.isfinite(value):
        raise ValueError(f"a run gave {value}")
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _parsed(line: bytes) -> Figures | None:
    """None unless the line holds a run with a finite score."""
    with contextlib.suppress(ValueError, TypeError, KeyError):
        run = json.loads(line)
        if math.isfinite(run["score"]) and {"seed", "settings"} <= run.keys():
            return run
    return None


def _kept(path: Path) -> tuple[list[Figures], bytes]:
    """A file's runs, and its bytes without a last write that was cut short."""
    *lines, last = (path.read_bytes() if path.exists() else b"").split(b"\n")
    if _parsed(last):
        lines.append(last)
    runs = []
    for number, line in enumerate(lines, 1):
        if run := _parsed(line):
            runs.append(run)
        elif line.strip():
            raise DamagedError(f"{path}:{number} is not a run with a seed, settings and a score")
    return runs, b"".join(line + b"\n" for line in lines)


class Sweep:
    """The runs in a folder: a JSON Lines file for each method, and a line for each run."""

    def __init__(self, folder: Path, *, may_train: bool) -> None:
        self.folder, self.may_train = folder, may_train
        #: The names of the methods that `finished` has left out.
        self.left_out: set[str] = set()

    def run(self, method: Method, rungs: Rungs, seed: int) -> Figures:
        """Trains only if this run is not in the method's file yet."""
        path = self.folder / f"{method.name}.jsonl"
        key = {"seed": seed, "settings": settings_at(rungs)}
        runs, whole = _kept(path)
        for kept in runs:
            if key.items() <= kept.items():
                return kept
        if not self.may_train:
            raise MissingError(f"{path} lacks the run {json.dumps(key)}")
        figures = method.train(seed, **settings_at(rungs))
        run = key | {name: rounded(value) for name, value in figures.items()}
        if seed in VALIDATION_SEEDS:
            run = {name: value for name, value in run.items() if not isinstance(value, list)}
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_bytes(whole + json.dumps(run, separators=(",", ":")).encode() + b"\n")
        draft.replace(path)
        print(method.name, key, f"score {run['score']}", flush=True)
        return run

    def validated(self, method: Method, rungs: Rungs) -> float:
        scores = [self.run(method, rungs, seed)["score"] for seed in VALIDATION_SEEDS]
        return sum(scores) / len(scores)

    def tuned(self, method: Method) -> Rungs:
        """Climbs until no neighbouring rung is better, so the best is never at the grid's edge."""
        if method.tuned_as:
            return self.tuned(method.tuned_as)
        best = method.start
        for stride in method.strides:
            best = self._climbed(method, best, stride)
        return best

    def _climbed(self, method: Method, best: Rungs, stride: float) -> Rungs:
        while True:
            score = self.validated(method, best)
            near = neighbours(best, stride)
            better = (each for each in near if self.validated(method, each) > score)
            if (step := next(better, None)) is None:
                return best
            best = step

    def tested(self, method: Method) -> list[Figures]:
        rungs = self.tuned(method)
        return [self.run(method, rungs, seed) for seed in method.test_seeds]

    def finished(self, methods: Iterable[Method], *, tested: bool = True) -> list[Method]:
        """Those whose runs are all there, which is all of them if the sweep may train."""
        done = []
        for method in methods:
            try:
                (self.tested if tested else self.tuned)(method)
                done.append(method)
            except MissingError:
                self.left_out.add(method.name)
        return done
