"""The three products of an output head, for one chunk of its rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._engine.arrays import TorchPlace

#: Rows of the weight's gradient whose float32 sum stays in a CPU's cache.
_TILE = 2048


def take(array: Tensor, shape: Sequence[int], rows: Tensor) -> Tensor:
    """Rows of an array that starts with the batch's shape, counted in row-major order."""
    return array[rows] if len(shape) == 1 else array[rows // shape[1], rows % shape[1]]


class Projection:
    """hidden @ weight.T + bias, into one buffer that every chunk shares."""

    def __init__(self, tensors: Sequence[Any], dtype: torch.dtype, most_rows: int) -> None:
        hidden, weight, bias = tensors
        self._hidden: Tensor = hidden.detach()
        self.weight: Tensor = weight.detach().to(dtype)
        self._bias = None if bias is None else bias.detach().to(dtype)
        self._buffer = TorchPlace(weight).empty((max(most_rows, 1), len(weight)), dtype)

    def inputs(self, rows: Tensor) -> Tensor:
        return take(self._hidden, self._hidden.shape[:-1], rows).to(self.weight.dtype)

    def logits(self, rows: Tensor) -> Tensor:
        logits = self._buffer[: len(rows)]
        if self._bias is None:
            return torch.mm(self.inputs(rows), self.weight.T, out=logits)
        return torch.addmm(self._bias, self.inputs(rows), self.weight.T, out=logits)


def narrow_sum(weight: Tensor, dtype: torch.dtype, *, chunks: int) -> bool:
    """Whether a 16-bit weight's gradient can do without a sum in float32."""
    return chunks <= 1 and weight.dtype == dtype == torch.bfloat16


class GradientSums:
    """The gradients of the hidden states, the weight and the bias, as far as they are needed."""

    def __init__(
        self,
        tensors: Sequence[Any],
        needed: Sequence[bool],
        dtype: torch.dtype,
        *,
        chunks: int,
        sharded: bool,
    ) -> None:
        hidden, weight, _ = tensors
        # Under a loss scaler, float16 holds a gradient only once the backward pass has scaled it.
        exact = dtype != torch.bfloat16 or sharded
        self.hidden = (
            hidden.new_zeros(hidden.shape, dtype=torch.float32 if exact else None)
            if needed[0]
            else None
        )
        self.bias = weight.new_zeros(len(weight), dtype=torch.float32) if needed[2] else None
        self.weight: Tensor | None = None
        if needed[1] and (
            weight.dtype == torch.float32 or narrow_sum(weight, dtype, chunks=chunks)
        ):
            self.weight = weight.new_empty(weight.shape)
        elif needed[1]:
            self.weight = TorchPlace(weight).empty(weight.shape, torch.float32)
        self._empty = True
        self._scale: Tensor | None = None

    def loss_scale(self, steepest: Tensor) -> Tensor:
        """A power of 2 for a chunk's slopes, without which its gradient would underflow float16.

        It is `plan_backward`'s, but stays on the device. It only falls, and the sums follow it.
        """
        scale = (6 - steepest.log2().floor()).nan_to_num().clamp(-64, 64).exp2()
        if self._scale is not None:
            scale = scale.minimum(self._scale)
            self._rescale(scale / self._scale)
        self._scale = scale
        return scale

    def _rescale(self, factor: Tensor) -> None:
        for total in (self.hidden, self.weight, self.bias):
            if total is not None:
                total.mul_(factor)

    def add(self, head: Projection, rows: Tensor, gradient: Tensor) -> None:
        """`gradient` is of these rows' logits."""
        if self.hidden is not None:
            # Into 16 bits, cuBLAS may also add up the parts of so long a sum in 16 bits.
            widen = gradient.is_cuda and gradient.dtype != torch.float32
            part = (
                torch.mm(gradient, head.weight, torch.float32) if widen else gradient @ head.weight
            )
            self.hidden.view(-1, part.shape[1])[rows] = part.to(self.hidden.dtype)
        if self.bias is not None:
            for total, columns in zip(
                self.bias.split(_TILE), gradient.split(_TILE, 1), strict=True
            ):
                total.add_(columns.sum(0, dtype=torch.float32))
        if self.weight is not None:
            self._add_to_weight(self.weight, gradient.T, head.inputs(rows))
        self._empty = False

    def _add_to_weight(self, total: Tensor, left: Tensor, right: Tensor) -> None:
        keep = 0 if self._empty else 1
        if total.dtype == left.dtype:
            total.addmm_(left, right, beta=keep)
        elif total.is_cuda:
            torch.addmm(total, left, right, torch.float32, beta=keep, out=total)
        elif left.dtype == torch.float16:  # whose product could overflow
            right = right.float()
            for tile, part in zip(total.split(_TILE), left.split(_TILE), strict=True):
                tile.addmm_(part.float(), right, beta=keep)
        else:  # a CPU has no product from bfloat16 into float32
            narrow, wide = left.new_empty(total[:_TILE].shape), torch.empty_like(total[:_TILE])
            for tile, part in zip(total.split(_TILE), left.split(_TILE), strict=True):
                product = torch.mm(part, right, out=narrow[: len(tile)])
                if self._empty:
                    tile.copy_(product)
                else:
                    tile.add_(wide[: len(tile)].copy_(product))

    def finished(self) -> list[Tensor | None]:
        if self.weight is not None and self._empty:
            self.weight.zero_()
        if self._scale is not None:
            self._rescale(1 / self._scale)
        return [self.hidden, self.weight, self.bias]


class LiveRows:
    """The rows of a chunk that have a slope. Only they go through the backward products."""

    def __init__(self, sizes: Any, device: torch.device) -> None:
        self.count, holes, fillers = _native.plan_backward(sizes)
        self._moves = torch.tensor([fillers, holes], device=device).split(32, 1) if holes else ()

    def packed(self, array: Tensor) -> Tensor:
        """In place, and a few at a time, so that no second chunk of logits is needed."""
        for source, target in self._moves:
            array.index_copy_(0, target, array.index_select(0, source))
        return array[: self.count]


@dataclass(frozen=True)
class GradientFinisher:
    """Adds the gradients over the shards, scales them, and casts them to their tensors' dtypes."""

    dtypes: Sequence[torch.dtype | None]
    sharded: bool
    group: Any

    def __call__(self, sums: Sequence[Any], factor: Tensor | None = None) -> list[Tensor | None]:
        hidden, *others = sums
        if self.sharded and hidden is not None:
            hidden = hidden.clone()
            torch.distributed.all_reduce(hidden, group=self.group)
        return [
            _scaled(each, factor, dtype)
            for each, dtype in zip([hidden, *others], self.dtypes, strict=True)
        ]


def _scaled(
    total: Tensor | None, factor: Tensor | None, dtype: torch.dtype | None
) -> Tensor | None:
    if total is None or factor is None or (factor.is_cpu and factor == 1):  # a GPU would wait
        return None if total is None else total.to(dtype)
    result = torch.empty_like(total, dtype=dtype)
    rows = len(total) if total.is_cuda else _TILE  # a CPU would copy the whole to change its dtype
    for tile, part in zip(result.split(max(rows, 1)), total.split(max(rows, 1)), strict=True):
        torch.mul(part, factor.view(1), out=tile)  # with no axis, it would be rounded to 16 bits
    return result
