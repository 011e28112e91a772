"""The methods that a CalibrantTrainer can train with."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object

from .. import advantage, judge, recipes
from .._arrays import in_numpy
from .._call import Result
from ..fit import RangeJudge
from ._scoring import score


@dataclass(frozen=True)
class Step:
    """This rank's rollouts of one generation. A group may go on at the next rank."""

    trainer: Any
    training: bool
    group_size: int
    #: Each rollout's row of the dataset.
    examples: list[dict[str, Any]]
    prompts: list[Any]
    completions: list[Any]
    prompt_ids: list[list[int]]
    completion_ids: list[list[int]]
    #: [rollouts, tokens]: the tokens that the loss covers.
    mask: torch.Tensor
    #: The weighted sum of the reward functions, and NaN where all gave None.
    reward: torch.Tensor

    def column(self, name: str) -> list[Any]:
        """A column of the dataset."""
        if name not in self.examples[0]:
            raise ValueError(f"the dataset has no column {name!r}")
        return [example[name] for example in self.examples]

    def ask(self, function: Callable[..., Any], rows: Sequence[int] | None = None) -> list[Any]:
        """Calls a function as TRL calls a reward function, on all rollouts or on some."""
        chosen = range(len(self.prompts)) if rows is None else rows
        if not chosen:
            return []
        columns = {
            name: self.column(name)
            for name in self.examples[0]
            if name not in ("prompt", "completion")
        }
        columns |= {
            "prompts": self.prompts,
            "completions": self.completions,
            "completion_ids": self.completion_ids,
        }
        picked = {name: [values[row] for row in chosen] for name, values in columns.items()}
        answers = list(function(**picked, trainer_state=self.trainer.state))
        if len(answers) != len(chosen):
            raise ValueError(f"{function} gave {len(answers)} answers for {len(chosen)} rollouts")
        return answers

    def score(self, model: Any, contexts: list[list[int]], targets: list[list[int]]) -> Any:
        """A model's `TokenStats` of each target after its context, and the targets' mask."""
        size = self.trainer.args.per_device_train_batch_size
        with self.trainer.accelerator.autocast():
            return score(model, contexts, targets, self.trainer.temperature, size)


class Method:
    """Derive from this for a method of your own. With several ranks, it runs within `across`."""

    #: Whether it can do without reward functions.
    rewards_optional = False

    def observe(self, step: Step) -> dict[str, Any]:
        """Runs models and judges, and returns further arguments for `advantages`."""
        return {}

    def advantages(self, step: Step, **observed: Any) -> Result:
        """One advantage a rollout or a token."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold: bytes, tensors and plain values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave."""


class Grpo(Method):
    """The stock trainer's advantages, for `scale_rewards` of "group" or "none"."""

    def advantages(self, step: Step, **observed: Any) -> Result:
        scaling = step.trainer.scale_rewards
        if scaling == "none":
            return advantage.dr_grpo(step.reward, step.group_size)
        if scaling != "group":
            raise ValueError(f'scale_rewards is {scaling!r}; Grpo takes "group" or "none"')
        return advantage.grpo(step.reward, step.group_size, epsilon=1e-4)


@dataclass
class Trac(Method):
    """TRAC, with a teacher model that shares the student's tokenizer. It runs where it lies.

    `teacher_pass_rates` fills the dataset's column.
    """

    teacher: Any
    beta: float = 0.1
    clip: float = 5.0
    pass_rate_column: str = "teacher_pass_rate"

    def observe(self, step: Step) -> dict[str, Any]:
        pass_rates = step.column(self.pass_rate_column)
        student, _ = step.score(step.trainer.model, step.prompt_ids, step.completion_ids)
        teacher, _ = step.score(self.teacher, step.prompt_ids, step.completion_ids)
        columns = {
            "logprobs": student.logprob,
            "teacher_logprobs": teacher.logprob,
            "teacher_entropy": teacher.entropy,
        }
        padding = (0, step.mask.shape[1] - student.logprob.shape[1])
        return {
            name: torch.nn.functional.pad(values, padding).to(step.mask.device)
            for name, values in columns.items()
        } | {"teacher_pass_rate": pass_rates}

    def advantages(self, step: Step, **observed: Any) -> Result:
        return recipes.trac(
            step.reward, step.group_size, mask=step.mask, beta=self.beta, clip=self.clip, **observed
        )


@dataclass
class LabelBudget(Method):
    """The reward functions give a judge's probabilities. `verifier` sees only a few rollouts."""

    verifier: Callable[..., Sequence[float | None]]
    per_group: int = 2

    def __post_init__(self) -> None:
        self._draws = 0

    def observe(self, step: Step) -> dict[str, Any]:
        ranks, own = step.trainer.accelerator, len(step.prompts)
        # Every rank makes the same draw for all rollouts, outside `across`, and takes its part.
        groups = np.arange(own * ranks.num_processes) // step.group_size
        seed = (step.trainer.args.seed << 24) % 2**52 + self._draws
        picked = Context().run(judge.pick_labels, groups, per_group=self.per_group, seed=seed)
        self._draws += step.training
        rows = np.flatnonzero(picked.reshape(-1, own)[ranks.process_index]).tolist()
        label = np.full(own, np.nan)
        label[rows] = in_numpy("the verifier's reward", step.ask(self.verifier, rows), "float64")
        return {"label": label}

    def advantages(self, step: Step, **observed: Any) -> Result:
        return recipes.label_budget(step.reward, step.group_size, **observed)

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self._draws}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._draws = state["draws"]


@dataclass
class RangeGrpo(Method):
    """`judge` gives each rollout a state, or None. Reward functions give any labels.

    The density ratio comes from the latest `window` states of earlier generations, so never from
    the rollouts that an update trains on.
    """

    judge: Callable[..., Sequence[Sequence[float] | None]]
    fitted: RangeJudge
    alpha: float = 0.1
    cap_quantile: float = 0.95
    reference_width: float = 0.2
    window: int = 1024
    rewards_optional = True

    def __post_init__(self) -> None:
        if self.window < 1:
            raise ValueError(f"window is {self.window}; expected 1 or more")
        self._recent: list[list[float]] = []

    def observe(self, step: Step) -> dict[str, Any]:
        answers = step.ask(self.judge)
        rows = [row for row, state in enumerate(answers) if state is not None]
        states = [list(map(float, answers[row])) for row in rows]
        if self._recent:
            self.fitted.refresh(self._recent)
        prediction, weight = np.full(len(answers), np.nan), np.ones(len(answers))
        prediction[rows], weight[rows] = (
            self.fitted.predictions(states),
            self.fitted.weights(states),
        )
        return {"prediction": prediction, "weight": weight, "states": states}

    def advantages(self, step: Step, **observed: Any) -> Result:
        states = observed.pop("states")
        result = recipes.range_grpo(
            groups=step.group_size,
            calibration=self.fitted.calibration,
            label=step.reward,
            alpha=self.alpha,
            cap_quantile=self.cap_quantile,
            reference_width=self.reference_width,
            **observed,
        )
        if step.training:
            self._recent = (self._recent + gather_object(states))[-self.window :]
        return result

    def state_dict(self) -> dict[str, Any]:
        return {"fitted": self.fitted.state_dict(), "recent": self._recent}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.fitted.load_state_dict(state["fitted"])
        self._recent = state["recent"]
