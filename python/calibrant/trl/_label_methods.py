"""The methods that train on a mix of the reward functions, with weights that labels have taught."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import torch

from .. import advantage, fit, judge
from .._engine.arrays import in_numpy
from .._engine.result import Result, chained
from ._methods import Method, OwnRewards, stock_estimator
from ._rewards import weighted_sum
from ._step import Step, of_all_ranks


def check_names(trainer: Any, names: Collection[str], known: Collection[str], whose: str) -> None:
    for name in names:
        if name not in known:
            idle = "has a weight of 0" if name in trainer.reward_func_names else "is none of them"
            raise ValueError(
                f"{whose} names {name}, which {idle}; the reward functions are: "
                f"{', '.join(trainer.reward_func_names)}"
            )


def sum_of(step: Step, names: Collection[str], *, if_none_applies: float) -> torch.Tensor:
    """Of these reward functions, by their weights and the rule for one that fails."""
    trainer = step.trainer
    parts = of_all_ranks(torch.stack(list(step._rewards.values()), 1))
    weights = trainer.reward_weights.cpu() * torch.tensor([each in names for each in step._rewards])
    groups = torch.arange(len(parts)) // step.group_size
    sums = weighted_sum(parts, weights, groups, if_none_applies)
    return sums.split(len(step.prompts))[trainer.accelerator.process_index].to(step.reward)


def _signals(step: Step, names: Collection[str]) -> dict[str, Any]:
    return {name: in_numpy(name, step._rewards[name], "float64") for name in names}


def _with_added(step: Step, mixed: Any, names: Collection[str]) -> torch.Tensor:
    return torch.as_tensor(mixed).to(step.reward) + sum_of(step, names, if_none_applies=0)


@dataclass
class ActiveLabels(OwnRewards):
    """Learns a mix of the reward functions from `verifier`, which sees a `share` of the rollouts.

    The functions may be on any scale, and where one fails the others stand in. One with a weight of
    0 is only logged, and one with a negative weight is a covariate. The corrected rewards go to
    Dr. GRPO. Evaluation spends no label. The log has each signal's weight under `weights/`, and the
    budget's `correction_strength`. The audit's one judge is the signals' sum by `reward_weights`.
    """

    verifier: Callable[..., Any]
    share: float = 0.25
    #: What a label's weight in the mix is multiplied by at each step.
    fade: float = 0.95
    #: Makes each reward's mean over the draw exactly its label, at the cost of much noise.
    unbiased: bool = False
    #: Names of reward functions, such as a length, that count only as far as labels show.
    covariates: Collection[str] = ()
    #: Names of those that are wanted for themselves, such as a format. They are added after the
    #: mix, by their `reward_weights`.
    added: Collection[str] = ()
    _draws_labels = True
    _mixes = True
    _former_names = ("LabelBudget",)

    def __post_init__(self) -> None:
        if isinstance(self.covariates, str) or isinstance(self.added, str):
            raise TypeError("covariates and added are lists of reward functions' names")
        self._reads = [*self.covariates, *self.added]
        self._seed, self._seeded = 0, False
        self._budget = self._new_budget()
        #: A run that release 0.2 began has learned from the functions' sum, and goes on with it.
        self._summed = False

    def _new_budget(self, covariates: Collection[str] = ()) -> judge.Budget:
        return judge.Budget(
            share=self.share,
            seed=self._seed,
            fade=self.fade,
            unbiased=self.unbiased,
            covariates=covariates,
        )

    def _start(self, trainer: Any) -> None:
        check_names(trainer, self._reads, trainer._summed, "ActiveLabels")
        self._names = [name for name in trainer._summed if name not in self.added]
        judges = [name for name in self._names if name not in self.covariates]
        if not judges or set(self.covariates) & set(self.added):
            raise ValueError(
                "ActiveLabels needs a reward function that is no covariate and is not added, and "
                "none may be both"
            )
        weights = dict(zip(trainer.reward_func_names, trainer.reward_weights, strict=True))
        judges = [name for name in judges if weights[name] > 0] or judges
        if not self._seeded:
            self._seed, self._seeded = trainer.args.seed, True
            self._budget = self._new_budget(set(self._names) - set(judges))

    def _rehearse(self, step: Step) -> None:
        step._expect_to_ask(self.verifier)

    @property
    def mix(self) -> fit.Mix:
        """A copy of the mix so far, for `Mixed`, verl or the command."""
        return self._budget.mix

    def observe(self, step: Step) -> dict[str, Any]:
        if not step.training:
            return {}
        # The audit needs one fixed judge, which a mix that is still learning is not.
        summed = step._audited["judge"] = sum_of(step, self._names, if_none_applies=torch.nan)
        signals = summed if self._summed else _signals(step, self._names)
        rows = np.flatnonzero(self._budget.pick(signals, step.group_size).tolist()).tolist()
        label = np.full(len(summed), np.nan)
        label[rows] = in_numpy("the verifier's reward", step.ask(self.verifier, rows), "float64")
        step._audited.update(label=label, chance=self._budget.chance)
        step._log("label", label)
        return {"signals": signals, "label": label}

    def advantages(self, step: Step, **observed: Any) -> Result:
        if not observed:
            return advantage.dr_grpo(step.reward, step.group_size)
        step._log("correction_strength", [self._budget.strength])
        corrected = self._budget.correct(observed["signals"], observed["label"], step.group_size)
        for name, weight in self._budget.weights.items():
            step._log(f"weights/{name}", [weight])
        reward = _with_added(step, corrected.reward, self.added)
        result = chained(corrected, advantage.dr_grpo(reward, step.group_size))
        result.reward = reward
        return result

    def state_dict(self) -> dict[str, Any]:
        return {"budget": self._budget.state_dict(), "summed": self._summed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "draws" in state:  # LabelBudget counted its draws, and learned nothing
            return
        summed = state.get("summed", True)
        budget = self._new_budget() if summed else self._budget
        budget.load_state_dict(state["budget"])
        self._budget, self._seeded, self._summed = budget, True, summed


class Mixed(Method):
    """Trains on a `fit.Mix`, or the file of one, whose signals are reward functions by their names.

    The other reward functions are added by their weights. The estimator is the stock trainer's.
    """

    _reads_logprobs = False
    _mixes = True

    def __init__(self, mix: fit.Mix | str | PathLike[str]) -> None:
        self._mix = mix if isinstance(mix, fit.Mix) else fit.Mix.load(mix)
        self._reads = self._mix.names

    def _start(self, trainer: Any) -> None:
        check_names(trainer, self._reads, trainer.reward_func_names, "the mix")

    def advantages(self, step: Step, **observed: Any) -> Result:
        mixed = self._mix.predictions(_signals(step, self._reads), step.group_size)
        reward = _with_added(step, mixed, set(step._rewards) - set(self._reads))
        result = stock_estimator(replace(step, reward=reward))
        result.reward = reward
        return result
