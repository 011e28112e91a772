"""A report as sections, which the terminal and the page show, and as one object for programs."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import metrics
from .disagreements import Case
from .findings import Answer, Findings, answers, change_of, method_for, span, verdict
from .report import LEVELS, Report, comparison

_ABOUT_THE_MIX = (
    "A prediction of the label from the signals. It is judged here only on prompts that it did not "
    "learn from. A weight is how far it rises with one std of that signal within a group."
)


@dataclass
class Section:
    title: str
    #: Its first row is the header.
    table: Sequence[Sequence[str]] = ()
    answers: Sequence[Answer] = ()
    cases: Sequence[Case] = ()
    #: The kind of plot that the page draws, and of which signals.
    plot: str = ""
    plotted: Sequence[Findings] = ()
    #: Whether the page hides it until it is asked for.
    folded: bool = False


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        flags = [name for name in ("alarm", "gamed") if hasattr(value, name)]
        value = vars(value) | {name: getattr(value, name) for name in flags}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _object_of(found: Findings) -> dict[str, Any]:
    said = [sentence for answer in answers(found) for sentence in answer.sentences]
    more = {"intervals": found.teaching, "method": method_for(found)[0], "sentences": said}
    return {"judge": found.judge, "level": verdict(found).level, **vars(found.audit), **more}


def _cell(value: metrics.Estimate) -> str:
    return span(value, digits=2) * value.known


_COLUMNS: dict[str, Callable[[Findings], str]] = {
    "Verdict": lambda found: LEVELS[verdict(found).level],
    "Labels": lambda found: f"{found.audit.labels:,}",
    "True reward": lambda found: _cell(found.audit.true_reward),
    "AUROC in a group": lambda found: _cell(found.audit.group_auroc),
    "AUROC over all": lambda found: _cell(found.audit.auroc) * (not found.audit.group_auroc.known),
    "Mean error": lambda found: _cell(found.audit.judge_error),
    "Over the run": lambda found: change_of(found.audit) * found.has_steps,
}


def _table(columns: dict[str, list[str]]) -> list[tuple[str, ...]]:
    return list(
        zip(*([name, *cells] for name, cells in columns.items() if any(cells)), strict=True)
    )


def _columns(findings: Sequence[Findings], *without: str) -> dict[str, list[str]]:
    return {
        name: list(map(cell, findings)) for name, cell in _COLUMNS.items() if name not in without
    }


def sections_of(report: Report) -> Iterator[Section]:
    found, asked = list(report.found.values()), []
    columns = {"Signal": list(report.found)} | _columns(found, "Labels", "True reward")
    if said := [
        comparison(report.best.judge, *each) for each in report.leads.items() if each[1].known
    ]:
        asked.append(Answer("Which signal is best alone?", said))
    if report.mix:
        weights = {name: each.weight for name, each in report.mix.report.items()}
        del columns["Mean error"]
        for title, cells in (
            ("Behind the mix by", report.mix_leads),
            ("Weight in the mix", weights),
        ):
            columns[title] = [_cell(cells[n]) if n in cells else "" for n in report.found]
        said = [
            f"It also reads {n}, with the weight {span(weights[n])}." for n in report.covariates
        ]
        asked.append(Answer("What is the mix?", [_ABOUT_THE_MIX, *said]))
    yield Section("The signals", _table(columns), asked, plot="ranking", plotted=found)
    if timed := [each for each in found if len(each.audit.spans) > 1]:
        yield Section("The run over time", plot="run", plotted=timed)
    if report.cases:
        yield Section("Where score and label disagree most", cases=report.cases)
    for number, each in enumerate(found):
        title, folded = f"In detail: {each.judge}", len(found) > 1
        yield Section(title, (), answers(each), plot="curve", plotted=[each], folded=folded)
        if by := report.by:
            columns = _columns([parts[number] for _, parts in report.parts], "Verdict")
            table = _table({f"{by} ": [value for value, _ in report.parts]} | columns)
            yield Section(f"{each.judge}, by {by}", table, folded=folded)


def as_object(report: Report) -> dict[str, Any]:
    """The first signal's fields lie at the top, here and in each part."""

    def of_all(findings: list[Findings]) -> dict[str, Any]:
        objects = list(map(_object_of, findings))
        mix = {"mix": objects.pop()} if report.mix else {}
        return objects[0] | ({"judges": objects} if len(objects) > 1 else {}) | mix

    whole: dict[str, Any] = {
        "verdict": {"level": report.level, "sentences": report.verdict, "next": report.next_steps},
        "files": report.paths,
        "date": report.date,
        "notes": report.notes,
        **of_all(list(report.found.values())),
        "comparisons": [
            {"judge": report.best.judge, "other": other, "lead": lead}
            for other, lead in report.leads.items()
        ],
        "disagreements": report.cases,
    }
    if report.mix:
        whole["mix"] |= {"signals": report.mix.report, "leads": report.mix_leads}
    if report.by:
        parts = [{"value": value, **of_all(found)} for value, found in report.parts]
        whole |= {"by": report.by, "parts": parts}
    return _plain(whole)
