"""Scores given tokens with a language model."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._engine.result import TokenStats
from .._head import head_stats
from .._head.token_stats import token_stats
from ._heads import innermost, through_head

Rows = Sequence[Sequence[int]]
_plain_heads: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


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


def padded(rows: Rows, filler: int, device: Any, side: str = "right") -> Tensor:
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=filler, padding_side=side).to(
        device
    )


def _by_head(model: Any, ids: Tensor, labels: Tensor, temperature: float) -> TokenStats:
    with through_head(model, functools.partial(head_stats, temperature=temperature)):
        output = model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), labels=labels)
    # Prompt tuning puts positions of its own in front.
    return TokenStats(
        *(each[:, 1 - ids.shape[1] :].to(ids.device) for each in (output.log_probs, output.entropy))
    )


def _by_logits(model: Any, ids: Tensor, labels: Tensor, temperature: float) -> TokenStats:
    logits = model(
        input_ids=ids[:, :-1].clamp(min=0),
        attention_mask=(ids[:, :-1] >= 0).long(),
        use_cache=False,
    ).logits
    return token_stats(
        logits[:, 1 - ids.shape[1] :].to(ids.device), labels[:, 1:], temperature, labels[:, 1:] >= 0
    )


def _has_plain_head(model: Any, device: Any) -> bool:
    """Whether the config says all that the model does after its backbone, by a trial of both."""
    inner = innermost(model)
    if inner not in _plain_heads:
        layer = inner.get_output_embeddings() if hasattr(inner, "base_model") else None
        plain = type(layer) is torch.nn.Linear and inner.base_model is not inner
        if plain:
            ids = torch.tensor([[2, 1]], device=device)
            ours, theirs = (
                torch.stack(tuple(route(model, ids, ids, 1.0))) for route in (_by_head, _by_logits)
            )
            rounds = torch.is_autocast_enabled(device.type) or inner.dtype != torch.float32
            plain = torch.allclose(ours, theirs, atol=0.2 if rounds else 1e-3, rtol=0)
        _plain_heads[inner] = plain
    return _plain_heads[inner]


def score(
    model: Any, contexts: Rows, targets: Rows, temperature: float, batch_size: int, calls: int = 0
) -> tuple[TokenStats, Tensor]:
    """The statistics of each row's target after its context, and the targets' mask.

    It calls the model at least `calls` times, since the ranks of a sharded one must keep in step.
    """
    if len(contexts) != len(targets) or not all(contexts):
        raise ValueError("each target needs one context, which may not be empty")
    device = next(model.parameters()).device
    lengths = torch.tensor([len(target) for target in targets], dtype=torch.long, device=device)
    mask = torch.arange(max([1, *map(len, targets)]), device=device) < lengths[:, None]
    results = torch.zeros(2, *mask.shape, device=device)
    order = sorted(
        (row for row, target in enumerate(targets) if target),
        key=lambda row: len(contexts[row]) + len(targets[row]),
    )
    batches = [order[first : first + batch_size] for first in range(0, len(order), batch_size)]
    with evaluating(model):
        route = _by_head if _has_plain_head(model, device) else _by_logits
        for rows in batches:
            ids = padded([[*contexts[row], *targets[row]] for row in rows], -1, device)
            labels = padded(
                [[-100] * len(contexts[row]) + [*targets[row]] for row in rows], -100, device
            )
            for result, values in zip(results, route(model, ids, labels, temperature), strict=True):
                result[rows] = result[rows].masked_scatter(mask[rows], values[labels[:, 1:] >= 0])
        for _ in range(calls - len(batches)):
            idle = torch.zeros(1, 2, dtype=torch.long, device=device)
            route(model, idle, idle, temperature)
    return TokenStats(*results), mask.long()
