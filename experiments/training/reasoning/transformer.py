"""A decoder-only transformer, which reads a prompt once for all of its rollouts.

A prompt and its rollouts lie in one sequence: the operations, every rollout's first input, every
rollout's second, and so on. The attention mask keeps the rollouts apart. An input shares its
position with the operation that is to be applied to it (Cho et al., arXiv 2405.20671).
"""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from .task import MODULUS, POSITIONS, VOCABULARY, Prompts

#: Each layer's keys and values so far.
Cache = dict[nn.Module, tuple[Tensor, Tensor]]


@functools.cache
def visible(length: int, rollouts: int) -> Tensor:
    """Which tokens of such a sequence each may attend to."""
    owner = torch.cat([torch.full((length,), -1), torch.arange(rollouts).repeat(length)])
    return ((owner[:, None] == owner) | (owner < 0)).tril()


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.mix = nn.Linear(width, width, bias=False)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor, mask: Tensor, cache: Cache) -> Tensor:
        query, key, value = (
            self.attend(hidden).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        if self in cache:
            key, value = torch.cat([cache[self][0], key], 2), torch.cat([cache[self][1], value], 2)
        cache[self] = key, value
        seen = functional.scaled_dot_product_attention(query, key, value, mask)
        hidden = hidden + self.mix(seen.transpose(1, 2).flatten(2))
        return hidden + self.think(hidden)


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int = 2) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(POSITIONS, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        #: The output head's weight. Only values can be written.
        self.head = nn.Parameter(torch.randn(MODULUS, width) / width**0.5)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.3)

    def read(self, tokens: Tensor, positions: Tensor, mask: Tensor, cache: Cache) -> Tensor:
        """The last hidden states of further tokens, which join the cache."""
        hidden = self.tokens(tokens) + self.positions(positions)
        for block in self.blocks:
            hidden = block(hidden, mask, cache)
        return self.norm(hidden)

    def forward(self, prompts: Prompts, responses: Tensor) -> Tensor:
        """The hidden state that predicts each token, as [prompts, rollouts, length, width]."""
        _, rollouts, length = responses.shape
        inputs = prompts.inputs(responses).transpose(1, 2).flatten(1)
        hidden = self.read(
            torch.cat([prompts.operations + MODULUS, inputs], 1),
            torch.cat([prompts.positions, prompts.positions.repeat_interleave(rollouts, 1)], 1),
            visible(length, rollouts),
            {},
        )
        return hidden[:, length:].unflatten(1, (length, rollouts)).transpose(1, 2)

    @torch.no_grad()
    def sample(
        self, prompts: Prompts, rollouts: int, dice: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Responses at temperature 1, [prompts, rollouts, length], and their hidden states."""
        mask, cache = visible(prompts.length, rollouts), Cache()
        end = prompts.length
        self.read(prompts.operations + MODULUS, prompts.positions, mask[:end, :end], cache)
        tokens, states = [prompts.before[:, :1].expand(-1, rollouts)], []
        for position in prompts.positions.T:
            begin, end = end, end + rollouts
            states.append(self.read(tokens[-1], position[:, None], mask[begin:end, :end], cache))
            tokens.append(choose(states[-1] @ self.head.T, dice))
        return torch.stack(tokens[1:], 2), torch.stack(states, 2)


def choose(logits: Tensor, dice: torch.Generator) -> Tensor:
    """One token a row. Each takes one random number, so runs of a seed stay alike for longer."""
    cumulative = logits.softmax(-1).cumsum(-1)[..., :-1]
    return (cumulative < torch.rand((*logits.shape[:-1], 1), generator=dice)).sum(-1)
