"""Finish the second copy of a list. Small models can, but seldom do.

prompt       cup hat pen bed box key. cup hat pen
completion   bed box key
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

_WORDS = """cup pen hat bed box car door lamp book key chair table shoe bag clock
phone spoon knife shirt boat desk coin ring wall road tree fish ball star rock"""


class Problem(TypedDict):
    prompt: str
    solution: str
    #: The whole list, which RLPR scores after the completion and a full stop.
    reference: str


@dataclass(frozen=True)
class Task:
    words: Sequence[str] = tuple(_WORDS.split())
    given: int = 3
    wanted: int = 3

    def problems(self, count: int, seed: int) -> list[Problem]:
        """A seed holds its problems out: by default there are over 400 million."""
        dice = random.Random(seed)
        return [self._draw(dice) for _ in range(count)]

    def _draw(self, dice: random.Random) -> Problem:
        listed = [f" {word}" for word in dice.sample(self.words, self.given + self.wanted)]
        return {
            "prompt": "".join([*listed, ".", *listed[: self.given]]),
            "solution": "".join(listed[self.given :]),
            "reference": "".join(listed),
        }


def verifier(completions: Sequence[str], solution: Sequence[str], **_: Any) -> list[float]:
    return [float(text == wanted) for text, wanted in zip(completions, solution, strict=True)]
