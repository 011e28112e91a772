"""The subclass of GRPOTrainer, which only carries data to a method and its advantages back."""

import logging
import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from trl import GRPOTrainer

from .._ranks import across
from .._versions import check_trainer
from ._methods import Grpo, Method, Step

check_trainer(
    "trl",
    GRPOTrainer,
    "_calculate_rewards",
    "_generate_and_score_completions",
    "_prepare_inputs",
    "_save_checkpoint",
    "_load_optimizer_and_scheduler",
)

_STATE_FILE = "calibrant.pt"


def unlabelled(completions: list[Any], **_: Any) -> list[None]:
    """Stands in where there is no reward function, since TRL needs one."""
    return [None] * len(completions)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("All reward functions returned None")


class CalibrantTrainer(GRPOTrainer):
    """Takes what GRPOTrainer takes, and a `method`. Diagnostics are logged under `calibrant/`."""

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        *args: Any,
        method: Method | None = None,
        **kwargs: Any,
    ) -> None:
        self.method = method or Grpo()
        if not reward_funcs and self.method.rewards_optional:
            reward_funcs = unlabelled
        super().__init__(model, reward_funcs, *args, **kwargs)
        if self.multi_objective_aggregation != "sum_then_normalize":
            raise ValueError(
                'CalibrantTrainer needs multi_objective_aggregation="sum_then_normalize"'
            )

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        logger = logging.getLogger(GRPOTrainer.__module__)
        if self.method.rewards_optional:
            logger.addFilter(_is_worth_logging)
        try:
            of_all_ranks = super()._calculate_rewards(
                inputs, prompts, completions, completion_ids_list
            )
        finally:
            logger.removeFilter(_is_worth_logging)
        own = of_all_ranks.split(len(prompts))[self.accelerator.process_index]
        reward = (own * self.reward_weights.to(own.device)).nansum(dim=1)
        self._rollouts = {
            "examples": inputs,
            "prompts": prompts,
            "completions": completions,
            "completion_ids": completion_ids_list,
            "reward": reward.masked_fill(own.isnan().all(dim=1), torch.nan),
        }
        return of_all_ranks

    def _together(self) -> AbstractContextManager[None]:
        return across() if self.accelerator.num_processes > 1 else nullcontext()

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        output = super()._generate_and_score_completions(inputs)
        training = self.model.training
        prompts = zip(output["prompt_ids"], output["prompt_mask"].bool(), strict=True)
        step = Step(
            trainer=self,
            training=training,
            group_size=self.num_generations if training else self.num_generations_eval,
            prompt_ids=[ids[kept].tolist() for ids, kept in prompts],
            mask=output["completion_mask"] * output.get("tool_mask", 1),
            **self._rollouts,
        )
        with self._together():
            result = self.method.advantages(step, **self.method.observe(step))
        advantages = output["advantages"] = torch.as_tensor(result.advantages).to(step.reward)

        for name, value in result.diagnostics.items():
            self._metrics["train" if training else "eval"][f"calibrant/{name}"].append(value)
        if advantages.dim() == 2:
            advantages = advantages.sum(dim=1) / step.mask.sum(dim=1).clamp(min=1)
        logged, shown = self._logs["advantages"], self.accelerator.gather(advantages).tolist()
        for back in range(1, min(len(logged), len(shown)) + 1):
            logged[-back] = shown[-back]
        return output

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        inputs = super()._prepare_inputs(generation_batch)
        # TRL trims each micro-batch's padding, but knows nothing of advantages by token.
        if inputs["advantages"].dim() == 2:
            inputs["advantages"] = inputs["advantages"][:, : inputs["completion_ids"].shape[1]]
        return inputs

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # First, because the stock method ends by deleting older checkpoints.
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            saved = {"method": type(self.method).__name__, "state": self.method.state_dict()}
            torch.save(saved, folder / _STATE_FILE)
        super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: Any) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None or not self.method.state_dict():
            return
        path, name = Path(checkpoint, _STATE_FILE), type(self.method).__name__
        saved = torch.load(path, weights_only=True) if path.exists() else {}
        if saved.get("method") == name:
            self.method.load_state_dict(saved["state"])
        else:
            warnings.warn(
                f"{checkpoint} holds no state of {name}, which starts afresh", stacklevel=2
            )
