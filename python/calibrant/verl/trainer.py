"""Makes verl's trainers carry teacher and judge fields to Calibrant's estimators.

The plugin imports this once verl has imported its trainers. Each registered one is then replaced by
a subclass, which changes nothing while one of verl's own estimators is chosen.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transfer_queue
from verl.trainer.ppo.v1 import trainer_base
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from .._versions import check_trainer
from ._estimators import FIELDS, check_settings
from ._fields import carrying
from ._mix import fields_of_mix
from ._settings import check_algorithm, check_distillation


def _named(rows: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    """From a column of dictionaries, and the reward function's keys in them. Absent is None."""
    merged: list[Mapping[str, Any]] = [
        {**row, **(row.get("reward_extra_info") or {})} if isinstance(row, Mapping) else {}
        for row in rows
    ]
    return {
        name: [row.get(name) for row in merged]
        for name in names
        if any(name in row for row in merged)
    }


def _episodes(keys: Sequence[str]) -> dict[str, Any]:
    """A key is the prompt, the session and the row's place in it, joined by underscores."""
    parts = [key.rpartition("_") for key in keys]
    episodes, places = [part[0] for part in parts], [int(part[2]) for part in parts]
    last = {episodes[row]: row for row in sorted(range(len(keys)), key=places.__getitem__)}
    final = [last[episode] for episode in episodes]
    return {"episode": episodes, "place_in_episode": places, "final_row": final}


def _mark_unscored(batch: Any) -> None:
    """verl stores no scores for a reward of None, and then finds none for the whole batch."""

    def stored(keys: list[str]) -> Any:
        return transfer_queue.kv_batch_get(keys, batch.partition_id, ["response_mask", "rm_scores"])

    if "rm_scores" in stored(batch.keys):
        return
    rows = {key: stored([key]) for key in batch.keys}
    failed = {
        key: {"rm_scores": torch.full(row["response_mask"][0].shape, torch.nan)}
        for key, row in rows.items()
        if "rm_scores" not in row
    }
    if len(failed) == len(rows):
        raise ValueError("no rollout has a score: the reward function gave None for every one")
    fields = list_of_dict_to_tensordict(list(failed.values()))
    transfer_queue.kv_batch_put(list(failed), batch.partition_id, fields)


class CarriesFields:
    """Put this before a PPOTrainer among the bases of a trainer of your own."""

    #: The trainer's own config.
    config: Any

    def __init__(self, config: Any, *given: Any, **named: Any) -> None:
        self.config = config
        if self._estimator is not None:
            hooks = ("_compute_advantage", "_val_metrics_update")
            check_trainer("verl", trainer_base.PPOTrainer, *hooks)
            check_algorithm(config.algorithm, self._estimator)
            check_settings(config.algorithm, self._estimator)
            check_distillation(config.get("distillation"), self._estimator)
            self._fields_of_mix = fields_of_mix(config.algorithm.get("calibrant") or {})
        if self._estimator == "gae":
            if config.critic.enable is False:
                raise ValueError("calibrant_gae needs a critic, but critic.enable is False")
            config.critic.enable = True
        super().__init__(config, *given, **named)  # type: ignore[call-arg]

    @property
    def _estimator(self) -> str | None:
        name = str(self.config.algorithm.adv_estimator)
        return name.removeprefix("calibrant_") if name.startswith("calibrant_") else None

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        stock = super()._compute_advantage  # type: ignore[misc]
        if self._estimator is None:
            return stock(batch, metrics)
        _mark_unscored(batch)
        with carrying(self._fields_of(batch), metrics):
            return stock(batch, metrics)

    def _fields_of(self, batch: Any) -> dict[str, Any]:
        """A column goes before an extra field, and that before the dataset's `extra_info`."""
        parts = self.config.algorithm.get("gdpo_reward_keys") or ()
        names = list(dict.fromkeys([*FIELDS, *parts, *self._fields_of_mix]))
        holders = ["extra_info", "extra_fields"]
        data = transfer_queue.kv_batch_get(
            keys=batch.keys,
            partition_id=batch.partition_id,
            select_fields=[*holders, *names, "responses", "response_mask"],
        )
        columns: dict[str, Any] = {
            name: each if isinstance(each, torch.Tensor) else each.tolist()
            for name, each in data.items()
        }
        fields: dict[str, Any] = {}
        for holder in holders:
            fields |= _named(columns.pop(holder, []), names)
        mask = columns.pop("response_mask")
        return (
            fields
            | columns
            | _episodes(batch.keys)
            | {
                "written": mask.unbind(),
                "response_length": [len(row) for row in mask.unbind()],
                "is_padding": [tag.get("is_padding", False) for tag in batch.tags],
                "temperature": [self.config.actor_rollout_ref.rollout.get("temperature", 1.0)]
                * len(batch.keys),
            }
        )

    def _val_metrics_update(
        self,
        data_sources: Any,
        sample_uids: Any,
        reward_extra_infos_dict: Any,
        *given: Any,
        **named: Any,
    ) -> Any:
        """verl averages every field of the reward function, which it cannot do for a list."""
        numbers = {
            name: values
            for name, values in reward_extra_infos_dict.items()
            if self._estimator is None
            or not any(
                isinstance(each, list | tuple | np.ndarray | torch.Tensor) for each in values
            )
        }
        return super()._val_metrics_update(data_sources, sample_uids, numbers, *given, **named)  # type: ignore[misc]


# A version that lacks the registry must still run verl's own methods.
for _name, _trainer in getattr(trainer_base, "TRAINER_REGISTRY", {}).items():
    trainer_base.TRAINER_REGISTRY[_name] = type(_trainer.__name__, (CarriesFields, _trainer), {})
