"""The part of a trainer that only looks on. CalibrantTrainer has it, and `shadow` adds it."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from trl import GRPOTrainer

from .._engine.ranks import across
from .._versions import check_trainer
from ._audit import Audit
from ._logs import flush_logs
from ._rewards import STAND_IN, distinct, weighted_sum
from ._step import Step, of_all_ranks

check_trainer(
    "trl",
    GRPOTrainer,
    "_calculate_rewards",
    "_compute_loss",
    "_generate_and_score_completions",
    "_generate_single_turn",
    "_get_per_token_logps_and_entropies",
    "_inner_training_loop",
    "_prepare_inputs",
    "_tokenize_prompts",
    "_save_checkpoint",
    "_load_optimizer_and_scheduler",
)

_STATE_FILE = "calibrant.pt"


class Watched(GRPOTrainer):
    """Makes a `Step` of each generation, and keeps an audit's logs and state."""

    audit: Audit | None = None

    def _name_rewards(self, looked_up: Collection[str]) -> None:
        self.reward_func_names: list[str] = distinct(self.reward_func_names, looked_up)
        #: The names of the reward functions that count in the reward.
        self._summed = [
            name
            for name, weight in zip(self.reward_func_names, self.reward_weights, strict=True)
            if weight != 0 and name != STAND_IN
        ]

    def _across(self) -> AbstractContextManager[None]:
        return across() if self.accelerator.num_processes > 1 else nullcontext()

    def _group_size(self) -> int:
        return self.num_generations if self.model.training else self.num_generations_eval

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        parts = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        # These are all ranks', since a group may lie on two.
        groups = torch.arange(len(parts), device=parts.device) // self._group_size()
        weights = self.reward_weights.to(parts.device) * bool(self._summed)
        own, reward = (
            each.split(len(prompts))[self.accelerator.process_index]
            for each in (parts, weighted_sum(parts, weights, groups))
        )
        named = dict(zip(self.reward_func_names, own.T, strict=True))
        named.pop(STAND_IN, None)
        self._rollouts = {
            "examples": inputs,
            "prompts": prompts,
            "completions": completions,
            "completion_ids": completion_ids_list,
            "reward": reward,
            "_rewards": named,
        }
        return parts

    def _step_of(self, output: dict[str, Any], **more: Any) -> Step:
        prompts = zip(output["prompt_ids"], output["prompt_mask"].bool(), strict=True)
        return Step(
            trainer=self,
            training=self.model.training,
            group_size=self._group_size(),
            prompt_ids=[ids[kept].tolist() for ids, kept in prompts],
            mask=output["completion_mask"] * output.get("tool_mask", 1),
            _stock=dict(output),
            **self._rollouts,
            **more,
        )

    def _inner_training_loop(self, *given: Any, **named: Any) -> Any:
        # It starts at step 0 or loads a checkpoint, also when it retries with a smaller batch.
        if self.audit is not None:
            self.audit._restart()
        return super()._inner_training_loop(*given, **named)

    def log(self, *given: Any, **named: Any) -> None:
        """As the stock trainer's, with the audit's latest findings."""
        if self.audit is not None and self.model.training:
            self.audit._report(self)
        super().log(*given, **named)

    def _state(self) -> dict[str, Any]:
        return {} if self.audit is None else {"audit": self.audit._state()}

    def _load(self, saved: dict[str, Any], checkpoint: str) -> None:
        if self.audit is not None and "audit" in saved:
            self.audit._load(saved["audit"])

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # First, because the stock method ends by deleting older checkpoints.
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            torch.save(self._state(), folder / _STATE_FILE)
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: Any) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None:
            path = Path(checkpoint, _STATE_FILE)
            self._load(torch.load(path, weights_only=True) if path.exists() else {}, checkpoint)


def _finite(rewards: torch.Tensor) -> torch.Tensor:
    """The stock trainer survives an infinite reward, so its shadow counts that as a failure."""
    return rewards.where(rewards.isfinite(), torch.nan)


class Shadowed(Watched):
    """Returns the stock trainer's batch untouched."""

    audit: Audit

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        if self.model.training:
            self.audit._rehearse(self, inputs)
        output = super()._generate_and_score_completions(inputs)
        if not self.model.training:
            return output
        step = self._step_of(output)
        parts = torch.stack(list(step._rewards.values()), 1)
        parts = parts * self.reward_weights.to(parts.device)
        # The stock trainer counts None as 0, unless every function gives it.
        trained = parts.nansum(1).masked_fill(parts.isnan().all(1), torch.nan)
        rewards = {name: _finite(each) for name, each in step._rewards.items()}
        step = replace(step, reward=_finite(step.reward), _rewards=rewards)
        with self._across():
            # It also leaves rounding errors as the advantages of a group whose rewards are equal.
            groups = of_all_ranks(parts.nan_to_num()).view(-1, step.group_size, parts.shape[1])
            flat = (groups == groups[:, :1]).flatten(1).all(1).repeat_interleave(step.group_size)
            own = flat.split(len(parts))[self.accelerator.process_index]
            advantages = output["advantages"].masked_fill(own.to(parts.device), 0)
            self.audit._record(step, trained, advantages, adds_up=True)
            flush_logs(step)
        return output


def shadow(trainer: GRPOTrainer, audit: Audit | None = None) -> Audit:
    """Lets an audit look on at a `GRPOTrainer`, which then trains exactly as it would without.

    It returns the audit, by default one with no labels.
    """
    if not isinstance(trainer, GRPOTrainer):
        raise TypeError(f"shadow needs a GRPOTrainer, not a {type(trainer).__name__}")
    if not isinstance(audit, Audit | None):
        raise TypeError(f"audit must be an Audit, not {audit!r}")
    audit = audit or Audit()
    audit._start(trainer)
    if not isinstance(trainer, Watched):
        # No callback sees the rewards or the advantages, so the trainer gets a subclass of its own
        # class, as a model does from FSDP. The name stays, since TRL logs by it.
        trainer.__class__ = type(type(trainer).__name__, (Shadowed, type(trainer)), {})
        trainer._name_rewards(())
    trainer.audit = audit
    return audit
