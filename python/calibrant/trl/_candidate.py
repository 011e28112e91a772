"""A method that an audit tries beside the one that trains."""

import copy
from dataclasses import replace
from typing import Any

import torch

from .._engine.pipeline import Pipeline
from .._engine.stages import Stage
from ._composed import Composed
from ._label_methods import Mixed, sum_of
from ._methods import USUAL_AGGREGATION, Grpo
from ._rehearsal import reads_reward
from ._step import Step


class Candidate:
    """It runs no model, so it can cost no time and disturb no state."""

    def __init__(self, method: Any) -> None:
        self.method = Composed(method) if isinstance(method, Pipeline | Stage) else method
        if not isinstance(self.method, Grpo | Mixed | Composed):
            raise TypeError(f"a candidate is a pipeline, Mixed(mix) or Grpo(), not {method!r}")
        if self.method._reads_logprobs or getattr(self.method, "_reference", None):
            raise TypeError(
                "a candidate runs no model, so it can read no log-probs, teacher or reference"
            )

    def _view(self, trainer: Any) -> Any:
        """The trainer as it would be set for this method, where no column counts a second time."""
        view = copy.copy(trainer)
        columns = getattr(self.method, "_functions", {}).values()
        named = zip(trainer.reward_func_names, trainer.reward_funcs, strict=True)
        read = {*self.method._reads, *(name for name, each in named if each in columns)}
        view._summed = [name for name in trainer._summed if name not in read - {"reward"}]
        if isinstance(self.method, Composed) and not reads_reward(self.method._pipeline):
            view._summed = []
        if not isinstance(self.method, Grpo):
            view.scale_rewards, view.multi_objective_aggregation = "group", *USUAL_AGGREGATION
        return view

    def rehearse(self, step: Step) -> None:
        view = self._view(step.trainer)
        self.method._start(view)
        self.method._rehearse(replace(step, trainer=view))

    def advantages(self, step: Step) -> torch.Tensor:
        """One a rollout."""
        view = self._view(step.trainer)
        if view._summed != step.trainer._summed:
            step = replace(step, reward=sum_of(step, view._summed, if_none_applies=torch.nan))
        step = replace(step, trainer=view)
        result = self.method.advantages(step, **self.method.observe(step))
        return step._by_rollout(torch.as_tensor(result.advantages).to(step.reward))
