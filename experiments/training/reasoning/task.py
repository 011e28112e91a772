"""Chains of additions and multiplications modulo 17, worked out one value at a time.

    prompt   +3 *5 +11 *2 +7 4        response   7 1 12 7 14

A value's token is the value itself. Only the last one is checked; the others are a scratchpad.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

MODULUS = 17
LENGTH, POSITIONS = 5, 10

_VALUES = torch.arange(MODULUS)
_FACTORS = _VALUES[2:]
#: What each operation makes of each value: first the additions, and then the multiplications.
TABLE = torch.cat([_VALUES[1:, None] + _VALUES, _FACTORS[:, None] * _VALUES]) % MODULUS
#: The facts that a teacher is never shown: products, or sums, of two numbers from 10 up.
LARGE_PRODUCTS, LARGE_SUMS = torch.zeros(2, *TABLE.shape, dtype=torch.bool)
LARGE_PRODUCTS[-(MODULUS - 10) :, 10:] = True
LARGE_SUMS[10 - 1 : MODULUS - 1, 10:] = True
VOCABULARY = MODULUS + len(TABLE)


@dataclass(frozen=True)
class Prompts:
    """All are [prompts, length]. A chain's first position is random."""

    operations: Tensor
    positions: Tensor
    #: The value before each operation, and after it.
    before: Tensor
    solution: Tensor

    def __len__(self) -> int:
        return len(self.operations)

    def __getitem__(self, rows: Tensor | slice) -> "Prompts":
        return Prompts(*(column[rows] for column in vars(self).values()))

    @property
    def length(self) -> int:
        return self.operations.shape[1]

    def needs(self, facts: Tensor) -> Tensor:
        """Whether the solution uses any of these."""
        return facts[self.operations, self.before].any(1)

    def inputs(self, responses: Tensor) -> Tensor:
        """What is read before each token of `responses`, [prompts, rollouts, length]."""
        start = self.before[:, None, :1].expand(-1, responses.shape[1], 1)
        return torch.cat([start, responses[..., :-1]], 2)

    def verify(self, responses: Tensor) -> Tensor:
        """The reward, [prompts, rollouts]."""
        return (responses[..., -1] == self.solution[:, -1:]).float()


def draw(count: int, dice: torch.Generator) -> Prompts:
    """Fresh prompts. There are 487 million, so they hardly ever repeat."""
    operations = torch.randint(len(TABLE), (count, LENGTH), generator=dice)
    values = [torch.randint(MODULUS, (count,), generator=dice)]
    for operation in operations.T:
        values.append(TABLE[operation, values[-1]])
    chain = torch.stack(values, 1)
    first = torch.randint(POSITIONS - LENGTH + 1, (count, 1), generator=dice)
    return Prompts(operations, first + torch.arange(LENGTH), chain[:, :-1], chain[:, 1:])


def joined(parts: list[Prompts]) -> Prompts:
    return Prompts(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))
