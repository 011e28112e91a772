"""A teacher as people have one: anywhere, with its own prompt and its own tokenizer."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer
from trl.trainer.utils import create_model_from_path

from .._engine.ranks import gathered_items
from ..servers import Server
from ._alignment import Retold
from ._heads import innermost
from ._hosts import InProcess, Served, same_ids
from ._pass_rates import PassRates
from ._sampling import render, template_settings_of
from ._step import Step


class Teacher:
    """`model` is a model or its name, a `servers.Server`, or None for the student itself.

    `prompt` names a column that holds the teacher's prompts, or makes one from a dataset's row.
    With a `tokenizer` that is not the student's, the two are aligned on their text. `end_token` is
    how this teacher ends a reply, by default as its tokenizer does. A pass rate that the dataset
    lacks comes from `samples` replies, as judged by `verifier` or else by the reward functions.

    Failed grades are left out, and the checkpoint keeps the estimate. A model is prepared as TRL's
    reference model is, and must have the same weights on all ranks. A tokenizer that only adds
    tokens gets the student's ids. With any other, the teacher renders the prompt by its own
    template, and special tokens but the last, and broken characters, are missing. The log has the
    share of rollouts that it could not score as `teacher_failures`.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        tokenizer: Any = None,
        prompt: str | Callable[[dict[str, Any]], Any] | None = None,
        end_token: str | None = None,
        verifier: Callable[..., Any] | None = None,
        samples: int = 4,
    ) -> None:
        if isinstance(model, str) and "://" in model:
            raise TypeError("a teacher at a URL is servers.Server(url, kind)")
        if not isinstance(model, str | Server | torch.nn.Module | None):
            raise TypeError(
                f"a teacher is a model, its name or a servers.Server, not a {type(model).__name__}"
            )
        if model is None and (prompt is None or tokenizer is not None):
            raise TypeError(
                "as its own teacher, the student needs a `prompt`, and keeps its tokenizer"
            )
        if samples < 1:
            raise ValueError(f"samples is {samples}; expected 1 or more")
        self._model, self._prompt, self._end_token = model, prompt, end_token
        self._declared = model if tokenizer is None and isinstance(model, str) else tokenizer
        self._pass_rates = PassRates(samples, verifier)
        self._trainer: Any = None

    def _start(self, trainer: Any) -> None:
        model, declared, trusted = self._model, self._declared, trainer.args.trust_remote_code
        is_student = isinstance(model, torch.nn.Module) and innermost(model) is innermost(
            trainer.model
        )
        if is_student and self._prompt is None:
            raise TypeError(
                "the teacher is the student's own object, adapters included, and so teaches "
                "nothing; give it a `prompt`, or load a second copy"
            )
        if isinstance(declared, str):
            declared = AutoTokenizer.from_pretrained(declared, trust_remote_code=trusted)
        self._tokenizer = (
            trainer._tokenizer if declared is None else getattr(declared, "tokenizer", declared)
        )
        self._same_ids = same_ids(trainer._tokenizer, self._tokenizer)
        self._end = None if declared is None else self._tokenizer.eos_token_id
        if self._end_token is not None:
            self._end = self._tokenizer.get_vocab().get(self._end_token)
            if self._end is None:
                raise ValueError(f"the teacher's tokenizer has no token {self._end_token!r}")
        elif self._same_ids and self._end in trainer.eos_token_ids:
            self._end = None  # the student's end tokens stand as they are
        if isinstance(model, str):
            model = create_model_from_path(
                model, dtype=trainer.model.dtype, device_map=None, trust_remote_code=trusted
            )
        self._host = (
            Served(model, self._tokenizer, declared=declared is not None)
            if isinstance(model, Server)
            else InProcess(trainer, model, self._tokenizer)
        )
        self._trainer = trainer

    def _rehearse(self, step: Step, pass_rate_column: str | None) -> None:
        if isinstance(self._prompt, str):
            step._expect(self._prompt)
        if pass_rate_column is not None and step.trainer.rollout_func is None:
            self._pass_rates.given(step, pass_rate_column)
        if pass_rate_column is not None and self._pass_rates._verifier is not None:
            step._expect_to_ask(self._pass_rates._verifier)
        if self._trainer is not step.trainer:
            self._start(step.trainer)

    def _contexts(self, step: Step) -> list[list[int]]:
        trainer, prompts = step.trainer, step.prompts
        if isinstance(self._prompt, str):
            prompts = step.column(self._prompt)
        elif self._prompt is not None:
            prompts = [self._prompt(example) for example in step.examples]
        elif self._tokenizer is trainer._tokenizer:
            return step.prompt_ids
        if not all(isinstance(prompt, str | list) and prompt for prompt in prompts):
            raise ValueError(
                "each of the teacher's prompts must be a string or a list of messages, and not "
                "empty"
            )
        if self._tokenizer.chat_template is None and not isinstance(prompts[0], str):
            if self._same_ids and self._prompt is None:
                return step.prompt_ids
            raise ValueError(
                "the teacher's tokenizer has no chat template; give it a `prompt` that is a string"
            )
        return [
            render(self._tokenizer, prompt, template_settings_of(trainer, self._tokenizer))
            for prompt in prompts
        ]

    def _retold(self, step: Step, row: int, context: list[int]) -> Retold:
        """It is empty if the loss covers none of the completion."""
        completion = step.completion_ids[row]
        if not step.mask[row].any():
            return Retold([], [])
        end = self._end if completion[-1] in step.trainer.eos_token_ids else None
        if self._same_ids:
            return Retold(completion if end is None else [*completion[:-1], end], [])
        return Retold.of(
            step.trainer._tokenizer, step.prompt_ids[row], completion, self._tokenizer, context, end
        )

    def _columns(self, step: Step, pass_rate_column: str | None) -> dict[str, Any]:
        """The student's log-probs are at the teacher's temperature."""
        step._refuse_images()
        if self._trainer is not step.trainer:
            self._start(step.trainer)
        contexts = self._contexts(step)
        own = step._logprobs(self._host.temperature)
        retold = [self._retold(step, row, context) for row, context in enumerate(contexts)]
        scores = self._host.score(step, contexts, [each.tokens for each in retold])
        failed = [
            values is None for values, each in zip(scores, retold, strict=True) if each.tokens
        ]
        if isinstance(self._host, InProcess) and set(gathered_items(failed)) == {True}:
            raise ValueError("the teacher can score no rollout: they are longer than its context")
        step._log("teacher_failures", failed)

        table, on_host = (
            np.full((2, *step.mask.shape), np.nan, np.float32),
            own.double().cpu().numpy(),
        )
        for row, (values, each) in enumerate(zip(scores, retold, strict=True)):
            if values is not None and self._same_ids:
                table[:, row, : values.shape[1]] = values
            elif values is not None:
                table[:, row] = each.shared_out(on_host[row], *values)
        table[0, np.isnan(table[1])] = np.nan
        logprobs, entropy = torch.from_numpy(table).to(own.device)
        step._log(
            "teacher_log_ratio",
            (logprobs - own)
            .nan_to_num(torch.nan, neginf=torch.nan)
            .masked_fill(step.mask == 0, torch.nan)
            .nanmean(1),
        )
        columns = {"logprobs": own, "teacher_logprobs": logprobs, "teacher_entropy": entropy}
        if pass_rate_column is None:
            return columns
        rates = self._pass_rates.of(
            step, pass_rate_column, contexts, functools.partial(self._host.answer, step)
        )
        return columns | {"teacher_pass_rate": rates}
