"""Audits a judge against a verifier while training, and logs what it finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import metrics
from .._engine.arrays import in_numpy
from .._engine.ranks import alone, gathered
from ._step import Step

_LOGGED = ("true_reward", "judge_error", "group_auroc", "ece", "length_slope", "worth_in_labels")


@dataclass
class Audit:
    """Logs the audit of the latest `window` rollouts, and watches the whole run for gaming.

    `judge` and `verifier` are each a reward function's name, or a function like one that training
    does not use. Such a verifier is asked about a random `share` of the rollouts. By default both
    are the method's own, and else the judge is the reward that is trained on.
    """

    judge: str | Callable[..., Any] | None = None
    verifier: str | Callable[..., Any] | None = None
    share: float = 1.0
    window: int = 4096

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1 or self.window < 1:
            raise ValueError(
                "an Audit needs a share above 0 and at most 1, and a window of 1 or more"
            )
        if self.share != 1 and not callable(self.verifier):
            raise TypeError("an Audit's share needs a function as its verifier")
        self._watch = metrics.GamingWatch()
        #: Group, score, label, length and chance.
        self._recent = np.empty((0, 5))
        self._groups = self._step = 0

    def _column(self, step: Step, source: str | Callable[..., Any], rows: Any = None) -> Any:
        if callable(source):
            return in_numpy("an Audit's function", step.ask(source, rows), "float64")
        if source not in step._rewards:
            known = ", ".join(step._rewards) or "none"
            raise ValueError(f"the Audit names {source}, but the reward functions are: {known}")
        return in_numpy(source, step._rewards[source], "float64")

    def _labels(self, step: Step) -> tuple[Any, Any]:
        if self.verifier is None:
            if "label" not in step._audited:
                raise TypeError("this method has no labels, so the Audit needs a verifier")
            return step._audited["label"], step._audited.get("chance", 1.0)
        if not callable(self.verifier):
            return self._column(step, self.verifier), 1.0
        seed = [step.trainer.args.seed, self._groups, step.trainer.accelerator.process_index]
        label = np.full(len(step.prompts), np.nan)
        rows = np.flatnonzero(np.random.default_rng(seed).random(len(label)) < self.share).tolist()
        label[rows] = self._column(step, self.verifier, rows)
        return label, self.share

    def _record(self, step: Step) -> None:
        own = step._audited.get("judge", step.reward)
        scores = own if self.judge is None else self._column(step, self.judge)
        label, chance = self._labels(step)
        columns = [
            in_numpy("a column", each, "float64")
            for each in (scores, label, step.mask.sum(1), chance)
        ]
        rows = np.concatenate(gathered(np.column_stack(np.broadcast_arrays(*columns))))
        groups = self._groups + np.arange(len(rows)) // step.group_size
        self._groups = int(groups[-1]) + 1
        kept = max(self.window - self.window % step.group_size, len(rows))
        self._recent = np.concatenate([self._recent, np.column_stack([groups, rows])])[-kept:]
        ids, judge, labels, lengths, chances = self._recent.T
        with alone():
            found = metrics.audit(judge, labels, ids.astype(int), length=lengths, chance=chances)
            logged = {name: getattr(found, name) for name in _LOGGED}
            if found.same_scale:
                seen = self._watched(step, groups, rows)
                logged["gaming_rise"] = seen.rise
                logged |= {"gaming_since": seen.since} if seen.alarm else {}
        log = step.trainer._metrics["train"]
        log["calibrant/audit/labels"].append(found.labels)
        log["calibrant/audit/gaming_alarm"].append(float(self._watch.report.alarm))
        for name, value in logged.items():
            for end, number in zip(("", "_lower", "_upper"), value, strict=True):
                if value.known:
                    log[f"calibrant/audit/{name}{end}"].append(number)

    def _watched(self, step: Step, groups: Any, rows: Any) -> Any:
        now = step.trainer.state.global_step
        if now < self._step:  # `train` was called again
            self._watch = metrics.GamingWatch()
        self._step = now
        return self._watch.record(rows[:, 0], rows[:, 1], groups, step=now, chance=rows[:, 3])

    def _state(self) -> dict[str, Any]:
        recent = torch.from_numpy(self._recent.copy())
        return {
            "watch": self._watch.state_dict(),
            "recent": recent,
            "counts": (self._groups, self._step),
        }

    def _load(self, state: Mapping[str, Any]) -> None:
        self._watch.load_state_dict(state["watch"])
        self._recent, (self._groups, self._step) = state["recent"].numpy(), state["counts"]
