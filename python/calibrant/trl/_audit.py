"""Audits the reward functions while a trainer runs, and logs what it finds."""

import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from trl.trainer.utils import get_callable_name, redact_secrets, strip_images_from_messages

from .. import fit
from .._engine.arrays import in_numpy
from .._engine.ranks import alone, gathered, gathered_items, in_step
from .._engine.state import all_or_nothing
from . import _influence
from ._audit_file import AuditFile
from ._candidate import Candidate
from ._rewards import STAND_IN, distinct
from ._step import Step, digest
from ._window import Columns, Window

#: The name of a reward function, or a function like one that training does not use.
Source: TypeAlias = str | Callable[..., Any]


@contextmanager
def _own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """What the block draws from the global generators, training does not miss."""
    pythons, numpys = random.getstate(), np.random.get_state()
    devices = 0 if device.type == "cpu" else torch.get_device_module(device).device_count()
    with torch.random.fork_rng(range(devices), device_type=device.type):
        try:
            for seeded in (random.seed, np.random.seed, torch.manual_seed):
                seeded(seed)
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)


def _numbers(name: str, values: Any) -> Any:
    array = in_numpy(name, values, "float64")
    return np.where(np.isfinite(array), array, np.nan)


def _of_all_ranks(own: Columns) -> Columns:
    ranks = gathered(own)
    return {name: np.concatenate([rank[name] for rank in ranks]) for name in own}


