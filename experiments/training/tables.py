"""Markdown tables of the runs, and their places in a page."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import stats

from .sweep import Method, MissingError, Sweep, settings_at

_SETTINGS = {"rate": "Rate", "beta": "β", "clip": "ε"}
_PLACE = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Column(NamedTuple):
    """The mean over the test seeds of one figure, times `scale`."""

    title: str
    figure: str
    digits: int = 1
    scale: float = 100
    with_interval: bool = False


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of its 95% interval by Student's t."""
    return float(np.mean(values)), float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    return re.sub(r"-(?=\d)(?<!e-)", "\N{MINUS SIGN}", "\n".join(lines))


def _settings(sweep: Sweep, methods: Sequence[Method]) -> dict[str, list[str]]:
    """A column for each setting that any of the methods has."""
    tuned = [settings_at(sweep.tuned(method)) for method in methods]
    return {
        title: [
            np.format_float_positional(each[name], 3, fractional=False, trim="-")
            if name in each
            else ""
            for each in tuned
        ]
        for name, title in _SETTINGS.items()
        if any(name in each for each in tuned)
    }


def _of_columns(columns: Mapping[str, Sequence[str]]) -> str:
    return markdown(list(columns), zip(*columns.values(), strict=True))


def _naming_absent(table: str, wanted: Sequence[Method], shown: Sequence[Method]) -> str:
    absent = "; ".join(each.title for each in wanted if each not in shown)
    return f"{table}\n\nNot run yet: {absent}." if absent else table


@dataclass(frozen=True)
class Comparison:
    """A row for each method. The first column, which is the score, has intervals."""

    methods: Sequence[Method]
    columns: Sequence[Column]
    #: Under each title, every method's lead over this one, seed by seed.
    leads: Mapping[str, Method] = field(default_factory=dict)

    def __call__(self, sweep: Sweep) -> str:
        score, *others = self.columns
        methods = sweep.finished(self.methods)

        def values(method: Method, column: Column) -> list[float]:
            runs = sweep.tested(method)
            return [column.scale * run[column.figure] for run in runs if column.figure in run]

        def with_interval(numbers: Sequence[float], sign: str = "") -> str:
            mean, half = interval(numbers)
            return f"{mean:{sign}.{score.digits}f} ± {half:.{score.digits}f}"

        def lead(method: Method, rival: Method) -> str:
            pairs = zip(values(method, score), values(rival, score), strict=True)
            return with_interval([own - other for own, other in pairs], "+") * (method != rival)

        def mean(method: Method, column: Column) -> str:
            numbers = values(method, column)
            if column.with_interval:
                return with_interval(numbers)
            shown = f"{np.mean(numbers):.{column.digits}f}" if numbers else ""
            return shown if shown.strip("-0.") else shown.lstrip("-")

        cells = {
            "Method": [method.title for method in methods],
            score.title: [with_interval(values(method, score)) for method in methods],
        }
        for title, rival in self.leads.items():
            if sweep.finished([rival]):
                cells[title] = [lead(method, rival) for method in methods]
        for column in others:
            cells[column.title] = [mean(method, column) for method in methods]
        return _naming_absent(_of_columns(cells | _settings(sweep, methods)), self.methods, methods)


@dataclass(frozen=True)
class Validation:
    """Each method's best accuracy on the validation seeds."""

    methods: Sequence[Method]

    def __call__(self, sweep: Sweep) -> str:
        methods = sweep.finished(self.methods, tested=False)
        best = [100 * sweep.validated(method, sweep.tuned(method)) for method in methods]
        cells = {
            "On the validation seeds": [method.title for method in methods],
            "Accuracy": [f"{score:.1f}" for score in best],
        }
        return _naming_absent(_of_columns(cells | _settings(sweep, methods)), self.methods, methods)


def filled(page: str, tables: Mapping[str, str]) -> str:
    """Puts each table between `<!-- table: its name -->` and `<!-- end -->`."""
    if absent := tables.keys() - {found[2] for found in _PLACE.finditer(page)}:
        raise MissingError(f"the page has no place for the tables {sorted(absent)}")
    return _PLACE.sub(
        lambda found: (
            f"{found[1]}\n{tables[found[2]]}\n\n{found[3]}" if found[2] in tables else found[0]
        ),
        page,
    )
