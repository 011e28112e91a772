"""Scores given tokens with a language model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._engine.result import TokenStats
from .._head import head_stats
from .._head.token_stats import token_stats
from ._heads import evaluating, own_logits, through_head, with_columns
from ._trial import tried

Rows = Sequence[Sequence[int]]


def padded(rows: Rows, filler: int, device: Any, side: str = "right") -> Tensor:
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=filler, padding_side=side).to(
        device
    )


def stats_at(
    model: Any,
    inputs: Mapping[str, Any],
    places: Tensor,
    tokens: Tensor,
    *,
    in_float32: bool = False,
    **softmax: Any,
) -> tuple[Tensor, Tensor, Any]:
    """The log-probs of `tokens` after these places, the entropies, and any auxiliary loss.

    A token below 0 is masked. The fused head gives them if it has passed its trial.
    """
    columns, aux_loss = {"tokens": tokens, "mask": tokens >= 0, **softmax}, None
    if tried(model).fused:
        job = with_columns(head_stats, **columns)
        logprobs, entropy = through_head(model, inputs, places, job, in_float32=in_float32)
    else:
        logits, aux_loss = own_logits(model, inputs, places)
        logprobs, entropy = with_columns(token_stats, **columns)(logits)
    return logprobs.to(tokens.device), entropy.to(tokens.device), aux_loss


def score(
    model: Any, contexts: Rows, targets: Rows, temperature: float, batch_size: int, calls: int = 0
) -> tuple[TokenStats, Tensor]:
    """The statistics of each row's target after its context, and the targets' mask.

    It calls the model at least `calls` times, since the ranks of a sharded one must keep in step.
    """
    if len(contexts) != len(targets) or not all(contexts):
        raise ValueError("each target needs one context, which may not be empty")
    device = next(model.parameters()).device

    def scored(contexts: Rows, targets: Rows) -> Tensor:
        side, pairs = tried(model).side, list(zip(contexts, targets, strict=True))
        ids = padded([[*context, *target] for context, target in pairs], -1, device, side)
        tokens = padded(targets, -1, device)
        starts = [len(one) - ids.shape[1] if side == "right" else -len(two) for one, two in pairs]
        places = (torch.tensor(starts)[:, None] - 1 + torch.arange(tokens.shape[1])).clamp(max=-1)
        inputs = {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}
        return torch.stack(stats_at(model, inputs, places, tokens, temperature=temperature)[:2])

    lengths = torch.tensor([len(target) for target in targets], dtype=torch.long, device=device)
    mask = torch.arange(max([1, *map(len, targets)]), device=device) < lengths[:, None]
    results = torch.zeros(2, *mask.shape, device=device)
    order = sorted(
        (row for row, target in enumerate(targets) if target),
        key=lambda row: len(contexts[row]) + len(targets[row]),
    )
    batches = [order[first : first + batch_size] for first in range(0, len(order), batch_size)]
    with evaluating(model):
        for rows in batches:
            values = scored([contexts[row] for row in rows], [targets[row] for row in rows])
            results[:, rows, : values.shape[2]] = values
        for _ in range(calls - len(batches)):
            scored([[0]], [[0]])
    return TokenStats(*results), mask.long()