@dataclass
class Audit:
    """Says what each reward function does to a run, and with labels how far it can be trusted.

    Give it to `shadow`, or to a `CalibrantTrainer`. A judge or a verifier is the name of a reward
    function, or a function like one that training does not use. Once it has started, nothing that
    fails in it stops the training.

    Logged estimates have a `_lower` and an `_upper` end. Those under no function's name are of the
    reward that is trained on. `mix/zeroed` is the share of advantages that the mix would make 0,
    `ranking_lead` a candidate's lead by the labels, and `errors` the share of steps in which a part
    of the audit failed.
    """

    #: One judge, to audit in the place of the reward that is trained on, or a list of further ones.
    judge: Source | Sequence[Source] | None = None
    #: It gives the labels. By default they are the method's own, if it has any.
    verifier: Source | None = None
    #: The chance with which a verifier that is a function is asked about a rollout.
    share: float = 1.0
    #: The estimates cover this many of the latest rollouts.
    window: int = 4096
    #: A pipeline, `Mixed(mix)` or `Grpo()`, whose advantages are compared with the trainer's.
    candidate: Any = None
    #: Where each rollout is written, from the trainer's `output_dir`. None writes nothing.
    file: str | PathLike[str] | None = "audit.jsonl"
    #: Whether the file has the prompts and the completions too.
    texts: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1 or self.window < 1:
            raise ValueError(
                "an Audit needs a share above 0 and at most 1, and a window of 1 or more"
            )
        if self.share != 1 and not callable(self.verifier):
            raise TypeError("an Audit's share needs a function as its verifier")
        self._is_one_judge = isinstance(self.judge, str) or callable(self.judge)
        judge: Any = self.judge
        self._judges = [judge] if self._is_one_judge else list(judge or ())
        for source in (*self._judges, *[self.verifier] * (self.verifier is not None)):
            if isinstance(source, torch.nn.Module) or not (
                callable(source) or isinstance(source, str)
            ):
                raise TypeError(
                    "an Audit's judge or verifier is a function, or a reward function's name, not "
                    f"a {type(source).__name__}; a model can be a reward function of weight 0"
                )
        self._candidate = None if self.candidate is None else Candidate(self.candidate)
        self._restart()

    @property
    def mix(self) -> fit.Mix:
        """That of the functions and judges, from the window's labels. It needs ten that differ."""
        return self._window.mix()

    def _restart(self) -> None:
        self._window = Window(self.window)
        self._file: AuditFile | None = None
        self._is_rehearsed = self._has_news = self._has_failed = False
        #: Each part that has failed in this run, with the kind of its exception.
        self._faults: set[tuple[str, type]] = set()

    @contextmanager
    def _surviving(self, part: str) -> Iterator[None]:
        """If the block fails, what it was to find stays missing. Each fault is shown once."""
        try:
            with all_or_nothing():
                yield
        except Exception as fault:
            self._has_failed = True
            if (part, type(fault)) not in self._faults:
                self._faults.add((part, type(fault)))
                logging.getLogger("calibrant").exception(
                    "The Audit's %s failed in this step, and training goes on without it", part
                )

    def _start(self, trainer: Any) -> None:
        """Refuses a name that is no reward function's, or that of two."""
        named = [each for each in (*self._judges, self.verifier) if isinstance(each, str)]
        read = () if self._candidate is None else self._candidate.method._reads
        names = distinct(trainer.reward_func_names, [*named, *read])
        for name in (name for name in named if name not in names):
            known = ", ".join(each for each in names if each != STAND_IN) or "none"
            raise ValueError(f"the Audit names {name}, but the reward functions are: {known}")
        further = [each for each in self._judges if callable(each)]
        own = distinct([*names, *map(get_callable_name, further)], ())[len(names) :]
        #: The judges that are no reward functions, by their names in the log and the file.
        self._further = dict(zip(own, further, strict=True))

    def _rehearse(self, trainer: Any, examples: list[dict[str, Any]]) -> None:
        """Refuses, before the first generation, what would fail after it."""
        if self._is_rehearsed:
            return
        step = Step._before(trainer, examples)
        for function in filter(callable, (*self._judges, self.verifier)):
            step._expect_to_ask(function)
        if self._candidate is not None:
            self._candidate.rehearse(step)
        with trainer._across():
            if self.file is not None and trainer.accelerator.is_main_process:
                path = Path(trainer.args.output_dir, self.file)
                self._file = AuditFile(path, trainer.state.global_step)
        self._is_rehearsed = True

    def _answers(self, step: Step, name: str, function: Any, rows: list[int] | None = None) -> Any:
        """For every rollout, with NaN for those that are not asked about."""
        answers = np.full(len(step.prompts), np.nan)
        with self._surviving(name):
            answers[... if rows is None else rows] = _numbers(name, step.ask(function, rows))
        return answers

    def _tried(self, step: Step) -> Columns:
        if self._candidate is None:
            return {}
        with self._surviving("candidate"):
            return {"tried": in_step(self._candidate.advantages)(step)}
        return {"tried": np.nan}

    def _labels(self, step: Step, dice: np.random.Generator) -> tuple[Any, Any]:
        """And each one's chance."""
        if self.verifier is None:
            return step._audited.get("label", np.nan), step._audited.get("chance", 1.0)
        if isinstance(self.verifier, str):
            return step._rewards[self.verifier], 1.0
        rows = np.flatnonzero(dice.random(len(step.prompts)) < self.share).tolist()
        return self._answers(step, "verifier", self.verifier, rows), self.share

    def _observed(self, step: Step, trained: Any, advantages: Any) -> tuple[Columns, Columns]:
        """Of this rank's rollouts: each function's scores, and the window's other columns."""
        accelerator = step.trainer.accelerator
        seed = [step.trainer.args.seed, self._window.groups, accelerator.process_index]
        with _own_randomness(int(digest(*seed)[:8], 16), accelerator.device):
            label, chance = self._labels(step, np.random.default_rng(seed))
            asked = {name: self._answers(step, name, each) for name, each in self._further.items()}
            tried = self._tried(step)
        scores = {name: _numbers(name, each) for name, each in {**step._rewards, **asked}.items()}
        given = {"trained": trained, "advantage": advantages, "label": label, "chance": chance}
        columns = {
            name: np.broadcast_to(_numbers(name, each), len(step.prompts))
            for name, each in (given | tried | {"length": step.mask.sum(1)}).items()
        }
        lead = next(iter(self._further), self._judges[0]) if self._is_one_judge else None
        return scores, columns | {"judge": columns["trained"] if lead is None else scores[lead]}

    def _record(self, step: Step, trained: Any, advantages: Any, *, adds_up: bool) -> None:
        """Takes the trainer's rewards and advantages, one a rollout.

        `adds_up` says that these come from the functions' weighted sum.
        """
        own = self._observed(step, trained, advantages)
        with self._surviving("record"):
            # In step, so that every rank keeps the new window or none does.
            self._window, found = in_step(self._extended)(step, own, adds_up=adds_up)
            self._has_news = True
            self._log(step.trainer, found)
        self._log(step.trainer, {"errors": any(gathered(self._has_failed))})
        self._has_failed = False

    def _extended(
        self, step: Step, own: tuple[Columns, Columns], *, adds_up: bool
    ) -> tuple[Window, dict[str, float]]:
        """The window with this generation, and what that alone shows. It also writes the file."""
        trainer, size = step.trainer, step.group_size
        scores, columns = map(_of_all_ranks, own)
        weights = dict(zip(trainer.reward_func_names, trainer.reward_weights.tolist(), strict=True))
        # What gives the labels is no signal. It is looked at only if training uses it.
        are_labels = self.verifier is None and step._audited.get("label") is step.reward
        labels = trainer._summed if are_labels else [self.verifier]
        signals = {name: each for name, each in scores.items() if name not in labels}
        seen = {name: scores[name] for name in scores if name in signals or weights[name]}
        found, outvoted = _influence.findings(
            seen,
            np.array([weights.get(name, 0) for name in seen]),
            columns,
            size,
            adds_up=adds_up,
            standardized=trainer.multi_objective_aggregation != "sum_then_normalize",
        )
        with alone():
            window = self._window.extended(
                columns, seen, list(signals), size, trainer.state.global_step
            )
        window.covariates = [name for name in signals if weights.get(name, 0) < 0]
        self._write(step, signals, columns, outvoted)
        return window, found

    def _write(self, step: Step, signals: Columns, columns: Columns, outvoted: list[str]) -> None:
        if self.file is None:
            return
        fields: dict[str, Any] = {} if signals else {"judge": columns["judge"]}
        fields |= {"reward": columns["label"], "outvoted": outvoted}
        fields |= {name: columns[name] for name in ("chance", "length", "advantage")}
        texts = {"prompt": step.prompts, "completion": step.completions} if self.texts else {}
        for name, own in texts.items():
            fields[name] = gathered_items(redact_secrets([*map(strip_images_from_messages, own)]))
        prompts = gathered_items([digest(ids) for ids in step.prompt_ids])[:: step.group_size]
        if self._file is not None:
            with self._surviving("file"):
                self._file.append(step.trainer.state.global_step, prompts, signals, fields)

    def _report(self, trainer: Any) -> None:
        """The window's estimates cost the most, and so are made only when the trainer logs."""
        if self._has_news:
            self._has_news = False
            with self._surviving("estimates"):
                self._log(trainer, self._window.findings())

    @staticmethod
    def _log(trainer: Any, found: Mapping[str, float]) -> None:
        for name, value in found.items():
            if not np.isnan(value):
                trainer._metrics["train"][f"calibrant/audit/{name}"].append(float(value))

    def _state(self) -> dict[str, Any]:
        tried = {} if self._candidate is None else self._candidate.method.state_dict()
        return self._window.state_dict() | {"candidate": tried}

    def _load(self, state: Mapping[str, Any]) -> None:
        self._window.load_state_dict(state)
        if self._candidate is not None and state.get("candidate"):
            self._candidate.method.load_state_dict(state["candidate"])
