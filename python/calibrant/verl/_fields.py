"""Carries the fields that verl's own call to an estimator leaves behind."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from .. import advantage
from .._engine.arrays import in_numpy
from .._engine.deferred import setting

carried: ContextVar[tuple[Mapping[str, Any], dict[str, Any] | None]] = ContextVar(
    "carried", default=(MappingProxyType({}), None)
)


def carrying(
    fields: Mapping[str, Any], metrics: dict[str, Any] | None = None
) -> AbstractContextManager[None]:
    """Within the block, estimators can read `fields`, and they add their diagnostics to `metrics`.

    Each field has one entry a row of the batch: a number, or a list.
    """
    return setting(carried, (fields, metrics))


#: The id that verl gives the rows with which it fills a batch.
_FILLER = re.compile("pad[0-9a-f]{32}")


class Batch:
    """A verl batch without its filling."""

    def __init__(
        self,
        token_rewards: torch.Tensor,
        mask: torch.Tensor,
        groups: Any,
        config: Any,
        fields: Mapping[str, Any],
    ) -> None:
        self.config, self._fields, self._shape = config, fields, mask.shape
        ids = [None] * len(mask) if groups is None else groups
        fillers = fields.get(
            "is_padding", [isinstance(each, str) and _FILLER.fullmatch(each) for each in ids]
        )
        self._rows = [row for row, filler in enumerate(fillers) if not filler]
        self.token_rewards, self.mask = token_rewards[self._rows], mask[self._rows]
        self._groups = np.asarray(self._kept(ids)).tolist()
        # An episode's rows all take the sum of its last, as in verl's GRPO.
        final = self.get("final_row")
        self._final = self._rows if final is None else list(final)
        self.reward = token_rewards.sum(dim=-1)[self._final]

    @property
    def grouping(self) -> dict[str, Any]:
        episodes = self.get("episode")
        rollouts = set(zip(self._groups, self._rows if episodes is None else episodes, strict=True))
        if len(set(self._groups)) == len(rollouts):
            raise ValueError(
                "every group has one rollout, so there is nothing to compare; set "
                "actor_rollout_ref.rollout.n to 2 or more"
            )
        return {"groups": self._groups, "episodes": episodes}

    def last_rows(self) -> tuple[Any, Any]:
        """Each episode's last row, and each row's place in that list."""
        return np.unique(np.searchsorted(self._rows, self._final), return_inverse=True)

    def episodes(self) -> list[list[int]]:
        """Each episode's rows, in the order in which it wrote them."""
        last, episode = self.last_rows()
        places = self.get("place_in_episode") or self._rows
        rows: list[list[int]] = [[] for _ in last]
        for row in sorted(range(len(places)), key=places.__getitem__):
            rows[episode[row]].append(row)
        return rows

    def _kept(self, values: Any) -> Any:
        if isinstance(values, torch.Tensor) and values.is_nested:
            values = values.unbind()
        return (
            values[self._rows] if hasattr(values, "shape") else [values[row] for row in self._rows]
        )

    def get(self, name: str) -> Any:
        values = self._fields.get(name)
        if values is not None and len(values) != self._shape[0]:
            raise ValueError(
                f"the field {name!r} has {len(values)} rows, but the batch {self._shape[0]}"
            )
        return None if values is None else self._kept(values)

    def __getitem__(self, name: str) -> Any:
        if (values := self.get(name)) is None:
            usual = "return it from the reward function, or put it in an agent loop's extra_fields"
            raise ValueError(
                f"this estimator needs the field {name!r}: {_REMEDIES.get(name, usual)}"
            )
        return values

    def term(self, name: str) -> Any:
        """A field that is part of a reward. None for a whole group means that it does not apply."""
        values = np.array(self[name], np.float32)
        applies = {group for group, x in zip(self._groups, values, strict=True) if not np.isnan(x)}
        return np.where([group in applies for group in self._groups], values, np.float32(0))

    def by_step(self) -> dict[str, Any]:
        """The `token_rewards` and the `mask` for a scan.

        verl puts a score on a response's last token, even if a tool wrote that or rollout
        correction masked it. The last trained token before it has earned it.
        """
        mask = self.mask
        earner = torch.where(mask, torch.arange(mask.shape[-1], device=mask.device), 0).cummax(-1)
        rewards = self.token_rewards.where(mask.any(dim=-1, keepdim=True), 0)
        paid = torch.zeros_like(rewards).scatter_add(-1, earner.values, rewards)
        return {"token_rewards": paid, "mask": mask}

    def packed(self, name: str) -> tuple[Any, Any]:
        """A field of lists, and its offsets."""
        rows = [in_numpy(name, row, "float64").reshape(-1) for row in self[name]]
        return np.concatenate(rows), np.cumsum([0, *map(len, rows)])

    def tokens(self, name: str, given: Any = None) -> torch.Tensor:
        """A field with a list by response token, padded like the mask. A row with none is NaN."""
        given = self[name] if given is None else given
        if isinstance(given, torch.Tensor):
            return given
        table, lengths = np.full(self.mask.shape, np.nan, np.float32), self.get("response_length")
        for row, (listed, mask) in enumerate(zip(given, self.mask, strict=True)):
            if listed is None:
                continue
            values = in_numpy(name, listed, "float32")
            fits = (
                len(values) == lengths[row]
                if lengths
                else len(values) <= len(mask) and not mask[len(values) :].any()
            )
            if values.ndim != 1 or not fits:
                raise ValueError(
                    f"{name} of row {self._rows[row]} has shape {list(values.shape)}; expected "
                    "one value for each token of its response"
                )
            table[row, : len(values)] = values
        return torch.from_numpy(table).to(self.mask.device)

    def by_token(self, values: Any) -> torch.Tensor:
        """In the shape of verl's batch."""
        values = torch.as_tensor(values).to(self.mask.device, torch.float32)
        whole = values.new_zeros(self._shape)
        whole[self._rows] = (
            values if values.dim() == 2 else advantage.broadcast(values, self.mask).advantages
        )
        return whole


_REMEDIES = {
    "values": "set critic.enable=True",
    "reward_baselines": "ReMax has no baseline, since verl samples the greedy reply only in its "
    "old trainer, and only for adv_estimator=remax; return that reply's reward from the reward "
    "function",
    "teacher_entropy": "give it as a field, set +algorithm.calibrant.confidence=False, or have "
    "verl's teacher return a top k with distillation.distillation_loss.loss_mode=forward_kl_topk",
}
