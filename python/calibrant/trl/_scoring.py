"""Scores given tokens with a language model."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .._token_stats import TokenStats, token_stats


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Without dropout or gradients, and then as each module was."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def padded(
    rows: Sequence[Sequence[int]], side: str, device: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids, and their mask."""
    width = max([1, *map(len, rows)])
    ids, mask = torch.zeros(2, len(rows), width, dtype=torch.long)
    for i, row in enumerate(rows):
        where = slice(width - len(row), width) if side == "left" else slice(len(row))
        ids[i, where], mask[i, where] = torch.tensor(row, dtype=torch.long), 1
    return ids.to(device), mask.to(device)


def score(
    model: Any,
    contexts: Sequence[Sequence[int]],
    targets: Sequence[Sequence[int]],
    temperature: float,
    batch_size: int,
) -> tuple[TokenStats, torch.Tensor]:
    """The statistics of each row's target after its context, and the targets' mask."""
    device = next(model.parameters()).device
    tokens, mask = padded(targets, "right", device)
    width = tokens.shape[1]
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    trims = "logits_to_keep" in inspect.signature(type(base).forward).parameters
    parts = []
    with evaluating(model):
        for first in range(0, len(targets), batch_size):
            rows = slice(first, first + batch_size)
            context, context_mask = padded(contexts[rows], "left", device)
            attention = torch.cat([context_mask, mask[rows]], dim=1)
            logits = model(
                input_ids=torch.cat([context, tokens[rows]], dim=1),
                attention_mask=attention,
                position_ids=(attention.cumsum(1) - 1).clamp(min=0),
                use_cache=False,
                **({"logits_to_keep": width + 1} if trims else {}),
            ).logits
            parts.append(
                token_stats(logits[:, -width - 1 : -1], tokens[rows], temperature, mask[rows])
            )
    return TokenStats(*map(torch.cat, zip(*parts, strict=True))), mask
