"""The whole of an audit: what it finds of each signal and of their mix, and what it concludes."""

import dataclasses
from argparse import Namespace
from datetime import date
from typing import Any

import numpy as np

from .. import fit, metrics
from .disagreements import disagreements
from .files.fields import is_score
from .findings import MIX, Findings, change_of, span, verdict
from .judged_file import FIELDS, Judged, JudgedFiles
from .mixed import learned_mix
from .signals import SOURCES
from .teaching import teaching_of
from .terminal import command_line

#: Two signals are compared on at most so many labels.
_LABELS_OF_A_LEAD = 50_000
#: From the worst to the best.
LEVELS = {"unknown": "cannot tell", "stop": "do not use", "care": "take care", "use": "use it"}


def comparison(one: str, other: str, lead: metrics.Estimate) -> str:
    way, sign = ("better", 1) if lead.value >= 0 else ("worse", -1)
    doubt = "" if lead.lower > 0 or lead.upper < 0 else ", which may be chance"
    return f"{one} ranks a group {way} than {other}, by {span(lead, times=sign)} in AUROC{doubt}."


def _ranks(found: Findings) -> tuple[float, ...]:
    return tuple(np.nan_to_num([found.audit.group_auroc.value, found.audit.auroc.value], nan=-1))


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
        self.paths, self.by, self.covariates = given.files, given.by, files.covariates
        self.date = date.today().isoformat()
        #: Of each signal, and last of their mix if there is one.
        self.found: dict[str, Findings] = {}
        for name in files.all.judges:
            if name not in files.covariates:
                with files.located(name):
                    self.found[name] = self._findings(files.all, name)
        # Labels that one signal has picked out are no fair sample for the others either.
        for each in self.found.values():
            if not each.audit.enough_labels and each.audit.label_skew.known:
                self.found = {name: dataclasses.replace(each, judge=name) for name in self.found}
        self._signals = list(self.found.values())
        #: The mix leaves them out, since any weight on them would go on paying for the hack.
        self._gamed = [each.judge for each in self._signals if each.audit.gaming.gamed]
        is_wanted = len(files.all.judges) - len(self._gamed) > 1 or given.save_mix
        self.mix = self._mixed() if is_wanted else None
        self.parts = [
            (value, [self._findings(part, name) for name in self.found])
            for value, part in files.parts()
        ]
        self.best = max(self._signals, key=lambda e: (e.judge not in self._gamed, _ranks(e)))
        self.leads = self._leads_of(self.best.judge)
        self.mix_leads = self._leads_of(MIX) if self.mix else {}
        self._conclude()
        ranked = sorted(self._signals, key=_ranks, reverse=True)
        self.cases = list(disagreements(files, ranked, list(self.found)))

    def _findings(self, judged: Judged, judge: str) -> Findings:
        columns, computed = judged.columns, judge in self._files.computed
        whole, scale = self.found.get(judge), self._given.scale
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
        self.found[MIX] = self._findings(judged, MIX)
        return mix

    def _leads_of(self, one: str) -> dict[str, metrics.Estimate]:
        """In AUROC within groups, over each other signal."""
        ranked = [name for name, each in self.found.items() if each.audit.group_auroc.known]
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
                lead.upper < 0 and name not in self._gamed for name, lead in self.mix_leads.items()
            )
            level = list(LEVELS).index(verdict(found).level)
            return level, found.judge == MIX and not is_beaten, *_ranks(found)

        chosen = max(self.found.values(), key=fitness)
        # Gaming comes first, and then any other change, even in a signal that is not chosen.
        changed = [each for each in self._signals if each.audit.gaming.alarm and each is not chosen]
        told = [*sorted(changed, key=lambda each: not each.audit.gaming.gamed), chosen]
        if self.mix and chosen.judge != MIX:
            told.append(self.found[MIX])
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
        lead = self.mix_leads.get(self.best.judge)
        if self.mix and self.mix.names[1:] and lead and lead.known:
            self.verdict.append(comparison("The mix", self.best.judge, lead))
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

    @property
    def summary(self) -> list[str]:
        audit, given = self.best.audit, self._given
        names = ["standard input" if each == "-" else each for each in given.files]
        files = names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
        sheets = f" from {', '.join(given.labels)}" * bool(given.labels)
        return [
            f"Audit of {files}, {self.date}",
            f"{audit.rollouts:,} rollouts in {audit.groups:,} groups, and {audit.labels:,} labels"
            f"{sheets}. Brackets hold 95% intervals.",
            *(f"Note: {note}." for note in self.notes),
        ]
