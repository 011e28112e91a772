"""A run's latest rollouts, and what they and their labels say of each judge."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import torch

from .. import fit, metrics
from . import _influence

Columns: TypeAlias = dict[str, Any]

_LOGGED = ("judge_error", "group_auroc", "ece", "length_slope", "worth_in_labels")
#: In the place of a function's name, for the reward that is trained on, or the audit's one judge.
_LEAD = ""


def _joined(earlier: Columns, later: Columns) -> Columns:
    """A column that is new, as after a resume with another function, has NaN until now."""
    absent = np.full(len(next(iter(earlier.values()), ())), np.nan)
    return {name: np.concatenate([earlier.get(name, absent), later[name]]) for name in later}


def _ends(prefix: str, name: str, estimate: metrics.Estimate) -> dict[str, float]:
    names = (f"{prefix}/{name}{end}".lstrip("/") for end in ("", "_lower", "_upper"))
    return dict(zip(names, estimate, strict=True))


class Window:
    def __init__(self, size: int) -> None:
        self._size = size
        #: How many groups the run has had, and how many rollouts each has.
        self.groups, self._group_size = 0, 1
        #: The signals that count in a mix only as far as the labels show.
        self.covariates: list[str] = []
        #: The trainer's columns by their names, and each function's scores under `scores/NAME`.
        self._recent: Columns = {}
        #: Each function's mean in each of the run's first groups.
        self._first: Columns = {}
        #: For each signal, which is any function but the labels' own. They cover the whole run.
        self._watches: dict[str, metrics.GamingWatch] = {}

    def extended(
        self, columns: Columns, scores: Columns, signals: list[str], group_size: int, step: int
    ) -> "Window":
        """A copy with one more generation. It shares the watches, which `all_or_nothing` guards."""
        rollouts, later = len(columns["label"]), copy.copy(self)
        groups = self.groups + np.arange(rollouts) // group_size
        later.groups, later._group_size = int(groups[-1]) + 1, group_size
        new = columns | {"group": groups} | {f"scores/{name}": scores[name] for name in scores}
        kept = max(self._size - self._size % group_size, rollouts)
        later._recent = {name: each[-kept:] for name, each in _joined(self._recent, new).items()}
        means = _joined(self._first, {name: later._means(each) for name, each in scores.items()})
        later._first = {name: each[: kept // group_size // 2] for name, each in means.items()}
        later._watches = {}
        for name, judged in ({_LEAD: columns["judge"]} | {n: scores[n] for n in signals}).items():
            watch = later._watches[name] = self._watches.get(name) or metrics.GamingWatch()
            watch.record(judged, columns["label"], groups, step=step, chance=columns["chance"])
        return later

    def _means(self, scores: Any) -> Any:
        whole = len(scores) - len(scores) % self._group_size
        return _influence.group_means(scores[len(scores) - whole :].reshape(-1, self._group_size))

    def _scores(self, name: str) -> Any:
        return self._recent["judge" if name == _LEAD else f"scores/{name}"]

    def _signals(self) -> Columns:
        return {name: self._scores(name) for name in self._watches if name != _LEAD}

    def mix(self) -> fit.Mix:
        if not (signals := self._signals()):
            raise ValueError("the Audit has seen no scores of a reward function or a judge yet")
        label, groups = self._recent["label"], self._recent["group"].astype(int)
        return fit.Mix(signals, label, groups, covariates=self.covariates)

    def findings(self) -> dict[str, float]:
        """By their names in the log, and NaN where they are unknown."""
        found: dict[str, float] = {}
        for name, first in self._first.items():
            latest = self._means(self._scores(name))
            count = min(len(first), len(latest) // 2)
            found |= _ends(name, "drift", _influence.drift(first[:count], latest[::-1][:count]))
        label, chance, length = (self._recent[name] for name in ("label", "chance", "length"))
        groups = self._recent["group"].astype(int)
        found["labels"] = int(np.count_nonzero(~np.isnan(label)))
        if not found["labels"]:
            return found
        for name, watch in self._watches.items():
            audit = metrics.audit(self._scores(name), label, groups, length=length, chance=chance)
            for field in (*_LOGGED, *["true_reward"] * (name == _LEAD)):
                found |= _ends(name, field, getattr(audit, field))
            seen = watch.report
            for field, flag in (("gaming_alarm", seen.alarm), ("gamed", seen.gamed)):
                found[f"{name}/{field}".lstrip("/")] = flag
            found |= _ends(name, "gaming_rise", seen.rise)
            found |= _ends(name, "gaming_since", seen.since) if seen.alarm else {}
        advantages = self._recent.get("advantage")
        if "tried" in self._recent:
            lead = metrics.ranking_lead(
                self._recent["tried"], advantages, label, groups, chance=chance
            )
            found |= _ends("candidate", "ranking_lead", lead)
        with suppress(ValueError):  # there are too few labels so far, or they are all the same
            found |= self._of_mix(self.mix(), groups, advantages)
        return found

    def _of_mix(self, mix: fit.Mix, groups: Any, advantages: Any) -> dict[str, float]:
        found = _ends("mix", "worth", mix.worth)
        for name, report in mix.report.items():
            found |= _ends(name, "mix_weight", report.weight)
        mixed = mix.predictions(self._signals(), groups)
        _, places = np.unique(groups, return_inverse=True)
        totals, counts = (
            np.bincount(places, each) for each in (np.nan_to_num(mixed), ~np.isnan(mixed))
        )
        centred = mixed - (totals / counts.clip(min=1))[places]
        return found | _influence.changes("mix", advantages, centred)

    def state_dict(self) -> dict[str, Any]:
        return {
            "watches": {name: watch.state_dict() for name, watch in self._watches.items()},
            "recent": {name: torch.tensor(each) for name, each in self._recent.items()},
            "first": {name: torch.tensor(each) for name, each in self._first.items()},
            "groups": self.groups,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "watch" in state:  # release 0.2 audited one judge
            names = ("group", "judge", "label", "length", "chance")
            state = {
                "watches": {_LEAD: state["watch"]},
                "recent": dict(zip(names, state["recent"].T, strict=True)),
                "first": {},
                "groups": state["counts"][0],
            }
        self._watches = {name: metrics.GamingWatch() for name in state["watches"]}
        for name, watch in self._watches.items():
            watch.load_state_dict(state["watches"][name])
        self._recent, self._first = (
            {name: each.numpy() for name, each in state[part].items()}
            for part in ("recent", "first")
        )
        self.groups = state["groups"]
