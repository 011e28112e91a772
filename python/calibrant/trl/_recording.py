"""Keeps the log-probs of a generation's tokens, so that the student needs no pass of its own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .._head.token_stats import token_stats
from ._heads import innermost
from ._scoring import padded


def has_dropout(model: Any) -> bool:
    """TRL samples in training mode."""
    rates = (
        "attention_dropout",
        "hidden_dropout",
        "dropout",
        "jitter_noise",
        "neftune_noise_alpha",
    )
    for module in (each for each in model.modules() if each.training):
        names = ("p",) if isinstance(module, torch.nn.Dropout) else rates
        if any(
            isinstance(rate := getattr(module, name, 0), int | float) and rate > 0 for name in names
        ):
            return True
    return False


class Recording:
    """Each call of the model shows which token the last call's logits gave."""

    def __init__(self, temperatures: Iterable[float]) -> None:
        self._steps: dict[float, list[Tensor]] = {temperature: [] for temperature in temperatures}
        self._tokens: list[Tensor] = []
        self._logits: Tensor | None = None

    @contextmanager
    def of(self, model: Any) -> Iterator[None]:
        with innermost(model).register_forward_hook(self._see, with_kwargs=True):
            yield

    def _see(self, _: Any, __: Any, named: dict[str, Any], output: Any) -> None:
        if named.get("input_ids") is not None:
            self._take(named["input_ids"][:, -1])
        self._logits = output.logits[:, -1]

    def _take(self, tokens: Tensor) -> None:
        if self._logits is None or len(tokens) != len(self._logits):
            return
        self._tokens.append(tokens.to(self._logits.device))
        for temperature, steps in self._steps.items():
            steps.append(token_stats(self._logits, self._tokens[-1], temperature).logprob)

    def finish(self, completions: list[list[int]]) -> dict[float, Tensor]:
        """By temperature. It is empty unless each call sampled one token of these."""
        if self._logits is None:
            return {}
        wanted = padded(completions, -1, self._logits.device)
        self._take(wanted[:, -1].clamp(min=0))
        width = wanted.shape[1]
        if [len(each) for each in self._tokens[:width]] != [len(wanted)] * width:
            return {}
        if ((torch.stack(self._tokens[:width], 1) != wanted) & (wanted >= 0)).any():
            return {}
        return {
            temperature: torch.stack(steps[:width], 1) * (wanted >= 0)
            for temperature, steps in self._steps.items()
        }
