"""Carries the fields that verl's own call to an estimator leaves behind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from .. import advantage
from .._arrays import in_numpy

carried: ContextVar[tuple[Mapping[str, Any], dict[str, Any] | None]] = ContextVar(
    "carried", default=(MappingProxyType({}), None)
)


@contextmanager
def carrying(fields: Mapping[str, Any], metrics: dict[str, Any] | None = None) -> Iterator[None]:
    """Within the block, estimators can read `fields`, and they add their diagnostics to `metrics`.

    Each field has one entry a row of the batch: a number, or a list.
    """
    outside = carried.set((fields, metrics))
    try:
        yield
    finally:
        carried.reset(outside)


@dataclass(frozen=True)
class Batch:
    token_rewards: torch.Tensor
    mask: torch.Tensor
    groups: Any
    config: Any
    fields: Mapping[str, Any]

    @property
    def grouping(self) -> dict[str, Any]:
        return {"groups": self.groups, "episodes": self.fields.get("episode")}

    @property
    def reward(self) -> torch.Tensor:
        """A row's sum. An episode's rows all take that of its last, as in verl's GRPO."""
        sums = self.token_rewards.sum(dim=-1)
        return sums[self.fields["final_row"]] if "final_row" in self.fields else sums

    def __getitem__(self, name: str) -> Any:
        if self.fields.get(name) is None:
            raise ValueError(
                f"this estimator needs the field {name!r}: return it from the reward function, and "
                "set VERL_USE_EXTERNAL_MODULES=calibrant.verl.trainer"
            )
        return self.fields[name]

    def packed(self, name: str) -> tuple[Any, Any]:
        """A field of lists, and its offsets."""
        rows = [in_numpy(name, row, "float64").reshape(-1) for row in self[name]]
        return np.concatenate(rows), np.cumsum([0, *map(len, rows)])

    def tokens(self, name: str) -> torch.Tensor:
        """A field with a list by response token, padded like the mask."""
        given = self[name]
        if isinstance(given, torch.Tensor) and not given.is_nested:
            return given
        table = np.zeros(self.mask.shape, np.float32)
        for row, (values, mask) in enumerate(zip(given, self.mask, strict=True)):
            values = in_numpy(name, [] if values is None else values, "float32")[: len(mask)]
            if mask[len(values) :].any():
                raise ValueError(
                    f"{name} of row {row} has {len(values)} values, too few for its response"
                )
            table[row, : len(values)] = values
        return torch.from_numpy(table).to(self.mask.device)

    def by_token(self, advantages: Any) -> torch.Tensor:
        advantages = torch.as_tensor(advantages).to(self.mask.device, torch.float32)
        return (
            advantages
            if advantages.dim() == 2
            else advantage.broadcast(advantages, self.mask).advantages
        )
