"""The subclass of GRPOTrainer, which only carries data to a method and its advantages back."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerState

from .._engine.call import has_cuda
from .._engine.pipeline import Pipeline
from .._engine.ranks import gathered
from .._engine.result import Result
from .._engine.stages import Stage
from ..objective import Objective
from ._audit import Audit
from ._composed import Composed
from ._fused import FusedTrainer
from ._heads import innermost
from ._logs import flush_logs, log_step
from ._losses import fill_unscored, is_geometric, rehearse_loss
from ._methods import Grpo, Method, Taught
from ._recording import Recording, has_dropout
from ._rewards import knowing_groups, stand_in
from ._sampling import unpadded
from ._settings import check_settings
from ._step import Step
from ._watched import Watched


def _result_of(method: Method, step: Step) -> Result:
    if step.group_size > 1:
        return method.advantages(step, **method.observe(step))
    # TRL may evaluate one rollout a prompt, which no estimator takes. Only the rewards matter then,
    # so the batch runs as one group, and what came of comparing its rollouts is dropped.
    whole = replace(step, group_size=sum(gathered(len(step.prompts))))
    result = method.advantages(whole, **method.observe(whole))
    zeros = torch.zeros_like(step.reward)
    return Result(advantages=zeros, reward=result.reward, lower=result.lower, upper=result.upper)


def _advantages_in(result: Result, step: Step) -> torch.Tensor:
    if result.advantages is None:
        raise TypeError("the method gives no advantages; a pipeline needs an estimator")
    advantages = torch.as_tensor(result.advantages).to(step.reward)
    if advantages.shape not in (step.mask.shape, step.mask.shape[:1]):
        raise ValueError(
            f"the advantages have shape {list(advantages.shape)}; expected the mask's, "
            f"{list(step.mask.shape)}, or one a rollout"
        )
    if step.trainer.method.rewards_optional or step.trainer.method._mixes:
        return advantages
    # A missing rollout gets no term at all: not a teacher's, nor that of a method of the user's.
    return advantages.masked_fill(step.reward.isnan().view(-1, *[1] * (advantages.dim() - 1)), 0)


class CalibrantTrainer(Watched, FusedTrainer):
    """Takes what GRPOTrainer takes, and a `method`, which may be any pipeline.

    An `objective` takes the place of the config's `loss_type`. Diagnostics are logged under
    `calibrant/`, and so is the `audit`, which a method that draws labels gets by default.

    Evaluation runs the method too, but GRPO stands in for one that has a teacher or lacks a column.
    A run that resumes between two generations reaches the same weights as an unbroken one.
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
        if not isinstance(self.method, Method):
            raise TypeError(
                "the method must be a Method, such as Grpo() or Mixed(mix), or a pipeline, not "
                f"{method!r}"
            )
        if not isinstance(audit, Audit | None):
            raise TypeError(f"audit must be an Audit, not {audit!r}")
        self.objective = objective
        self.audit = audit or (Audit() if self.method._draws_labels else None)
        if (
            not reward_funcs
            and self.method.rewards_optional
            and not kwargs.get("environment_factory")
        ):
            reward_funcs = stand_in
        # Before TRL loads the model, which may take minutes.
        config = args[0] if args else kwargs.get("args")
        if torch.cuda.is_available() and not getattr(config, "use_cpu", False) and not has_cuda:
            raise RuntimeError(
                "the trainer is on a GPU, but calibrant was built for the CPU alone; with nvcc on "
                "the path, reinstall it by `CUDAARCHS=native pip install --force-reinstall "
                "--no-cache-dir --no-deps` and its folder or URL"
            )
        super().__init__(model, reward_funcs, *args, **kwargs)
        check_settings(self.args, self.method, objective)
        if is_geometric(self):  # TRL knows no such mode, and now only logs its own weights
            mode = self.args.vllm_importance_sampling_mode
            self.vllm_importance_sampling_mode = mode.replace("geometric", "token")
        if self.audit is not None:
            self.audit._start(self)
        self._name_rewards(self.method._reads)
        self._is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        self.method._start(self)
        self.reward_funcs: list[Any] = [knowing_groups(each, self) for each in self.reward_funcs]
        self._sampler: Any = ()
        self._is_rehearsed = False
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

    def _samples_apart(self, model: Any, images: Any = None) -> bool:
        """Whether prompts of different lengths cannot share a call of `generate`."""
        apart = self._tried(model).minds_padding
        if apart and (self._is_sharded or images is not None):
            raise ValueError(
                f"padding on the left changes the logits of {type(innermost(model)).__name__}, and "
                "with images, FSDP or DeepSpeed it cannot be sampled without"
            )
        return apart

    def _generate_single_turn(self, prompt_ids: Any, images: Any, *given: Any, **named: Any) -> Any:
        stock = super()._generate_single_turn
        pads = not (self.use_vllm or self.use_transformers_continuous_batching)
        if pads and self._samples_apart(self.model, images):
            multiple: int | None = self.pad_to_multiple_of
            self.pad_to_multiple_of: int | None = None
            try:
                return (
                    unpadded(lambda some: stock(some, None, *given, **named)[0], prompt_ids),
                    None,
                    None,
                )
            finally:
                self.pad_to_multiple_of = multiple
        # Guidance calls the model twice for each token.
        guided = getattr(self.generation_config, "guidance_scale", None) not in (None, 1)
        one_turn = pads and not (self.tools or self.rollout_func or guided)
        wanted = self.method._reads_logprobs and self.model.training
        if not (one_turn and wanted) or has_dropout(self.model):
            return stock(prompt_ids, images, *given, **named)
        recording = Recording({self.temperature, 1.0})  # servers score at 1
        with recording.of(self.model):
            generated = stock(prompt_ids, images, *given, **named)
        self._recorded = recording.finish(generated[0])
        return generated

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """If the block fails, the method is as it was before it."""
        method = copy.deepcopy(self.method.state_dict())
        try:
            yield
        except BaseException:
            if method or self.method.state_dict():
                self.method.load_state_dict(method)
            raise

    def _rehearse(self, examples: list[dict[str, Any]]) -> None:
        """Refuses what needs the prepared model or the dataset's rows, but no rollout."""
        if not self._is_rehearsed:
            self._tried(self.model)
            rehearse_loss(self)
            with self._across():
                self.method._rehearse(Step._before(self, examples))
            self._is_rehearsed = True
        if self.audit is not None:
            self.audit._rehearse(self, examples)

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        if self.model.training:
            self._rehearse(inputs)
        self._recorded = {}
        output = super()._generate_and_score_completions(inputs)
        step = self._step_of(output, _recorded=self._recorded)
        with self._all_or_nothing(), self._across():
            if is_geometric(self):
                fill_unscored(step, output)
            result = _result_of(self.method, step)
            output["advantages"] = _advantages_in(result, step)
            output["num_rollouts_in_batch"] = torch.tensor(
                sum(gathered(int(step.mask.any(1).sum())))
            )
            advantages = step._by_rollout(output["advantages"])
            log_step(step, result, advantages)
            if self.audit is not None and step.training:
                own = step.reward if result.reward is None else result.reward
                adds_up = isinstance(self.method, Grpo | Taught)
                trained = step._audited.get("judge", own)
                self.audit._record(step, trained, advantages, adds_up=adds_up)
            flush_logs(step)
        return output

    def _prepare_inputs(self, generation_batch: Any) -> Any:
        inputs = super()._prepare_inputs(generation_batch)
        # TRL trims each micro-batch's padding, but knows nothing of advantages by token.
        if inputs["advantages"].dim() == 2:
            inputs["advantages"] = inputs["advantages"][:, : inputs["completion_ids"].shape[1]]
        return inputs

    def _state(self) -> dict[str, Any]:
        own = {"method": type(self.method).__name__, "state": self.method.state_dict()}
        return super()._state() | own

    def _get_train_sampler(self, *given: Any, **named: Any) -> Any:
        self._sampler = super()._get_train_sampler(*given, **named)
        return self._sampler

    def _load(self, saved: dict[str, Any], checkpoint: str) -> None:
        super()._load(saved, checkpoint)
        # TRL's sampler would shuffle the resumed epoch as it did the first.
        if (state := Path(checkpoint, "trainer_state.json")).exists():
            for _ in range(int(TrainerState.load_from_json(state).epoch or 0)):
                next(iter(self._sampler), None)
        name = type(self.method).__name__
        if saved.get("method") in (name, *self.method._former_names):
            if saved["state"]:
                self.method.load_state_dict(saved["state"])
        elif self.method.state_dict():
            raise ValueError(
                f"{checkpoint} holds no state of {name}, so it cannot go on from there; to start "
                "afresh from those weights, give the checkpoint as the model"
            )
