"""Makes verl's trainers carry teacher and judge fields to Calibrant's estimators.

Set VERL_USE_EXTERNAL_MODULES=calibrant.verl.trainer. Each registered trainer is then replaced by a
subclass, which changes nothing while one of verl's own estimators is chosen.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import transfer_queue
from verl.trainer.ppo.v1 import trainer_base

from .._versions import check_trainer
from ._fields import carrying

check_trainer("verl", trainer_base, "PPOTrainer", "TRAINER_REGISTRY")
check_trainer("verl", trainer_base.PPOTrainer, "_compute_advantage")


def _extra_fields(rows: Sequence[Any]) -> dict[str, Any]:
    """An agent loop's extra fields and the reward function's, by name. An absent entry is None."""
    merged: list[Mapping[str, Any]] = []
    for row in rows:
        extra = getattr(row, "data", row) or {}
        merged.append({**extra, **(extra.get("reward_extra_info") or {})})
    return {name: [row.get(name) for row in merged] for name in set().union(*merged)}


def _episodes(keys: Sequence[str]) -> dict[str, Any]:
    """A key is the prompt, the session and the row's place in it, joined by underscores."""
    parts = [key.rpartition("_") for key in keys]
    in_order = sorted(range(len(keys)), key=lambda row: int(parts[row][2]))
    last = {parts[row][0]: row for row in in_order}
    return {"episode": [part[0] for part in parts], "final_row": [last[part[0]] for part in parts]}


class CarriesFields:
    """Put this before a PPOTrainer among the bases of a trainer of your own."""

    config: Any

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        stock = super()._compute_advantage  # type: ignore[misc]
        if not str(self.config.algorithm.adv_estimator).startswith("calibrant_"):
            return stock(batch, metrics)
        wanted = ["extra_fields", "old_log_probs", "values"]
        data = transfer_queue.kv_batch_get(
            keys=batch.keys, partition_id=batch.partition_id, select_fields=wanted
        )
        fields = _extra_fields(list(data.get("extra_fields", []))) | _episodes(batch.keys)
        fields |= {name: data[name] for name in wanted[1:] if name in data}
        with carrying(fields, metrics):
            return stock(batch, metrics)


for _name, _trainer in trainer_base.TRAINER_REGISTRY.items():
    trainer_base.TRAINER_REGISTRY[_name] = type(_trainer.__name__, (CarriesFields, _trainer), {})
