"""The whole of an audit. The terminal, the page and the JSON object all show what is here."""

import dataclasses
import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from .. import fit, metrics
from .files.fields import is_score
from .findings import MIX, Answer, Findings, answers, change_of, method_for, span, verdict
from .judged_file import FIELDS, Judged, JudgedFiles
from .mixed import learned_mix
from .signals import SOURCES
from .teaching import teaching_of
from .terminal import command_line

_ABOUT_THE_MIX = (
    "A prediction of the label from the signals. It is judged here only on prompts that it did not "
    "learn from. A weight is how far it rises with one std of that signal within a group."
)
#: So many rollouts are shown, of those whose score is off by this share of the range or more.
_CASES, _LEAST_GAP = 8, 0.25
#: Two signals are compared on at most so many labels.
_LABELS_OF_A_LEAD = 50_000


class Case(NamedTuple):
    """A rollout on which a signal and the label disagree."""

    row: int
    title: str
    about: str
    label: float
    scores: dict[str, float]
    texts: dict[str, str]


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


#: From the worst to the best.
_LEVELS = {"unknown": "cannot tell", "stop": "do not use", "care": "take care", "use": "use it"}
_COLUMNS: dict[str, Callable[[Findings], str]] = {
    "Verdict": lambda found: _LEVELS[verdict(found).level],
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


def _comparison(one: str, other: str, lead: metrics.Estimate) -> str:
    way, sign = ("better", 1) if lead.value >= 0 else ("worse", -1)
    doubt = "" if lead.lower > 0 or lead.upper < 0 else ", which may be chance"
    return f"{one} ranks a group {way} than {other}, by {span(lead, times=sign)} in AUROC{doubt}."


def _ranks(found: Findings) -> tuple[float, ...]:
    return tuple(np.nan_to_num([found.audit.group_auroc.value, found.audit.auroc.value], nan=-1))


def _in_unit(values: Any, like: Any) -> Any:
    return (values - np.nanmin(like)) / (np.nanmax(like) - np.nanmin(like) or 1)


def _spares_worse(judged: Judged, judge: str) -> bool:
    """Whether it fails to score worse rollouts clearly more often, by over 10 in 100."""
    columns, scored = judged.columns, ~np.isnan(judged.judges[judge])
    if scored.mean() > 0.98:
        return False
    design: dict[str, Any] = {name: columns.get(name) for name in ("step", "chance")}
    return metrics.audit(scored, columns["reward"], columns["group"], **design).auroc.lower > 0.55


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
    def __init__(self, files: JudgedFiles, given: Namespace) -> None:
        self._files, self._given, self.notes = files, given, list(files.notes)
        self._date = date.today().isoformat()
        #: Of each signal, and last of their mix if there is one.
        self._found: dict[str, Findings] = {}
        for name in files.all.judges:
            if name not in files.covariates:
                with files.located(name):
                    self._found[name] = self._findings(files.all, name)
        # Labels that one signal has picked out are no fair sample for the others either.
        for each in self._found.values():
            if not each.audit.enough_labels and each.audit.label_skew.known:
                self._found = {name: dataclasses.replace(each, judge=name) for name in self._found}
        self._signals = list(self._found.values())
        #: The mix leaves them out, since any weight on them would go on paying for the hack.
        self._gamed = [each.judge for each in self._signals if each.audit.gaming.gamed]
        is_wanted = len(files.all.judges) - len(self._gamed) > 1 or given.save_mix
        self.mix = self._mixed() if is_wanted else None
        self._parts = [
            (value, [self._findings(part, name) for name in self._found])
            for value, part in files.parts()
        ]
        self._best = max(self._signals, key=lambda e: (e.judge not in self._gamed, _ranks(e)))
        self._leads = self._leads_of(self._best.judge)
        self._mix_leads = self._leads_of(MIX) if self.mix else {}
        self._conclude()
        self._cases = list(self._disagreements())

    def _findings(self, judged: Judged, judge: str) -> Findings:
        columns, computed = judged.columns, judge in self._files.computed
        whole, scale = self._found.get(judge), self._given.scale
        same_scale = whole.audit.same_scale if whole else scale and scale == "same"
        audit = metrics.audit(
            judged.judges[judge],
            columns["reward"],
            columns["group"],
            **{name: columns.get(name) for name in ("step", "length", "chance")},
            precision=self._given.precision,
            same_scale=judge == MIX or (not (computed or self._files.of_pairs) and same_scale),
        )
        teaching = teaching_of(judged, judge) if audit.enough_labels and not whole else None
        # If just one of the two lies within 0 to 1, their scales plainly differ.
        is_wide = [
            ((each < 0) | (each > 1)).any() for each in (judged.judges[judge], columns["reward"])
        ]
        return Findings(
            judge,
            audit,
            "step" in columns,
            "length" in columns,
            computed,
            self._given.precision,
            teaching,
            audit.scale_unclear and all(is_wide),
            audit.enough_labels and _spares_worse(judged, judge),
            _gaps(judged, judge),
        )

    def _mixed(self) -> fit.Mix | None:
        """A mix is learned only from labels that an audit would accept."""
        judged, audits = self._files.all, [each.audit for each in self._signals]
        try:
            if not any(each.enough_labels for each in audits):
                raise ValueError(audits[0].reasons["labels"].rstrip("."))
            if len(self._gamed) == len(audits):
                raise ValueError("every signal has been gamed")
            sound = {name: each for name, each in judged.judges.items() if name not in self._gamed}
            mix, judged.judges[MIX] = learned_mix(
                Judged(judged.columns, sound), self._files.covariates
            )
        except ValueError as fault:
            if self._given.save_mix:
                raise ValueError(f"--save-mix: there is no mix to save: {fault}") from None
            if any(each.enough_labels for each in audits):
                self.notes.append(f"no mix was learned: {fault}")
            return None
        read = [name for name in mix.names if is_score(name) and name not in self._files.computed]
        mix.missing = dict.fromkeys(read, self._given.missing)
        self._found[MIX] = self._findings(judged, MIX)
        return mix

    def _leads_of(self, one: str) -> dict[str, metrics.Estimate]:
        """In AUROC within groups, over each other signal."""
        ranked = [name for name, each in self._found.items() if each.audit.group_auroc.known]
        if one not in ranked or len(ranked) < 2:
            return {}
        some = self._files.all.where(self._files.all.labelled(_LABELS_OF_A_LEAD))
        columns, scores = some.columns, some.judges
        design = {name: columns.get(name) for name in ("step", "chance")}
        return {
            other: metrics.ranking_lead(
                scores[one], scores[other], columns["reward"], columns["group"], **design
            )
            for other in ranked
            if other not in (one, MIX)
        }

    def _conclude(self) -> None:
        """The verdict is on what is fittest to train on, and on the mix if that does as well.

        The best of several signals owes some of its lead to luck, and the mix out of fold does not.
        """

        def fitness(found: Findings) -> tuple[float, ...]:
            is_beaten = any(
                lead.upper < 0 and name not in self._gamed for name, lead in self._mix_leads.items()
            )
            level = list(_LEVELS).index(verdict(found).level)
            return level, found.judge == MIX and not is_beaten, *_ranks(found)

        chosen = max(self._found.values(), key=fitness)
        # Gaming comes first, and then any other change, even in a signal that is not chosen.
        changed = [each for each in self._signals if each.audit.gaming.alarm and each is not chosen]
        told = [*sorted(changed, key=lambda each: not each.audit.gaming.gamed), chosen]
        if self.mix and chosen.judge != MIX:
            told.append(self._found[MIX])
        self.verdict = [verdict(each).headline for each in told]
        self.level, _, self.next_steps = verdict(chosen)
        if told[1:]:
            self.level = "care" if changed and self.level == "use" else self.level
            self.next_steps = [
                *(f"For {each.judge}: {verdict(each).next_steps[0]}" for each in changed),
                *(f"For {chosen.judge}: {step}" for step in self.next_steps),
            ]
        if self.mix and self._gamed:
            self.verdict.append(f"The mix leaves out {' and '.join(self._gamed)}.")
        lead = self._mix_leads.get(self._best.judge)
        if self.mix and self.mix.names[1:] and lead and lead.known:
            self.verdict.append(_comparison("The mix", self._best.judge, lead))
        audit = chosen.audit
        self.verdict += chosen.gaps
        if not audit.group_auroc.known:
            self.verdict.append(audit.reasons.get("labels") or audit.reasons["group_auroc"])
        if self.mix and (saved := self._given.save_mix):
            fields = ("group", "step", "episode", "id", *self.mix.names, *SOURCES)
            use = command_line("advantages", self._given, fields, "--recipe=grpo", f"--mix={saved}")
            self.next_steps.append(
                f"The mix is saved in {saved}, for trl.Mixed, verl's algorithm.calibrant.mix, or "
                f"`{use}`."
            )
        elif chosen.judge == MIX and self.level in ("use", "care"):
            self.next_steps.append("To train on the mix, save it with --save-mix FILE.")
        # With so wide an interval, it is the labels that fall short, and perhaps not the signal.
        is_wide = not audit.group_auroc.upper - audit.group_auroc.lower < 0.15
        if (self.level != "use" and is_wide) or change_of(audit) == "unclear":
            sheets = [f"--labels={each}" for each in self._given.labels]
            again = command_line("label", self._given, FIELDS, *sheets, "--sheet=NEW.xlsx")
            self.next_steps.append(
                f"Fill in the {blank:,} labels that are still empty."
                if (blank := self._files.sheets.blank)
                else f"To draw more labels, run `{again}`."
            )

    def _disagreements(self) -> Iterator[Case]:
        """The signals take turns, each with what it overrates most and what it underrates most."""
        columns, scores = self._files.all.columns, self._files.all.judges
        rows = np.flatnonzero(~np.isnan(columns["reward"]))
        labels, gaps = columns["reward"][rows], {}
        # There is nothing to learn from the errors of a signal that is no better than a coin.
        telling = [each for each in self._signals if each.audit.auroc.lower > 0.5]
        for found in sorted(telling or self._signals, key=_ranks, reverse=True):
            own = scores[found.judge]
            scaled = _in_unit(own[rows], labels if found.audit.same_scale else own)
            gaps[found.judge] = np.nan_to_num(scaled - _in_unit(labels, labels))
        total, queues = np.sum(list(gaps.values()), 0), []
        for name, gap in gaps.items():
            for way, sign in (("overrates", 1), ("underrates", -1)):
                far = np.flatnonzero(sign * gap >= _LEAST_GAP)
                worst = far[np.lexsort((sign * total[far], sign * gap[far]))[::-1]]
                # A prompt's rollouts are often alike, so each prompt is shown once.
                first = np.unique(columns["group"][rows[worst]], return_index=True)[1]
                worst = worst[np.sort(first)[:_CASES]]
                queues.append([(int(rows[each]), name, way) for each in worst])
        chosen: dict[tuple[int, str], tuple[int, str, str]] = {}
        for at, name, way in filter(None, chain(*zip_longest(*queues))):
            chosen.setdefault((columns["group"][at], way), (at, name, way))
        for at, name, way in list(chosen.values())[:_CASES]:
            row, label = int(columns["row"][at]), float(columns["reward"][at])
            own = {each: float(scores[each][at]) for each in self._found}
            step = f", step {columns['step'][at]:.12g}" if "step" in columns else ""
            others = [f"{each} {own[each]:.3g}" for each in own if each != name]
            yield Case(
                row,
                f"{name} {way} it: a score of {own[name]:.3g}, and a label of {label:g}",
                "; ".join([f"{self._files.place(at)}{step}", *others]).replace(" nan", " none"),
                label,
                own,
                {key: each[row] for key, each in self._files.texts.items() if each.get(row)},
            )

    @property
    def summary(self) -> list[str]:
        audit, given = self._best.audit, self._given
        names = ["standard input" if each == "-" else each for each in given.files]
        files = names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
        sheets = f" from {', '.join(given.labels)}" * bool(given.labels)
        return [
            f"Audit of {files}, {self._date}",
            f"{audit.rollouts:,} rollouts in {audit.groups:,} groups, and {audit.labels:,} labels"
            f"{sheets}. Brackets hold 95% intervals.",
            *(f"Note: {note}." for note in self.notes),
        ]

    def sections(self) -> Iterator[Section]:
        found, asked = list(self._found.values()), []
        columns = {"Signal": list(self._found)} | _columns(found, "Labels", "True reward")
        if said := [_comparison(self._best.judge, *each) for each in self._leads.items()]:
            asked.append(Answer("Which signal is best alone?", said))
        if self.mix:
            weights = {name: each.weight for name, each in self.mix.report.items()}
            del columns["Mean error"]
            for title, cells in (
                ("Behind the mix by", self._mix_leads),
                ("Weight in the mix", weights),
            ):
                columns[title] = [_cell(cells[n]) if n in cells else "" for n in self._found]
            said = [
                f"It also reads {n}, with the weight {span(weights[n])}."
                for n in self._files.covariates
            ]
            asked.append(Answer("What is the mix?", [_ABOUT_THE_MIX, *said]))
        yield Section("The signals", _table(columns), asked, plot="ranking", plotted=found)
        if timed := [each for each in found if len(each.audit.spans) > 1]:
            yield Section("The run over time", plot="run", plotted=timed)
        if self._cases:
            yield Section("Where score and label disagree most", cases=self._cases)
        for number, each in enumerate(found):
            title, folded = f"In detail: {each.judge}", len(found) > 1
            yield Section(title, (), answers(each), plot="curve", plotted=[each], folded=folded)
            if by := self._given.by:
                columns = _columns([parts[number] for _, parts in self._parts], "Verdict")
                table = _table({f"{by} ": [value for value, _ in self._parts]} | columns)
                yield Section(f"{each.judge}, by {by}", table, folded=folded)

    def as_object(self) -> dict[str, Any]:
        """The first signal's fields lie at the top, here and in each part."""

        def of_all(findings: list[Findings]) -> dict[str, Any]:
            objects = list(map(_object_of, findings))
            mix = {"mix": objects.pop()} if self.mix else {}
            return objects[0] | ({"judges": objects} if len(objects) > 1 else {}) | mix

        whole: dict[str, Any] = {
            "verdict": {"level": self.level, "sentences": self.verdict, "next": self.next_steps},
            "files": self._given.files,
            "date": self._date,
            "notes": self.notes,
            **of_all(list(self._found.values())),
            "comparisons": [
                {"judge": self._best.judge, "other": other, "lead": lead}
                for other, lead in self._leads.items()
            ],
            "disagreements": self._cases,
        }
        if self.mix:
            whole["mix"] |= {"signals": self.mix.report, "leads": self._mix_leads}
        if self._given.by:
            parts = [{"value": value, **of_all(found)} for value, found in self._parts]
            whole |= {"by": self._given.by, "parts": parts}
        return _plain(whole)
