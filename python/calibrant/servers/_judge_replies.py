"""Reads a judge's probabilities of its options, from one position of a reply."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._engine.arrays import Array
from .._engine.settings import switch
from ._entries import logprob_of, member, optional

#: How byte-level and SentencePiece vocabularies write white space.
_MARKERS = str.maketrans("\u0120\u2581\u010a", "  \n")
#: These start a sentence, as in "I cannot say", far more often than an option, such as Incorrect.
_OPENERS = ("i", "a")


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
    """Of an entry of `choice.logprobs.content`, whose list may lack the sampled token."""
    top = [
        (member(entry, "token"), logprob_of(entry))
        for entry in member(position, "top_logprobs") or []
    ]
    if not top or optional(position, "token") not in (None, *(text for text, _ in top)):
        top.append((member(position, "token"), logprob_of(position)))
    return spellings(options, top)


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


def cut_short(
    options: Sequence[str], top: Sequence[tuple[str, float]], whole: Array
) -> tuple[str, str] | None:
    """A likely token and the option that it may start, unless that is known to be `whole`."""
    unseen = [option for option, known in zip(options, whole, strict=True) if not known]
    share = summed(options, top).sum()
    for text, logprob in top:
        would_mislead = 0.01 if is_option(options, text) else max(share, 0.01)
        if (longer := begun(unseen, text)) and math.exp(logprob) >= would_mislead:
            return text, longer[0]
    return None


def is_option(options: Sequence[str], text: str) -> bool:
    return bool(summed(options, [(text, 0.0)]).any())


def spans_tokens(text: str, option: str) -> ValueError:
    return ValueError(
        f"the token {text!r} may be the start of the option {option!r}; use options of one token, "
        "or say single_tokens=True if they are"
    )


def read(options: Sequence[str], top: Sequence[tuple[str, float]], single_tokens: bool) -> Array:
    """Refuses a token that may be the start of an option which the list lacks."""
    row = summed(options, top)
    if switch("single_tokens", single_tokens) or (cut := cut_short(options, top, row > 0)) is None:
        return row
    if cut[0].strip().casefold() in _OPENERS and not is_option(options, cut[0]):
        return np.zeros_like(row)
    raise spans_tokens(*cut)


def openai_judge(options: Sequence[str], position: Any, *, single_tokens: bool = False) -> Array:
    """A row of `option_probabilities`, from one entry of `choice.logprobs.content`.

    Spellings that differ in case or surrounding space add up, but between options that differ only
    in case, case counts. `reward.judge_reply` reads the row as missing unless it holds a quarter
    of the probability. An option that seems to span tokens, as 10 may, is refused unless
    `single_tokens` says that none does.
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
