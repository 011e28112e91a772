"""Calls a judge or a verifier as TRL calls a reward function."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trl.trainer.utils import start_event_loop_in_daemon


@functools.cache
def _own_loop() -> Any:
    """One for all calls, since an async client stays bound to its first."""
    _, loop, ready = start_event_loop_in_daemon(name="calibrant")
    ready.wait()
    return loop


def _unlogged(*_: Any) -> None:
    """For rollouts that are not the step's own."""


@dataclass(frozen=True)
class Rollouts:
    examples: Sequence[Mapping[str, Any]]
    prompts: Sequence[Any]
    completions: Sequence[Any]
    completion_ids: Sequence[list[int]]

    @staticmethod
    def of_texts(
        examples: Sequence[Mapping[str, Any]], texts: Sequence[str], ids: Sequence[list[int]]
    ) -> "Rollouts":
        prompts = [example["prompt"] for example in examples]
        completions = [
            text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]
            for prompt, text in zip(prompts, texts, strict=True)
        ]
        return Rollouts(examples, prompts, completions, ids)

    def pick(self, rows: Sequence[int]) -> "Rollouts":
        return Rollouts(*([values[row] for row in rows] for values in vars(self).values()))

    def ask(
        self, function: Callable[..., Any], state: Any, loop: Any = None, **more: Any
    ) -> list[Any]:
        if not self.examples:
            return []
        names = [
            name
            for name in self.examples[0]
            if name not in ("prompt", "completion", "completion_ids")
        ]
        columns = {name: [example[name] for example in self.examples] for name in names}
        answers = function(
            prompts=list(self.prompts),
            completions=list(self.completions),
            completion_ids=list(self.completion_ids),
            **columns
            | {"trainer_state": state, "log_metric": _unlogged, "log_extra": _unlogged}
            | more,
        )
        if inspect.iscoroutine(answers):
            answers = asyncio.run_coroutine_threadsafe(answers, loop or _own_loop()).result()
        answers = list(answers)
        if len(answers) != len(self.examples):
            raise ValueError(
                f"{function} gave {len(answers)} answers for {len(self.examples)} rollouts"
            )
        return answers
