"""What a method sees of one generation."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from trl.trainer.utils import get_callable_name

from .._engine.ranks import gathered
from ._calling import Rollouts
from ._recording import has_dropout
from ._scoring import score


def of_all_ranks(values: Any) -> Tensor:
    return torch.cat(gathered(torch.as_tensor(values).float().cpu()))


def digest(*parts: Any) -> str:
    """A short name for a prompt, which is the same on every rank and in every run."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


@dataclass(frozen=True)
class Step:
    """This rank's rollouts of one generation. A group may go on at the next rank."""

    #: The `CalibrantTrainer`.
    trainer: Any
    #: False in evaluation.
    training: bool
    #: How many rollouts each prompt has.
    group_size: int
    #: Each rollout's row of the dataset.
    examples: list[dict[str, Any]]
    #: Each rollout's prompt, as a reward function gets it.
    prompts: list[Any]
    #: Each rollout's completion, as a reward function gets it.
    completions: list[Any]
    #: The prompts' tokens.
    prompt_ids: list[list[int]]
    #: The completions' tokens.
    completion_ids: list[list[int]]
    #: [rollouts, tokens]: the tokens that the loss covers.
    mask: Tensor
    #: The weighted sum of the reward functions, and NaN where one failed or none applies.
    reward: Tensor
    #: The stock trainer's batch, each reward function's column, and the sampling's log-probs.
    _stock: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _rewards: Mapping[str, Tensor] = field(default_factory=dict, repr=False)
    _recorded: Mapping[float, Tensor] = field(default_factory=dict, repr=False)
    #: A method's own `judge`, `label` and `chance`, for the audit.
    _audited: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def _before(cls, trainer: Any, examples: list[dict[str, Any]]) -> "Step":
        """The first generation's rows of the dataset, which have no rollouts yet."""
        empty = torch.empty(0)
        return cls(trainer, True, trainer.num_generations, examples, [], [], [], [], empty, empty)

    def _expect(self, name: str) -> None:
        """Refuses a column that the dataset lacks, unless a `rollout_func` may still add it."""
        if self.trainer.rollout_func is None:
            self.column(name)

    def _expect_to_ask(self, function: Callable[..., Any], *more: str) -> None:
        """Refuses a function that cannot take a reward function's arguments, and these."""
        trainer = self.trainer
        try:
            signature = inspect.signature(function, follow_wrapped=False)
        except ValueError:  # a compiled function may have none
            return
        may_get_others = trainer.rollout_func or trainer.environment_factories
        bind = signature.bind_partial if may_get_others else signature.bind
        try:
            Rollouts(self.examples[:1], [], [], []).ask(
                lambda **named: [bind(**named)], None, **dict.fromkeys(more)
            )
        except TypeError as fault:
            raise TypeError(
                f"{get_callable_name(function)} cannot be called as a reward function is: {fault}; "
                "it may take `completions`, the dataset's columns, and `**_` for the rest"
            ) from None

    def column(self, name: str) -> list[Any]:
        """A column of the dataset."""
        if name not in self.examples[0]:
            hint = "; remove_unused_columns drops it" * self.trainer.args.remove_unused_columns
            raise ValueError(f"the dataset has no column {name!r}{hint}")
        return [example[name] for example in self.examples]

    def ask(self, function: Callable[..., Any], rows: Sequence[int] | None = None) -> list[Any]:
        """Calls a function, which may be async, as TRL calls a reward function: on all or some."""
        trainer, everyone = self.trainer, range(len(self.prompts))
        chosen = everyone if rows is None else rows

        def log_extra(column: str, values: Sequence[Any]) -> None:
            by_row = dict(zip(chosen, values, strict=True))
            trainer._log_completion_extra(column, [by_row.get(row) for row in everyone])

        more = {"log_metric": trainer._log_metric, "log_extra": log_extra}
        if trainer.environments is not None:
            more["environments"] = [trainer.environments[row] for row in chosen]
        rollouts = Rollouts(self.examples, self.prompts, self.completions, self.completion_ids)
        return rollouts.pick(chosen).ask(
            function, trainer.state, getattr(trainer, "async_loop", None), **more
        )

    def score(
        self,
        model: Any,
        contexts: list[list[int]],
        targets: list[list[int]],
        *,
        temperature: float | None = None,
    ) -> Any:
        """A model's `TokenStats` of each target after its context, and the targets' mask.

        The temperature is by default the trainer's.
        """
        trainer = self.trainer
        self._refuse_images()
        size = (
            trainer.args.per_device_train_batch_size
            if self.training
            else trainer.args.per_device_eval_batch_size
        )
        with trainer.accelerator.autocast():
            return score(
                model,
                contexts,
                targets,
                temperature or trainer.temperature,
                size,
                self._calls(len(targets), size),
            )

    def _refuse_images(self) -> None:
        stock = self._stock  # TRL 1.20 keeps the pixels, and 1.21 the images
        if "pixel_values" in stock or any(stock.get("num_images", stock.get("images", ()))):
            raise ValueError("this method scores text alone, but the prompts hold images")

    def _calls(self, rows: int, batch_size: int) -> int:
        """How often every rank must call a model for its rows, if models are sharded."""
        return max(gathered(-(-rows // batch_size))) if self.trainer._is_sharded else 0

    def _by_rollout(self, advantages: Tensor) -> Tensor:
        """Their mean over each rollout's tokens, if they are by token."""
        if advantages.dim() == 1:
            return advantages
        return (advantages * self.mask).sum(dim=1) / self.mask.sum(dim=1).clamp(min=1)

    def _like_mask(self, values: Tensor) -> Tensor:
        return torch.nn.functional.pad(values, (0, self.mask.shape[1] - values.shape[1])).to(
            self.mask.device
        )

    def _logprobs(self, temperature: float) -> Tensor:
        """The policy's, of its completions. It makes a pass only if none has given them."""
        trainer, stock = self.trainer, self._stock
        known = self._recorded.get(temperature)
        plain = "sampling_mask" not in stock and not has_dropout(trainer.model)
        if known is None and temperature == trainer.temperature and plain:
            known = stock.get("old_per_token_logps")
        if known is None and temperature == 1 and trainer._samples_plainly_by_vllm():
            known = stock.get("sampling_per_token_logps")
        if not all(gathered(known is not None and not known.isnan().any())):
            known = self.score(
                trainer.model, self.prompt_ids, self.completion_ids, temperature=temperature
            )[0].logprob
        assert known is not None
        return self._like_mask(known)

    def _log(self, name: str, values: Any) -> None:
        """Their mean over all ranks, without NaN."""
        values = torch.as_tensor(values).double()
        for value in values[~values.isnan()].tolist():
            self.trainer._log_metric(f"calibrant/{name}", value)
