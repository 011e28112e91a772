"""The subclass of GRPOTrainer, which only carries data to a method and its advantages back."""

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerState
from trl import GRPOTrainer

from .._engine.pipeline import Pipeline
from .._engine.ranks import across, gathered
from .._engine.stages import Stage
from .._versions import check_trainer
from ..objective import Objective
from ._audit import Audit
from ._composed import Composed
from ._fused import FusedTrainer
from ._logs import STAND_IN, log_step
from ._methods import Grpo, Method
from ._recording import Recording, has_dropout
from ._settings import check_settings
from ._step import Step

check_trainer(
    "trl",
    GRPOTrainer,
    "_calculate_rewards",
    "_compute_loss",
    "_generate_and_score_completions",
    "_generate_single_turn",
    "_get_per_token_logps_and_entropies",
    "_prepare_inputs",
    "_save_checkpoint",
    "_load_optimizer_and_scheduler",
)

_STATE_FILE = "calibrant.pt"


def _stand_in(completions: list[Any], **_: Any) -> list[float]:
    """TRL needs a reward function."""
    return [0.0] * len(completions)


_stand_in.__name__ = STAND_IN


def _advantages_in(result: Any, step: Step) -> torch.Tensor:
    if result.advantages is None:
        raise TypeError("the method gives no advantages; a pipeline needs an estimator")
    advantages = torch.as_tensor(result.advantages).to(step.reward)
    if advantages.shape not in (step.mask.shape, step.mask.shape[:1]):
        raise ValueError(
            f"the advantages have shape {list(advantages.shape)}; expected the mask's, "
            f"{list(step.mask.shape)}, or one a rollout"
        )
    return advantages


class CalibrantTrainer(FusedTrainer):
    """Takes what GRPOTrainer takes, and a `method`, which may be any pipeline.

    An `objective` takes the place of the config's `loss_type`. Diagnostics are logged under
    `calibrant/`, and so is the `audit`, which a method that draws labels gets by default.
    """

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        *args: Any,
        method: Method | Pipeline | None = None,
        objective: Objective | None = None,
        audit: Audit | None = None,
        **kwargs: Any,
    ) -> None:
        self.method = Composed(method) if isinstance(method, Pipeline | Stage) else method or Grpo()
        if isinstance(self.method, type) or not hasattr(self.method, "advantages"):
            raise TypeError(
                f"the method must be a Method, such as Grpo(), or a pipeline, not {method!r}"
            )
        if not isinstance(audit, Audit | None):
            raise TypeError(f"audit must be an Audit, not {audit!r}")
        self.objective = objective
        self.audit = audit or (Audit() if getattr(self.method, "_draws_labels", False) else None)
        if (
            not reward_funcs
            and self.method.rewards_optional
            and not kwargs.get("environment_factory")
        ):
            reward_funcs = _stand_in
        super().__init__(model, reward_funcs, *args, **kwargs)
        check_settings(self.args, self.method, objective)
        self._sampler: Any = ()
        self._recorded: dict[float, torch.Tensor] = {}

    def _samples_plainly_by_vllm(self) -> bool:
        """Its log-probs are then the policy's own, whether it reports them raw or processed."""
        args = self.args
        shaped = (
            (args.temperature, args.top_p, args.repetition_penalty) != (1, 1, 1)
            or args.top_k > 0
            or args.min_p
        )
        other = args.generation_kwargs or args.vllm_structured_outputs_regex or self.rollout_func
        return self.use_vllm and not shaped and not other

    def _generate_single_turn(self, *given: Any, **named: Any) -> Any:
        one_turn = not (
            self.tools
            or self.rollout_func
            or self.use_vllm
            or self.use_transformers_continuous_batching
            # Guidance calls the model twice for each token.
            or getattr(self.generation_config, "guidance_scale", None) not in (None, 1)
        )
        if not (one_turn and self.method._reads_logprobs and self.model.training) or has_dropout(
            self.model
        ):
            return super()._generate_single_turn(*given, **named)
        recording = Recording({self.temperature, 1.0})  # servers score at 1
        with recording.of(self.model):
            generated = super()._generate_single_turn(*given, **named)
        self._recorded = recording.finish(generated[0])
        return generated

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        of_all_ranks = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        own = of_all_ranks.split(len(prompts))[self.accelerator.process_index]
        named = dict(zip(self.reward_func_names, own.T, strict=True))
        missing = own.isnan().all(dim=1) | (named.pop(STAND_IN, None) is not None)
        self._rollouts = {
            "examples": inputs,
            "prompts": prompts,
            "completions": completions,
            "completion_ids": completion_ids_list,
            "reward": (own * self.reward_weights.to(own.device))
            .nansum(dim=1)
            .masked_fill(missing, torch.nan),
            "_rewards": named,
        }
        return of_all_ranks

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        self._recorded = {}
        output = super()._generate_and_score_completions(inputs)
        training = self.model.training
        prompts = zip(output["prompt_ids"], output["prompt_mask"].bool(), strict=True)
        step = Step(
            trainer=self,
            training=training,
            group_size=self.num_generations if training else self.num_generations_eval,
            prompt_ids=[ids[kept].tolist() for ids, kept in prompts],
            mask=output["completion_mask"] * output.get("tool_mask", 1),
            _stock=dict(output),
            _recorded=self._recorded,
            **self._rollouts,
        )
        with across() if self.accelerator.num_processes > 1 else nullcontext():
            with warnings.catch_warnings() if step.group_size == 1 else nullcontext():
                if step.group_size == 1:  # as TRL allows in evaluation
                    warnings.filterwarnings("ignore", "lone_groups")
                result = self.method.advantages(step, **self.method.observe(step))
            output["advantages"] = _advantages_in(result, step)
            output["num_rollouts_in_batch"] = torch.tensor(
                sum(gathered(int(step.mask.any(1).sum())))
            )
            if self.audit is not None and training:
                self.audit._record(step)
            log_step(step, result, output["advantages"])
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
            saved |= {} if self.audit is None else {"audit": self.audit._state()}
            torch.save(saved, folder / _STATE_FILE)
        super()._save_checkpoint(model, trial)

    def _get_train_sampler(self, *given: Any, **named: Any) -> Any:
        self._sampler = super()._get_train_sampler(*given, **named)
        return self._sampler

    def _load_optimizer_and_scheduler(self, checkpoint: Any) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None:
            return
        # TRL's sampler would shuffle the resumed epoch as it did the first.
        if (state := Path(checkpoint, "trainer_state.json")).exists():
            for _ in range(int(TrainerState.load_from_json(state).epoch or 0)):
                next(iter(self._sampler), None)
        path, name = Path(checkpoint, _STATE_FILE), type(self.method).__name__
        saved = torch.load(path, weights_only=True) if path.exists() else {}
        if self.audit is not None and "audit" in saved:
            self.audit._load(saved["audit"])
        if saved.get("method") == name:
            if saved["state"]:
                self.method.load_state_dict(saved["state"])
        elif self.method.state_dict():
            warnings.warn(
                f"{checkpoint} holds no state of {name}, which starts afresh", stacklevel=2
            )
