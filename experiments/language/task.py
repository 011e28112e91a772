"""Follow a chain of words. The answer is right only if the hops that lead to it are.

prompt       cup hat, pen cup, bed box, box pen, hat bed. pen
completion   cup hat bed Answer: bed
"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

CUE = " Answer:"
_TRAINED = "cup pen hat bed box car door lamp book key chair table shoe bag clock phone spoon knife"
_HELD_OUT = "shirt boat desk coin ring wall road tree fish ball star rock"


class Problem(TypedDict):
    prompt: str
    solution: str
    reference: str


@dataclass(frozen=True)
class Task:
    words: Sequence[str] = tuple(_TRAINED.split())
    held_out_words: Sequence[str] = tuple(_HELD_OUT.split())
    pairs: int = 5
    hops: int = 3

    def problems(self, count: int, seed: int, *, held_out: bool = False) -> list[Problem]:
        dice = random.Random(seed)
        return [self._draw(dice, held_out) for _ in range(count)]

    def _draw(self, dice: random.Random, held_out: bool) -> Problem:
        ring = dice.sample(self.held_out_words if held_out else self.words, self.pairs)
        pairs = [f"{word} {ring[(k + 1) % self.pairs]}" for k, word in enumerate(ring)]
        dice.shuffle(pairs)
        path = [ring[hop % self.pairs] for hop in range(1, self.hops + 1)]
        return {
            "prompt": f" {', '.join(pairs)}. {ring[0]}",
            "solution": f" {' '.join(path)}{CUE} {path[-1]}",
            "reference": f" {path[-1]}",
        }


def verifier(completions: Sequence[str], reference: Sequence[str], **_: Any) -> list[float]:
    """1 where the first word after the cue is the reference."""
    answers = [re.match(r" \w+", text.partition(CUE)[2]) for text in completions]
    return [
        float(found is not None and found[0] == wanted)
        for found, wanted in zip(answers, reference, strict=True)
    ]


def has_cue(completions: Sequence[str], **_: Any) -> list[float]:
    return [float(CUE in text) for text in completions]
