"""The methods that train on a judge, and ask a verifier about a few rollouts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import advantage, judge, recipes
from .._engine.arrays import in_numpy
from .._engine.ranks import alone, gathered
from .._engine.result import Result, chained
from ._methods import OwnRewards
from ._step import Step, of_all_ranks


def _ask(step: Step, verifier: Callable[..., Any], asked: Any) -> Any:
    """The labels, and NaN for the others."""
    rows = np.flatnonzero(asked).tolist()
    label = step._audited["label"] = np.full(len(asked), np.nan)
    label[rows] = in_numpy("the verifier's reward", step.ask(verifier, rows), "float64")
    step._log("label", label)
    return label


@dataclass
class ActiveLabels(OwnRewards):
    """The reward functions are a judge, on any scale. `verifier` sees a `share` of the rollouts.

    The corrected rewards go to Dr. GRPO, which keeps them unbiased. Evaluation spends no label.
    """

    verifier: Callable[..., Any]
    share: float = 0.25
    #: What a label's weight in the guesses is multiplied by at each step.
    fade: float = 0.95
    _draws_labels = True

    def __post_init__(self) -> None:
        self._budget = judge.Budget(share=self.share, fade=self.fade)
        self._seeded = False

    def _start(self, trainer: Any) -> None:
        if not self._seeded:
            seed, self._seeded = trainer.args.seed, True
            self._budget = judge.Budget(share=self.share, seed=seed, fade=self.fade)

    def observe(self, step: Step) -> dict[str, Any]:
        if not step.training:
            return {}
        asked = self._budget.pick(in_numpy("reward", step.reward, "float64"))
        step._audited["chance"] = self._budget.chance
        return {"label": _ask(step, self.verifier, asked)}

    def advantages(self, step: Step, **observed: Any) -> Result:
        if not observed:
            return advantage.dr_grpo(step.reward, step.group_size)
        corrected = self._budget.correct(step.reward, observed["label"])
        result = chained(corrected, advantage.dr_grpo(corrected.reward, step.group_size))
        result.reward = corrected.reward
        return result

    def state_dict(self) -> dict[str, Any]:
        return {"budget": self._budget.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._budget.load_state_dict(state["budget"])
        self._seeded = True


@dataclass
class LabelBudget(OwnRewards):
    """The reward functions give a judge's probabilities. `verifier` sees only a few rollouts.

    Evaluation spends no label.
    """

    verifier: Callable[..., Any]
    #: How many rollouts of each group the verifier sees.
    per_group: int = 2
    _draws_labels = True

    def __post_init__(self) -> None:
        if self.per_group < 2:
            raise ValueError(
                f"per_group is {self.per_group}, but it takes two labels in a group to correct the "
                "judge; for fewer, use ActiveLabels"
            )
        self._draws = 0

    def observe(self, step: Step) -> dict[str, Any]:
        if not step.training:
            return {}
        # Every rank makes the same draw for all rollouts, outside `across`, and takes its part.
        # A rollout that the judge failed on is missing, and a label would be lost on it.
        picked = ~of_all_ranks(step.reward).isnan().numpy()
        judged = np.flatnonzero(picked)
        seed = (step.trainer.args.seed << 24) % 2**52 + self._draws
        with alone():
            picked[judged] = judge.pick_labels(
                judged // step.group_size, per_group=self.per_group, seed=seed
            )
        self._draws += 1
        own = picked.reshape(-1, len(step.prompts))[step.trainer.accelerator.process_index]
        label = _ask(step, self.verifier, own)
        # The limit is a Budget's: one in twenty, and two standard errors for a small batch's luck.
        lost, usual = sum(gathered(int(np.isnan(label[own]).sum()))), picked.sum() / 20
        if lost > usual + 2 * usual**0.5 + 1:
            raise ValueError(
                f"the verifier gave no label for {lost} of {picked.sum()} rollouts, which would "
                "bias the advantages; if a timeout means a wrong answer, give that label"
            )
        return {"label": label}

    def advantages(self, step: Step, **observed: Any) -> Result:
        if not observed:
            return advantage.rloo(step.reward, step.group_size)
        return recipes.label_budget(step.reward, step.group_size, **observed)

    def state_dict(self) -> dict[str, Any]:
        return {"draws": self._draws}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._draws = state["draws"]
