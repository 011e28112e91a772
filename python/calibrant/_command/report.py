"""The whole of an audit, for all judges and parts, as sections and as one JSON object."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import metrics
from .findings import Answer, Findings, answers, method_for, span
from .judged_file import Judged, JudgedFiles
from .teaching import teaching_of


@dataclass
class Section:
    title: str
    answers: list[Answer] = field(default_factory=list)
    #: Its first row is the header.
    table: list[list[str]] = field(default_factory=list)
    plotted: metrics.AuditReport | None = None


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value) | ({"alarm": value.alarm} if hasattr(value, "alarm") else {})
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
    return _plain({"judge": found.judge, **vars(found.audit), **more})


def _table(first: str, rows: list[tuple[str, Findings]]) -> list[list[str]]:
    table = [[first, "Labels", "True reward", "Judge's error", "AUROC within groups", "Gamed"]]
    for name, found in rows:
        audit = found.audit
        values = [
            span(each, digits=3)
            for each in (audit.true_reward, audit.judge_error, audit.group_auroc)
        ]
        gaming = audit.gaming
        gamed = (
            f"since step {gaming.since.value:.12g}"
            if gaming.alarm
            else "no alarm"
            if gaming.rise.known
            else "unknown"
        )
        table.append(
            [
                name,
                f"{audit.labels:,}",
                *(values if audit.enough_labels else ["too few fair labels", "", ""]),
                gamed,
            ]
        )
    return table if any(found.has_steps for _, found in rows) else [row[:-1] for row in table]


def _gaps(judged: Judged, judge: str) -> list[str]:
    """The rollouts that the labels do not stand for."""
    columns, said = judged.columns, []
    labelled, unjudged = ~np.isnan(columns["reward"]), np.isnan(judged.judges[judge])
    if unjudged.any():
        counted = "Their labels count in the true mean."
        unknown = "None has a label, so the answers are for the others."
        fate = counted if labelled[unjudged].any() else unknown
        said.append(f"Rollouts with no score: {unjudged.sum():,}. {fate}")
    if never := (~unjudged & (columns.get("chance", 1) == 0)).sum():
        said.append(
            f"Rollouts with no chance of a label: {never:,}. The answers may not hold there."
        )
    if "step" in columns and labelled.any():
        steps = columns["step"]
        first, last = steps[labelled].min(), steps[labelled].max()
        if (outside := ((steps < first) | (steps > last)).mean()) > max(0.1, 10 / labelled.sum()):
            said.append(
                f"All labels are from steps {first:.12g} to {last:.12g}. The answers may not hold "
                f"for the other {outside:.0%} of the rollouts, nor for the whole run."
            )
    return said


class Report:
    def __init__(
        self, files: JudgedFiles, by: str | None, precision: float, same_scale: bool | None
    ) -> None:
        self._files, self._by, self._precision = files, by, precision
        self.notes, self._same_scale = list(files.notes), same_scale
        self.judges: dict[str, Findings] = {}
        for judge in files.all.judges:
            with files.located(judge):
                self.judges[judge] = self._findings(files.all, judge)
        self._parts = [
            (name, [self._findings(part, judge) for judge in self.judges])
            for name, part in files.parts()
        ]
        self._leads = self._compared()

    def _findings(self, judged: Judged, judge: str) -> Findings:
        columns, computed = judged.columns, judge in self._files.computed
        whole = self.judges.get(judge)
        audit = metrics.audit(
            judged.judges[judge],
            columns["reward"],
            columns["group"],
            **{name: columns.get(name) for name in ("step", "length", "chance")},
            precision=self._precision,
            same_scale=False if computed else whole.audit.same_scale if whole else self._same_scale,
        )
        teaching = teaching_of(judged, judge) if audit.enough_labels and not whole else None
        return Findings(
            judge,
            audit,
            "step" in columns,
            "length" in columns,
            computed,
            self._precision,
            teaching,
            _gaps(judged, judge),
        )

    def _compared(self) -> list[dict[str, Any]]:
        """Each judge against the one that ranks best."""
        ranked = {
            name: found.audit.group_auroc.value
            for name, found in self.judges.items()
            if found.audit.group_auroc.known
        }
        best = max(ranked, key=ranked.__getitem__, default="")
        columns, scores = self._files.all.columns, self._files.all.judges
        return [
            {
                "judge": best,
                "other": other,
                "lead": metrics.ranking_lead(
                    scores[best],
                    scores[other],
                    columns["reward"],
                    columns["group"],
                    step=columns.get("step"),
                    chance=columns.get("chance"),
                ),
            }
            for other in ranked
            if other != best
        ]

    @property
    def summary(self) -> list[str]:
        audit = next(iter(self.judges.values())).audit
        counts = (
            f"{audit.rollouts:,} rollouts in {audit.groups:,} groups, and {audit.labels:,} labels."
        )
        notes = [
            f"{note[0].upper()}{note[1:]}."
            if note.startswith(("read ", "not read"))
            else f"{note}."
            for note in self.notes
        ]
        return [f"{counts} Brackets hold 95% intervals.", *notes]

    def sections(self) -> list[Section]:
        sections = [
            Section(f"Judge: {name}", answers(found), plotted=found.audit)
            for name, found in self.judges.items()
        ]
        if len(self.judges) > 1:
            said = [
                f"{each['judge']} leads {each['other']} by "
                f"{span(each['lead'])}{'' if each['lead'].lower > 0 else ', which may be chance'}."
                for each in self._leads
            ]
            asked = Answer("Which ranks a group best?", said or ["The labels cannot tell."])
            sections.append(
                Section("The judges compared", [asked], _table("Judge", list(self.judges.items())))
            )
        for number, judge in enumerate(self.judges if self._by else ()):
            rows = [(name, found[number]) for name, found in self._parts]
            sections.append(Section(f"{judge}, by {self._by}", table=_table(self._by or "", rows)))
        return sections

    def as_object(self) -> dict[str, Any]:
        """The first judge's fields lie at the top, here and in each part."""

        def with_judges(findings: list[Findings]) -> dict[str, Any]:
            objects = list(map(_object_of, findings))
            return objects[0] | ({"judges": objects} if len(objects) > 1 else {})

        whole = with_judges(list(self.judges.values())) | {"notes": self.notes}
        if len(self.judges) > 1:
            whole["comparisons"] = _plain(self._leads)
        if self._by:
            whole |= {
                "by": self._by,
                "parts": [{"value": name, **with_judges(found)} for name, found in self._parts],
            }
        return whole
