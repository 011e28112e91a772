"""Reads the log-probs in the replies of vLLM, SGLang and OpenAI-style servers.

A reply may be parsed JSON, or the client library's own objects. Nothing here makes a request.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import Array

# vLLM writes -inf as this. OpenAI writes it for a token outside the top 20.
_PLACEHOLDER = -9999.0


class TeacherScores(NamedTuple):
    """One value a token, NaN where the server gave none. Pass them all on to `recipes.trac`."""

    teacher_logprobs: Array
    #: From the top k with all other tokens as one bucket, and so a lower bound.
    teacher_entropy: Array
    #: vLLM and SGLang score a prompt at 1, whatever was asked. 0 is unknown.
    teacher_temperature: float


def _member(item: Any, name: str) -> Any:
    if isinstance(item, Mapping) and name in item:
        return item[name]
    if not hasattr(item, name):
        raise ValueError(f"the reply has no {name} in {str(item)[:80]!r}")
    return getattr(item, name)


def _logprob(entry: Any, placeholder: float = -math.inf) -> float:
    value = entry if entry is None or isinstance(entry, int | float) else _member(entry, "logprob")
    return math.nan if value is None else placeholder if value <= _PLACEHOLDER else float(value)


def _scores(
    positions: Iterable[tuple[float, Iterable[float]]], temperature: float
) -> TeacherScores:
    logprobs, entropy = [], []
    for logprob, known in positions:
        logprobs.append(logprob)
        entropy.append(
            math.nan
            if math.isnan(logprob)
            else _native.top_k_entropy([x for x in known if not math.isnan(x)])
        )
    return TeacherScores(np.array(logprobs), np.array(entropy), temperature)


def _check_length(tokens: Sequence[int], name: str, entries: Sequence[Any]) -> None:
    if len(entries) != len(tokens):
        raise ValueError(f"{name} has {len(entries)} positions, but there are {len(tokens)} tokens")


def vllm_teacher(tokens: Sequence[int], prompt_logprobs: Sequence[Any]) -> TeacherScores:
    """From `prompt_logprobs=k`, for the same positions as `tokens`. -9999 is probability 0."""
    _check_length(tokens, "prompt_logprobs", prompt_logprobs)
    positions = []
    for position, (token, entries) in enumerate(zip(tokens, prompt_logprobs, strict=True)):
        known = {int(key): _logprob(entry) for key, entry in (entries or {}).items()}
        if known and int(token) not in known:
            raise ValueError(
                f"position {position} of the reply lacks token {token}: are they aligned?"
            )
        positions.append((known.get(int(token), math.nan), known.values()))
    return _scores(positions, 1.0)


def sglang_teacher(
    tokens: Sequence[int],
    input_token_logprobs: Sequence[Any],
    input_top_logprobs: Sequence[Any] | None = None,
) -> TeacherScores:
    """From the two lists of (logprob, id, text) in `meta_info`, aligned with `tokens`."""
    tops = input_top_logprobs or [None] * len(tokens)
    _check_length(tokens, "input_token_logprobs", input_token_logprobs)
    _check_length(tokens, "input_top_logprobs", tops)
    positions = []
    for position, (token, own, top) in enumerate(
        zip(tokens, input_token_logprobs, tops, strict=True)
    ):
        if own[1] != token:
            raise ValueError(f"position {position} of the reply has token {own[1]}, not {token}")
        known = {entry[1]: _logprob(entry[0]) for entry in [*(top or []), own]}
        positions.append((known[own[1]], known.values()))
    return _scores(positions, 1.0)


def openai_teacher(content: Sequence[Any]) -> TeacherScores:
    """From `choice.logprobs.content`, for the server's own tokens only. -9999 is missing."""
    positions = []
    for entry in content:
        top = [
            (_member(x, "token"), _logprob(x, math.nan))
            for x in _member(entry, "top_logprobs") or []
        ]
        own = (_member(entry, "token"), _logprob(entry, math.nan))
        positions.append((own[1], [logprob for _, logprob in (top if own in top else [*top, own])]))
    return _scores(positions, 0.0)


def _options(options: Sequence[str], top: Iterable[tuple[Any, float]]) -> Array:
    known = [(text, logprob) for text, logprob in top if not math.isnan(logprob)]
    if any(text is None for text, _ in known):
        raise ValueError("the reply has no text for its tokens; ask the server for it")
    return np.array(_native.option_probabilities(list(options), known))


def openai_judge(options: Sequence[str], position: Any) -> Array:
    """A row of `option_probabilities`, from one entry of `choice.logprobs.content`.

    Spellings that differ in case or surrounding space add up, but between options that differ only
    in case, case counts. With no option among the top tokens the row is all 0, which
    `reward.judge_reply` reads as missing.
    """
    top = _member(position, "top_logprobs") or [position]
    return _options(options, [(_member(entry, "token"), _logprob(entry)) for entry in top])


def vllm_judge(options: Sequence[str], position: Mapping[Any, Any]) -> Array:
    """The same from one entry of a vLLM output's `logprobs`."""
    return _options(
        options, [(_member(entry, "decoded_token"), _logprob(entry)) for entry in position.values()]
    )


def sglang_judge(options: Sequence[str], position: Sequence[Any]) -> Array:
    """The same from one entry of SGLang's `output_top_logprobs`, with `return_text_in_logprobs`."""
    return _options(options, [(entry[2], _logprob(entry[0])) for entry in position])
