"""Measures a teacher's expertise on each prompt, by sampling it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from transformers import TrainerState

from .._engine.arrays import in_numpy
from .._engine.ranks import gathered
from ..servers._dialects import Sampling
from ._calling import Rollouts
from ._rewards import PairsInGroups, weighted_sum
from ._sampling import end_tokens, render, sample, sampling_of
from ._step import Step, digest


def _successes(rewards: Any) -> Any:
    """NaN where the verifier failed, which says nothing of the teacher."""
    values = in_numpy("the verifier's reward", rewards, "float64")
    if ((values < 0) | (values > 1)).any():
        raise ValueError(
            "a pass rate needs rewards from 0 to 1; give the teacher a `verifier` that has them"
        )
    return values


def _rate(successes: Any) -> float | None:
    return None if np.isnan(successes).all() else float(np.nanmean(successes))


def teacher_pass_rates(
    dataset: Iterable[Mapping[str, Any]],
    teacher: Any,
    tokenizer: Any,
    verifier: Callable[..., Any],
    *,
    samples: int = 8,
    max_new_tokens: int = 256,
    temperature: float = 1.0,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    args: Any = None,
) -> list[float | None]:
    """The verifier's mean over the teacher's samples for each row: `dataset.add_column` takes it.

    `verifier` is called like a TRL reward function. A sample for which it gives None is left out,
    and a row with no other gets None. `args`, a GRPOConfig, takes the place of the three settings
    before it, and adds its others for sampling.
    """
    if not isinstance(teacher, torch.nn.Module):
        raise TypeError(
            f"teacher_pass_rates samples a loaded model, not a {type(teacher).__name__}; any "
            "other teacher's rates are estimated in training"
        )
    if samples < 1:
        raise ValueError(f"samples is {samples}; expected 1 or more")
    how = Sampling(max_new_tokens, temperature)
    more: dict[str, Any] = {}
    if args is not None:
        if how != Sampling(256, 1.0) or chat_template_kwargs:
            raise TypeError(
                "`args` has the temperature, the length and the chat template's settings; give "
                "no others"
            )
        how, more, chat_template_kwargs = (
            sampling_of(args),
            args.generation_kwargs or {},
            args.chat_template_kwargs,
        )
    rates = []
    for example in dataset:
        context = render(tokenizer, example["prompt"], chat_template_kwargs or {})
        ids = sample(teacher, [context] * samples, how, end_tokens(teacher, tokenizer), **more)
        rollouts = Rollouts.of_texts(
            [example] * samples, tokenizer.batch_decode(ids, skip_special_tokens=True), ids
        )
        rates.append(_rate(_successes(rollouts.ask(verifier, TrainerState()))))
    return rates


class PassRates:
    """Each prompt's, from when training first met it. All ranks keep all of them."""

    def __init__(self, samples: int, verifier: Callable[..., Any] | None) -> None:
        self.known: dict[str, float] = {}
        self._samples, self._verifier = samples, verifier

    def state_dict(self) -> dict[str, Any]:
        return {"pass_rates": dict(self.known)} if self.known else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.known = dict(state.get("pass_rates", {}))

    def _judges(self, trainer: Any) -> tuple[list[Any], Any]:
        """The functions that judge the teacher's samples, and their weights."""
        if trainer.tools or trainer.environments or trainer.rollout_func:
            raise ValueError(
                "a teacher cannot be sampled with tools, environments or a rollout_func; give "
                "the dataset its pass rates"
            )
        functions, weights = trainer.reward_funcs, trainer.reward_weights.double().numpy()
        if self._verifier is not None:
            functions, weights = [self._verifier], np.ones(1)
        if (
            any(isinstance(function, torch.nn.Module | PairsInGroups) for function in functions)
            or (weights < 0).any()
        ):
            raise ValueError(
                "a judge of pairs, a reward model or a penalty gives no pass rate; give the "
                "teacher a `verifier`"
            )
        return functions, weights

    def given(self, step: Step, column: str) -> list[Any]:
        """The column's, with None for those to estimate. It refuses if they cannot be."""
        offered = getattr(step.trainer.train_dataset, "column_names", None) or ()
        if step.training and (column != "teacher_pass_rate" or column in offered):
            step.column(column)  # refuses one that is misspelt, or was dropped
        given = [example.get(column) for example in step.examples]
        if None in given:
            self._judges(step.trainer)
            sampling_of(step.trainer.args)
        return given

    def of(
        self,
        step: Step,
        column: str,
        contexts: list[list[int]],
        answer: Callable[[list[list[int]], int], list[str | None]],
    ) -> list[float]:
        """The column's, or else estimates. `answer` takes contexts and a seed."""
        given = self.given(step, column)
        # Rows with one prompt may still differ in what their verifier reads.
        keys = [digest(*row) for row in zip(step.prompt_ids, contexts, step.examples, strict=True)]
        new = {
            key: row for row, key in enumerate(keys) if given[row] is None and key not in self.known
        }
        of_ranks = gathered(list(new))
        if any(of_ranks):
            earlier = {
                key for rank in of_ranks[: step.trainer.accelerator.process_index] for key in rank
            }
            own = {key: row for key, row in new.items() if key not in earlier}
            for rates in gathered(self._estimate(step, own, contexts, answer)):
                self.known |= rates
        # Where no sample was judged it has no trust, until the prompt comes again.
        return [
            self.known.get(key, 0.0) if rate is None else rate
            for key, rate in zip(keys, given, strict=True)
        ]

    def _estimate(
        self,
        step: Step,
        rows: dict[str, int],
        contexts: list[list[int]],
        answer: Callable[[list[list[int]], int], list[str | None]],
    ) -> dict[str, float]:
        trainer = step.trainer
        keys = [key for key in rows for _ in range(self._samples)]
        texts = answer(
            [contexts[rows[key]] for key in keys], int(digest(trainer.args.seed, keys)[:7], 16)
        )
        sampled = [(key, text) for key, text in zip(keys, texts, strict=True) if text is not None]
        ids = [trainer._tokenizer.encode(text, add_special_tokens=False) for _, text in sampled]
        rollouts = Rollouts.of_texts(
            [step.examples[rows[key]] for key, _ in sampled], [text for _, text in sampled], ids
        )
        names, groups = np.unique([key for key, _ in sampled], return_inverse=True)
        passed = self._passed(trainer, rollouts, groups)
        rates = {str(key): _rate(passed[groups == group]) for group, key in enumerate(names)}
        return {key: rate for key, rate in rates.items() if rate is not None}

    def _passed(self, trainer: Any, rollouts: Rollouts, groups: Any) -> Any:
        """By default the mean of the reward functions that apply, by their weights; else NaN."""
        functions, weights = self._judges(trainer)
        parts = torch.full((len(groups), len(functions)), torch.nan, dtype=torch.float64)
        for part in np.flatnonzero(weights):
            rewards = rollouts.ask(
                functions[part], trainer.state, getattr(trainer, "async_loop", None)
            )
            parts[:, part] = torch.tensor(_successes(rewards))
        total, most = (
            weighted_sum(each, torch.tensor(weights), torch.tensor(groups))
            for each in (parts, parts.where(parts.isnan(), 1))
        )
        return (total / most).clamp(max=1).numpy()
