"""JSON requests side by side, and the line between a lost rollout and a server that is down."""

import json
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_BUSY = frozenset({408, 429, 500, 502, 503, 504})
#: No other rollout would fare better.
_MISCONFIGURED = frozenset({301, 302, 307, 308, 401, 403, 404, 405, 501})


class ServerError(RuntimeError):
    """The server is down, or is not what it was said to be."""

    #: Of the HTTP reply, or None if there was none.
    status: int | None

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    def __init__(
        self,
        url: str,
        api_key: str | None,
        *,
        concurrency: int,
        timeout: float,
        retries: int,
        patience: int,
    ) -> None:
        import urllib3

        self._url, self._concurrency, self._patience = url, concurrency, patience
        self._retry = urllib3.Retry(
            retries,
            backoff_factor=0.5,
            status_forcelist=_BUSY,
            allowed_methods=None,
            raise_on_status=False,
        )
        headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._pool = urllib3.PoolManager(
            headers=headers, maxsize=concurrency, block=True, timeout=timeout
        )
        # A server that has never answered gets no second chance: its address may be wrong.
        self._chances = 1

    def request(self, path: str, body: Any = None, *, final: frozenset[int] = frozenset()) -> Any:
        """The parsed reply. A status in `final` is not tried again."""
        import urllib3

        retry = self._retry.new(status_forcelist=_BUSY - final)
        try:
            reply = self._pool.request(
                "GET" if body is None else "POST",
                self._url + path,
                json=body,
                retries=retry,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as fault:
            raise ServerError(
                f"{self._url}{path} gave no reply: {getattr(fault, 'reason', fault)}"
            ) from None
        text = reply.data.decode(errors="replace")
        try:
            if reply.status == 200:
                return json.loads(text)
        except ValueError:
            text = f"no JSON, but {text}"
        raise ServerError(
            f"{self._url}{path} answered {reply.status}: {text[:300]!r}", reply.status
        )

    def each(
        self,
        ask: Callable[[Sequence[Item]], Sequence[Answer]],
        items: Sequence[Item],
        batch_size: int = 1,
    ) -> list[Answer | None]:
        """Each item's answer, or None where it failed. `ask` takes a batch of items."""
        faults: list[Exception] = []
        silences = 0

        def attempt(batch: Sequence[Item]) -> list[Answer | None]:
            nonlocal silences
            if silences >= 2 * self._concurrency:  # the rest would only wait out their retries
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
                faults.append(ServerError(f"the reply of {self._url} cannot be read: {fault!r}"))
            except ServerError as fault:
                if fault.status in _MISCONFIGURED:
                    silences = 2 * self._concurrency
                    raise
                faults.append(fault)
                if fault.status in (None, 502, 503, 504):
                    silences += 1
                    return [None] * len(batch)
            # One bad prompt, such as a long one, must not take its batch with it.
            return [None] if len(batch) == 1 else [attempt([item])[0] for item in batch]

        batches = [items[first : first + batch_size] for first in range(0, len(items), batch_size)]
        with ThreadPoolExecutor(self._concurrency) as threads:
            answers = [answer for batch in threads.map(attempt, batches) for answer in batch]
        self._judge_health(sum(answer is None for answer in answers), len(answers), faults)
        return answers

    def _judge_health(self, lost: int, asked: int, faults: Sequence[Exception]) -> None:
        if asked:
            self._chances = self._chances - 1 if lost == asked else self._patience
        if lost and self._chances <= 0:
            raise ServerError(f"the server fails for every rollout. {faults[-1]}")
        if lost:
            warnings.warn(
                f"{lost} of {asked} rollouts get no answer, and are missing. {faults[-1]}",
                RuntimeWarning,
                stacklevel=4,
            )
