"""Requests side by side, and the line between a lost rollout and a server that is down."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ._http import Endpoint, ServerError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

#: No other rollout would fare better.
_MISCONFIGURED = frozenset({301, 302, 307, 308, 401, 403, 404, 405, 407, 501})
#: The server takes no request for now, whatever the prompt.
_UNAVAILABLE = frozenset({None, 429, 502, 503, 504})


class Client:
    def __init__(self, endpoint: Endpoint, patience: int) -> None:
        self.endpoint, self.patience = endpoint, patience
        # A server that has never answered gets no second chance: its address may be wrong.
        self._chances = 1

    def each(
        self,
        ask: Callable[[Sequence[Item]], Sequence[Answer]],
        items: Sequence[Item],
        batch_size: int = 1,
    ) -> list[Answer | None]:
        """Each item's answer, or None where it failed. `ask` takes a batch of items."""
        faults: list[Exception] = []
        silences, concurrency = 0, self.endpoint.connections

        def attempt(batch: Sequence[Item]) -> list[Answer | None]:
            nonlocal silences
            if silences >= 2 * concurrency:  # the rest would only wait out their retries
                return [None] * len(batch)
            try:
                answers = list(ask(batch))
                if len(answers) != len(batch):
                    raise ValueError(f"there are {len(answers)} answers to {len(batch)} prompts")
                if any(answer is None for answer in answers):
                    raise ValueError("an answer is null")
                silences = 0
                return [*answers]
            except (AttributeError, LookupError, TypeError, ValueError) as fault:
                cause = self.endpoint.key.hidden_in(repr(fault))
                faults.append(
                    ServerError(f"the reply of {self.endpoint.url} cannot be read: {cause}")
                )
            except ServerError as fault:
                if fault.status in _MISCONFIGURED:
                    silences = 2 * concurrency
                    raise
                faults.append(fault)
                if fault.status in _UNAVAILABLE:
                    silences += 1
                    return [None] * len(batch)
            # One bad prompt, such as a long one, must not take its batch with it.
            return [None] if len(batch) == 1 else [attempt([item])[0] for item in batch]

        batches = [items[first : first + batch_size] for first in range(0, len(items), batch_size)]
        with ThreadPoolExecutor(concurrency) as threads:
            answers = [answer for batch in threads.map(attempt, batches) for answer in batch]
        self._judge_health(sum(answer is None for answer in answers), len(answers), faults)
        return answers

    def _judge_health(self, lost: int, asked: int, faults: Sequence[Exception]) -> None:
        if asked:
            self._chances = self._chances - 1 if lost == asked else self.patience
        if lost and self._chances <= 0:
            raise ServerError(f"the server fails for every rollout. {faults[-1]}")
        if lost:
            warnings.warn(
                f"{lost} of {asked} rollouts get no answer, and are missing. {faults[-1]}",
                RuntimeWarning,
                stacklevel=4,
            )
