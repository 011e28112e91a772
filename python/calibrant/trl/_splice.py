"""Puts the reference answer in the place of a rollout's own, and checks the rollout's form."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ._alignment import shared_length

#: A context, and the reference's tokens after it.
Splice = tuple[list[int], list[int]]


def text_of(tokenizer: Any, tokens: Sequence[int]) -> str:
    return tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False)


def through_cue(completion: str, cue: str) -> str | None:
    """The text to the cue's end, with any white space there. None unless it has the cue once."""
    cue = cue.rstrip() or cue
    if completion.count(cue) != 1:
        return None
    return completion[: len(completion) - len(completion.partition(cue)[2].lstrip())]


def spliced(tokenizer: Any, text: str, reference: str) -> Splice:
    """Tokenises the whole, since the reference's first token may take in the space before it."""
    can_spell_space = " " in text_of(tokenizer, tokenizer.encode("a a", add_special_tokens=False))
    text += " " * (can_spell_space and not text[-1:].isspace())
    before, whole = (
        tokenizer.encode(each, add_special_tokens=False) for each in (text, text + reference)
    )
    start = shared_length(before, whole)
    return whole[:start], whole[start:]


def in_format(prompt: str, completion: str, tags: Sequence[str]) -> bool:
    """Each tag once, and in order. A chat template may have written the first."""
    text = tags[0] * prompt.rstrip().endswith(tags[0]) * (len(tags) > 1) + completion
    return re.findall("|".join(map(re.escape, sorted(tags, key=len, reverse=True))), text) == list(
        tags
    )


def repeats(completion: str) -> bool:
    """Whether ten words in a row occur ten times."""
    words = completion.split()
    return (
        max(Counter(zip(*(words[skip:] for skip in range(10)), strict=False)).values(), default=0)
        >= 10
    )
