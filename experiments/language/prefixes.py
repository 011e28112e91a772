"""Rows of tokens that grow and branch, where a model reads each token only once."""

from typing import Any

import torch
from peft import PeftModel


class Prefixes:
    """Adapters change keys and values, so each adapter of a backbone needs its own."""

    def __init__(self, model: Any, adapter: str, ids: torch.Tensor) -> None:
        self.ids = ids
        self._model = model
        self._adapter = adapter
        self._cache: Any = None
        self._cached = 0
        self._logits = torch.empty(len(ids), 0, device=ids.device)

    @torch.no_grad()
    def logits(self) -> torch.Tensor:
        """After each row's last token."""
        if self._cached < self.ids.shape[1]:
            if isinstance(self._model, PeftModel) and self._model.active_adapter != self._adapter:
                self._model.set_adapter(self._adapter)
            read = self._model(
                input_ids=self.ids[:, self._cached :],
                past_key_values=self._cache,
                use_cache=True,
                logits_to_keep=1,
            )
            self._cache, self._cached = read.past_key_values, self.ids.shape[1]
            self._logits = read.logits[:, -1]
        return self._logits

    def keep(self, rows: torch.Tensor) -> None:
        rows = rows.to(self.ids.device)
        self.ids, self._logits = self.ids[rows], self._logits[rows]
        if self._cache is not None:
            self._cache.batch_select_indices(rows)

    def branch(self, count: int) -> None:
        """Repeats each row, after reading it."""
        self.logits()
        self.keep(torch.arange(len(self.ids)).repeat_interleave(count))

    def sample(self, tokens: int) -> None:
        for _ in range(tokens):
            # By the cumulative sum, which on a CPU is several times as fast as torch.multinomial.
            sums = self.logits().softmax(dim=1).cumsum(dim=1)
            drawn = torch.searchsorted(sums, torch.rand_like(sums[:, -1:]) * sums[:, -1:])
            self.ids = torch.cat([self.ids, drawn], dim=1)
