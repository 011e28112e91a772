"""A model at a URL."""

import json
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal
from urllib.parse import urlsplit

import numpy as np

from .._engine.arrays import choice
from ._client import Client
from ._dialects import DIALECTS, Pair, Sampling, Vllm
from ._http import Endpoint, Key
from ._teacher_replies import TeacherScores


class Server:
    """Makes at most `concurrency` requests at once, each with `timeout` seconds and `retries`.

    A rollout that still fails is missing, with a warning. `ServerError` is raised if all fail in
    the first call, or in `patience` calls in a row. `model` is needed if the server has several.
    The fields of `extra_body` join each request.

    No message or repr shows `api_key`. A copy or a pickle holds it, so that a worker can use it.

    One request holds `batch_size` rollouts, and asks for the `top_k` likeliest tokens. A retry
    waits as `Retry-After` asks, for at most `timeout`. Requests follow `HTTPS_PROXY`, `HTTP_PROXY`
    and `NO_PROXY`, but go straight to this machine's own servers. With llama.cpp as the teacher, a
    character that takes several tokens is missing.
    """

    #: Until its settings are known to be sound.
    _shown = "Server()"

    def __init__(
        self,
        url: str,
        kind: Literal["vllm", "sglang", "llama.cpp", "openai"],
        *,
        model: str | None = None,
        api_key: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        top_k: int = 20,
        batch_size: int = 8,
        concurrency: int = 4,
        timeout: float = 120.0,
        retries: int = 3,
        patience: int = 3,
    ) -> None:
        key = Key(api_key.strip()) if isinstance(api_key, str) else None if api_key else Key("")
        del api_key  # or a traceback that prints arguments would show it
        if key is None:
            raise TypeError("api_key must be a str")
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
        if not isinstance(extra_body, Mapping | None):
            raise TypeError("extra_body must be a dictionary of the request's further fields")
        if not timeout > 0:
            raise ValueError(f"timeout is {timeout}; expected seconds above 0")
        root, api = _root_and_api(url, kind)
        fields = json.loads(json.dumps(dict(extra_body or {})))  # a copy that is sure to be JSON
        endpoint = Endpoint(root, key, fields, concurrency, timeout, retries)
        self._client = Client(endpoint, patience)
        self._dialect = DIALECTS[kind](endpoint, api, model, top_k)
        self._batch_size = batch_size if self._dialect.batches else 1
        self._shown = f"Server({root!r}, {kind!r})"
        self._settings: dict[str, Any] = {
            "url": url,
            "kind": kind,
            "model": model,
            "extra_body": fields,
        }
        self._settings |= {name: value for name, (value, _) in least.items()} | {"timeout": timeout}

    def __getstate__(self) -> dict[str, Any]:
        """Only its arguments, so that a copy has its own connections, and a pickle stays good."""
        return self._settings | {"api_key": self._client.endpoint.key.text}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Server.__init__(self, **state)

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
        return self._client.each(partial(_scored, self._teacher), pairs, self._batch_size)

    def _sample(self, contexts: Sequence[list[int]], how: Sampling, seed: int) -> list[str | None]:
        dialect = self._teacher
        return self._client.each(
            lambda rows: [dialect.sample(contexts[rows[0]], how, seed + rows[0])],
            range(len(contexts)),
        )


def _scored(teacher: Vllm, pairs: Sequence[Pair]) -> list[TeacherScores]:
    scores = teacher.score(pairs)
    if any(np.isnan(each.teacher_logprobs).all() for each in scores):
        raise ValueError("it has no log-prob for any token")
    return scores


def _root_and_api(url: str, kind: str) -> tuple[str, str]:
    """The address may end in /v1 or not. An OpenAI-style API may lie under any path."""
    root = url.strip().rstrip("/")
    parts = urlsplit(root)
    if "@" in (parts.netloc or root) or parts.query or parts.fragment:
        raise ValueError("the url holds a user or a query; pass a key as api_key")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(
            "the url has no scheme or no host; expected one like http://localhost:8000"
        )
    return (root, "") if kind == "openai" and parts.path else (root.removesuffix("/v1"), "/v1")
