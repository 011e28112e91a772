"""Reads a teacher's log-probs in a reply: parsed JSON, or a client library's own objects."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._engine.arrays import Array
from ._entries import logprob_of, member, optional


class TeacherScores(NamedTuple):
    """One value a token, NaN where the server gave none. Pass them all on to `recipes.trac`."""

    #: The teacher's log-prob of each sampled token.
    teacher_logprobs: Array
    #: From the top k with all other tokens as one bucket, and so a lower bound. NaN with no top k.
    teacher_entropy: Array
    #: vLLM and SGLang score a prompt at 1, whatever was asked. 0 is unknown.
    teacher_temperature: float


def _scores(
    positions: Iterable[tuple[float, Iterable[float] | None]], temperature: float
) -> TeacherScores:
    """A position is its token's log-prob, and all that are known or, with no top list, None."""
    logprobs, entropy = [], []
    for logprob, known in positions:
        logprobs.append(logprob)
        if math.isnan(logprob) or known is None:
            entropy.append(math.nan)
        else:
            entropy.append(_native.top_k_entropy([x for x in known if not math.isnan(x)]))
    return TeacherScores(np.array(logprobs), np.array(entropy), temperature)


def _check_length(tokens: Sequence[int], name: str, entries: Sequence[Any]) -> None:
    if len(entries) != len(tokens):
        raise ValueError(f"{name} has {len(entries)} positions, but there are {len(tokens)} tokens")


def vllm_teacher(tokens: Sequence[int], prompt_logprobs: Sequence[Any]) -> TeacherScores:
    """From `prompt_logprobs=k`, for the same positions as `tokens`. -9999 is probability 0."""
    _check_length(tokens, "prompt_logprobs", prompt_logprobs)
    positions = []
    for position, (token, entries) in enumerate(zip(tokens, prompt_logprobs, strict=True)):
        known = {int(key): logprob_of(entry) for key, entry in (entries or {}).items()}
        if known and int(token) not in known:
            raise ValueError(
                f"position {position} of the reply lacks token {token}: are they aligned?"
            )
        own = known.get(int(token), math.nan)
        # Alone, the token is a top list only if it is the likeliest.
        listed = (
            len(known) != 1
            or own >= math.log(1 / 3)
            or optional(next(iter(entries.values())), "rank") == 1
        )
        positions.append((own, known.values() if listed else None))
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
        # SGLang reports the last id of the vocabulary as 0.
        last = own[1] == 0 and token >= max([*tokens, *(entry[1] for entry in top or [])])
        if own[1] != token and not last:
            raise ValueError(f"position {position} of the reply has token {own[1]}, not {token}")
        known = {entry[1]: logprob_of(entry[0]) for entry in top or []} | {
            token: logprob_of(own[0])
        }
        positions.append((known[token], known.values() if top else None))
    return _scores(positions, 1.0)


def _position(entry: Any) -> tuple[float, list[float] | None]:
    def identity(each: Any) -> tuple[Any, ...]:
        token = optional(each, "id")
        return (member(each, "token"), logprob_of(each)) if token is None else (token,)

    top = member(entry, "top_logprobs") or []
    known = top if identity(entry) in map(identity, top) else [*top, entry]
    return logprob_of(entry, math.nan), [
        logprob_of(each, math.nan) for each in known
    ] if top else None


def openai_teacher(content: Sequence[Any], tokens: Sequence[int] | None = None) -> TeacherScores:
    """From `choice.logprobs.content`, for the server's own tokens only. -9999 is missing.

    llama.cpp has one entry for a character of several tokens. Given `tokens`, the entries are
    matched to them by id, and the lost positions are missing.
    """
    if tokens is None:
        if merged := [place for place, entry in enumerate(content) if _is_merged(entry)]:
            raise ValueError(f"the entries {merged} each stand for several tokens; pass `tokens`")
        return _scores(map(_position, content), 0.0)
    waiting = list(reversed(content))
    positions = [
        _position(waiting.pop())
        if waiting and member(waiting[-1], "id") == token
        else (math.nan, None)
        for token in tokens
    ]
    if waiting:
        raise ValueError(
            f"the reply's token {member(waiting[-1], 'id')} is out of line with the tokens"
        )
    return _scores(positions, 0.0)


def _is_merged(entry: Any) -> bool:
    own = optional(entry, "id")
    return own is not None and any(
        optional(each, "id") == own and member(each, "token") != member(entry, "token")
        for each in member(entry, "top_logprobs") or []
    )
