"""Reads a judge's probabilities of its options, from one position of a reply."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._engine.arrays import Array
from ._entries import logprob_of, member

#: How byte-level and SentencePiece vocabularies write white space.
_MARKERS = str.maketrans("\u0120\u2581\u010a", "  \n")


def spellings(options: Sequence[str], top: Iterable[tuple[Any, float]]) -> list[tuple[str, float]]:
    known = [(text, logprob) for text, logprob in top if not math.isnan(logprob)]
    if any(text is None for text, _ in known):
        raise ValueError("the reply has no text for its tokens; ask the server for it")
    known = [(text.translate(_MARKERS), logprob) for text, logprob in known]
    if len(known) == 1 and 0 < summed(options, known).sum() < 0.99:
        raise ValueError(
            "the reply has no top list, so the other options are unknown; ask the server for one"
        )
    return known


def top_of(options: Sequence[str], position: Any) -> list[tuple[str, float]]:
    """Of an entry of `choice.logprobs.content`."""
    return spellings(
        options,
        (
            (member(entry, "token"), logprob_of(entry))
            for entry in member(position, "top_logprobs") or [position]
        ),
    )


def begun(options: Sequence[str], text: str) -> list[str]:
    """The options of which the text is only a start."""
    start = text.lstrip().casefold()
    plain = {option: option.strip().casefold() for option in options}
    return [
        option
        for option in options
        if start and plain[option].startswith(start) and plain[option] != start
    ]


def summed(options: Sequence[str], top: Sequence[tuple[str, float]]) -> Array:
    return np.array(_native.option_probabilities(list(options), top))


def read(options: Sequence[str], top: Sequence[tuple[str, float]], single_tokens: bool) -> Array:
    """Refuses a token that may be the start of an option which the list lacks."""
    row = summed(options, top)
    unseen = [option for option, found in zip(options, row, strict=True) if found == 0]
    for text, logprob in () if single_tokens else top:
        longer = begun(unseen, text)
        would_mislead = 0.01 if summed(options, [(text, 0.0)]).any() else max(row.sum(), 0.01)
        if longer and math.exp(logprob) >= would_mislead:
            raise ValueError(
                f"the token {text!r} may be the start of the option {longer[0]!r}; use options of "
                "one token, or say single_tokens=True if they are"
            )
    return row


def openai_judge(options: Sequence[str], position: Any, *, single_tokens: bool = False) -> Array:
    """A row of `option_probabilities`, from one entry of `choice.logprobs.content`.

    Spellings that differ in case or surrounding space add up, but between options that differ only
    in case, case counts. With no option among the top tokens the row is all 0, which
    `reward.judge_reply` reads as missing. An option that seems to span tokens, as 10 may, is
    refused unless `single_tokens` says that none does.
    """
    return read(options, top_of(options, position), single_tokens)


def vllm_judge(
    options: Sequence[str], position: Mapping[Any, Any], *, single_tokens: bool = False
) -> Array:
    """The same from one entry of a vLLM output's `logprobs`."""
    top = spellings(
        options,
        ((member(entry, "decoded_token"), logprob_of(entry)) for entry in position.values()),
    )
    return read(options, top, single_tokens)


def sglang_judge(
    options: Sequence[str], position: Sequence[Any], *, single_tokens: bool = False
) -> Array:
    """The same from one entry of SGLang's `output_top_logprobs`, with `return_text_in_logprobs`."""
    return read(
        options,
        spellings(options, ((entry[2], logprob_of(entry[0])) for entry in position)),
        single_tokens,
    )
