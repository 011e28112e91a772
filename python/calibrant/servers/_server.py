"""A model at a URL."""

import operator
from collections.abc import Sequence
from typing import Literal
from urllib.parse import urlsplit

import numpy as np

from .._engine.arrays import choice
from ._client import Client
from ._dialects import DIALECTS, Pair, Sampling, Vllm
from ._teacher_replies import TeacherScores


class Server:
    """Makes at most `concurrency` requests at once, each with `timeout` seconds and `retries`.

    A rollout that still fails is missing, with a warning. `ServerError` is raised if all fail in
    the first call, or in `patience` calls in a row. `model` is needed if the server has several.
    """

    def __init__(
        self,
        url: str,
        kind: Literal["vllm", "sglang", "llama.cpp", "openai"],
        *,
        model: str | None = None,
        api_key: str | None = None,
        top_k: int = 20,
        batch_size: int = 8,
        concurrency: int = 4,
        timeout: float = 120.0,
        retries: int = 3,
        patience: int = 3,
    ) -> None:
        choice("kind", kind, tuple(DIALECTS))
        least = {
            "top_k": (top_k, 2),
            "batch_size": (batch_size, 1),
            "concurrency": (concurrency, 1),
            "retries": (retries, 0),
            "patience": (patience, 1),
        }
        for name, (value, lowest) in least.items():
            if operator.index(value) < lowest:
                raise ValueError(f"{name} is {value}; expected {lowest} or more")
        if not timeout > 0:
            raise ValueError(f"timeout is {timeout}; expected seconds above 0")
        root, api = _root_and_api(url, kind)
        client = Client(
            root,
            api_key,
            concurrency=concurrency,
            timeout=timeout,
            retries=retries,
            patience=patience,
        )
        self._dialect = DIALECTS[kind](client, api, model, top_k)
        self._batch_size = batch_size if self._dialect.batches else 1
        self._shown = f"Server({root!r}, {kind!r})"

    def __repr__(self) -> str:
        return self._shown

    @property
    def _teacher(self) -> Vllm:
        if not isinstance(self._dialect, Vllm):
            raise TypeError(
                "an OpenAI-style API scores no given tokens; a teacher's kind is vllm, sglang or "
                "llama.cpp"
            )
        return self._dialect

    def score(
        self, contexts: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]
    ) -> list[TeacherScores | None]:
        """Each target's tokens after its context, in the server's own ids. None where it failed."""
        if len(contexts) != len(targets) or not all(len(each) for each in (*contexts, *targets)):
            raise ValueError("each target needs one context, and neither may be empty")
        pairs = [
            (list(map(int, context)), list(map(int, target)))
            for context, target in zip(contexts, targets, strict=True)
        ]
        return self._teacher.client.each(self._scored, pairs, self._batch_size)

    def _scored(self, pairs: Sequence[Pair]) -> list[TeacherScores]:
        scores = self._teacher.score(pairs)
        if any(np.isnan(each.teacher_logprobs).all() for each in scores):
            raise ValueError("it has no log-prob for any token")
        return scores

    def _sample(self, contexts: Sequence[list[int]], how: Sampling, seed: int) -> list[str | None]:
        dialect = self._teacher
        return dialect.client.each(
            lambda rows: [dialect.sample(contexts[rows[0]], how, seed + rows[0])],
            range(len(contexts)),
        )


def _root_and_api(url: str, kind: str) -> tuple[str, str]:
    """The address may end in /v1 or not. An OpenAI-style API may lie under any path."""
    root = url.strip().rstrip("/")
    parts = urlsplit(root)
    if parts.username is not None or parts.query:
        raise ValueError("the url holds a user or a query; pass a key as api_key")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"the url is {url!r}; expected one like http://localhost:8000")
    return (root, "") if kind == "openai" and parts.path else (root.removesuffix("/v1"), "/v1")
