"""A pipeline or a mix in TRL's AsyncGRPOTrainer, by the hook of its rollout loop."""

from typing import Any, ClassVar

import numpy as np
import torch
from trl.trainer.async_grpo_trainer import AsyncRolloutLoop

from .. import advantage
from .._engine.pipeline import Pipeline
from .._engine.stages import Stage
from .._versions import check_trainer
from ._label_methods import Mixed, check_names
from ._rehearsal import learners, leaves, rehearsed
from ._rewards import distinct, weighted_sum

check_trainer("trl", AsyncRolloutLoop, "_calculate_rewards", "_push_metrics", "compute_advantages")

#: On one group this is the stock loop's estimator, which divides by the population std.
_STOCK = Pipeline(advantage.BatchScaled(epsilon=1e-8))


class AsyncLoop(AsyncRolloutLoop):
    """Derive from this at a module's top level, set `method`, and make it the trainer's `loop_cls`.

    TRL then builds the loop in its rollout process. A rollout whose reward failed is left out.
    """

    #: A pipeline or `Mixed(mix)`. By default the estimator is the stock loop's.
    method: ClassVar[Any] = _STOCK

    def __init_subclass__(cls) -> None:
        if not isinstance(cls.method, Pipeline | Stage | Mixed):
            raise TypeError(f"the method must be a pipeline or Mixed(mix), not {cls.method!r}")
        if isinstance(cls.method, Mixed) or cls.method is _STOCK:
            return
        pipeline = Pipeline(cls.method)
        if learners(pipeline):
            raise ValueError(
                "a stage of the pipeline has state, but no checkpoint holds that of the rollout "
                "process; for a fit.Mix, use Mixed(mix)"
            )
        if pipeline._end.kind in ("tokens", "turns") or any(
            isinstance(each, advantage.BatchScaled | advantage.Whiten) for each in leaves(pipeline)
        ):
            raise ValueError(
                "AsyncGRPOTrainer takes one advantage a rollout, and shows one group at a time; "
                f"{pipeline} works by token, or on the whole batch"
            )

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._mixed = self.method if isinstance(self.method, Mixed) else None
        self._pipeline = _STOCK if self._mixed else Pipeline(self.method)
        reads = self._mixed._reads if self._mixed else self._pipeline._own_columns() - {"reward"}
        self._names = distinct(self.reward_func_names, reads)
        #: A function that is a column or a signal does not count a second time in `reward`.
        self._weights = torch.tensor([float(name not in reads) for name in self._names]).double()
        if self._mixed:
            check_names(self, reads, self._names, "the mix")
        offered = {"length", *self._names, *next(iter(self.dataset))} & set(reads)
        # The last column is `Rollout.reward`, which only a `generate_one` of the user's sets.
        sets_own = type(self).generate_one is not AsyncRolloutLoop.generate_one
        has_reward = self._mixed or sets_own or self._weights[:-1].any()
        self._offered = set() if self._mixed else offered
        self._offered |= {"reward"} if has_reward else set()
        rehearsed(self._pipeline, self._offered, self.config.num_generations)

    async def _calculate_rewards(self, group: Any) -> Any:
        # The hook gets only the sum. It runs next, with no `await` between.
        self._parts = await super()._calculate_rewards(group)
        return self._parts

    def compute_advantages(self, group: Any) -> Any:
        """TRL's hook. Diagnostics are logged under `calibrant/`."""
        size, scores = len(group.completions), dict(zip(self._names, self._parts, strict=True))
        parts, groups = torch.from_numpy(self._parts.T), torch.zeros(size, dtype=torch.long)
        reward = weighted_sum(parts, self._weights, groups, 0 if self._mixed else np.nan).numpy()
        if self._mixed:
            signals = {name: scores[name] for name in self._mixed._reads}
            reward = reward + self._mixed._mix.predictions(signals, size)
        length = [
            sum(sum(sequence.completion_mask) for sequence in sequences)
            for sequences in group.completions_sequences
        ]
        columns = group.reward_kwargs | scores | {"length": length, "reward": reward}
        result = self._pipeline(groups=size, **{name: columns[name] for name in self._offered})
        if np.shape(result.advantages) != (size,):
            raise ValueError(f"{self._pipeline} must give one advantage a rollout")
        known = {name: each for name, each in result.diagnostics.items() if not np.isnan(each)}
        self._push_metrics({f"calibrant/{name}": (each, 1.0) for name, each in known.items()})
        return np.asarray(result.advantages, float)
