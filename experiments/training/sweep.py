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
Rungs = Mapping[str, int]

VALIDATION_SEEDS = (100, 101)
TEST_SEEDS = tuple(range(8))
#: A setting's value at rung 0, and the factor from one rung to the next.
LADDERS = {"rate": (1e-3, 2.0), "beta": (1.0, 3.0)}


class MissingError(Exception):
    """A run that may not be trained, or a table's place in the page."""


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


def settings_at(rungs: Rungs) -> dict[str, float]:
    values = {name: LADDERS[name][0] * LADDERS[name][1] ** rung for name, rung in rungs.items()}
    return {name: rounded(value) for name, value in values.items()}


def neighbours(rungs: Rungs) -> Iterator[Rungs]:
    for name, rung in rungs.items():
        yield from ({**rungs, name: rung + step} for step in (1, -1))


def rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [rounded(each) for each in value]
    if not math.isfinite(value):
        raise ValueError(f"a run gave {value}")
    return float(f"{value:.4g}") if isinstance(value, float) else value


class Sweep:
    """The runs in a folder: a JSON Lines file for each method, and a line for each run."""

    def __init__(self, folder: Path, *, may_train: bool) -> None:
        self.folder, self.may_train = folder, may_train

    def run(self, method: Method, rungs: Rungs, seed: int) -> Figures:
        """Trains only if this run is not in the method's file yet."""
        path = self.folder / f"{method.name}.jsonl"
        key = {"seed": seed, "settings": settings_at(rungs)}
        # What follows the last line break is a write that was cut short.
        whole = path.read_text().rpartition("\n")[0].splitlines() if path.exists() else []
        for kept in map(json.loads, whole):
            if key.items() <= kept.items():
                return kept
        if not self.may_train:
            raise MissingError(f"{path} lacks the run {json.dumps(key)}")
        figures = method.train(seed, **settings_at(rungs))
        run = key | {name: rounded(value) for name, value in figures.items()}
        if seed in VALIDATION_SEEDS:
            run = {name: value for name, value in run.items() if not isinstance(value, list)}
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.truncate(sum(len(line) + 1 for line in whole))
            print(json.dumps(run, separators=(",", ":")), file=file)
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
        while True:
            score = self.validated(method, best)
            better = (each for each in neighbours(best) if self.validated(method, each) > score)
            if (step := next(better, None)) is None:
                return best
            best = step

    def tested(self, method: Method) -> list[Figures]:
        rungs = self.tuned(method)
        return [self.run(method, rungs, seed) for seed in TEST_SEEDS]

    def finished(self, methods: Iterable[Method]) -> list[Method]:
        """Those whose runs are all there, which is all of them if the sweep may train."""
        done = []
        for method in methods:
            with contextlib.suppress(MissingError):
                self.tested(method)
                done.append(method)
        return done
