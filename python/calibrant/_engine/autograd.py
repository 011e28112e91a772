"""Ties results that were worked out beside autograd to the tensors that they came from."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .arrays import HUGE, TorchPlace
from .deferred import check_so_far, open_block, within

Tensors: TypeAlias = Sequence[Tensor | None]
#: Takes the kept tensors, the results' gradients, and which inputs need one. Gives the inputs'.
Pullback: TypeAlias = Callable[[Sequence[Any], list[Tensor], Sequence[bool]], Tensors]
_NO_TANGENT = "calibrant has no forward-mode derivative, as in jvp or jacfwd; use backward()"


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, known: tuple[Sequence[Tensor], Tensors, Pullback], *_: Tensor | None
    ) -> Any:
        results, kept, ctx.pullback = known
        ctx.block = open_block()
        # Autograd refuses to keep what was made in inference mode, as a teacher's numbers may be.
        ctx.save_for_backward(
            *(each.clone() if each is not None and each.is_inference() else each for each in kept)
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "calibrant has no second derivative, as for create_graph=True"
            )
        refuse_tangents(*upstream)
        block = open_block() or ctx.block  # autograd has a thread of its own for each GPU
        with within(block), torch.autocast(upstream[0].device.type, enabled=False):
            return None, *ctx.pullback(ctx.saved_tensors, list(upstream), ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, *_: Tensor) -> Any:
        raise NotImplementedError(_NO_TANGENT)


def refuse_tangents(*tensors: Tensor) -> None:
    """The extension would drop them without a word, and so give 0."""
    if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise NotImplementedError(_NO_TANGENT)


def needs_gradient(inputs: Tensors) -> list[bool]:
    return [each is not None and each.requires_grad and torch.is_grad_enabled() for each in inputs]


def attached(
    results: Sequence[Tensor], inputs: Tensors, kept: Tensors, pullback: Pullback
) -> tuple[Tensor, ...]:
    """Autograd frees `kept` after the backward pass, so `pullback` should hold nothing large."""
    return _Attach.apply((results, kept if any(needs_gradient(inputs)) else (), pullback), *inputs)


def scalar_beside(other: Tensor, value: Tensor | float, dtype: torch.dtype | None = None) -> Tensor:
    """It is filled on the device, since a copy to it would wait."""
    return other.new_empty((), dtype=torch.float64).fill_(value).to(dtype or other.dtype)


def scaled(kept: Sequence[Any], upstream: list[Tensor], needed: Sequence[bool]) -> Tensors:
    """The pullback of a loss whose gradients are known."""

    def times_upstream(known: Tensor) -> Tensor:
        if known.numel() < HUGE or not known.is_contiguous():
            return known * upstream[0]
        return torch.mul(known, upstream[0], out=TorchPlace(known).empty(known.shape, known.dtype))

    return [
        times_upstream(each) if wanted else None for each, wanted in zip(kept, needed, strict=True)
    ]


def elementwise(
    function: Callable[..., Any], given: Sequence[Tensor], mask: Tensor
) -> tuple[Tensor, Tensor]:
    """A user's function where the mask is set, and its derivative by its first argument."""
    check_so_far()  # it must not see undefined values
    values, slopes = torch.zeros_like(given[0]), torch.zeros_like(given[0])
    with torch.inference_mode(False), torch.enable_grad():
        unmasked = mask.nonzero(as_tuple=True)  # each use of the mask itself would wait for a GPU
        first, *others = (each[unmasked].clone() for each in given)
        own = function(first.requires_grad_(), *others)
        if not isinstance(own, Tensor) or own.shape != first.shape or not own.requires_grad:
            raise TypeError(
                "a Custom loss must give one value a token, which depends on the logprobs"
            )
        (slope,) = torch.autograd.grad(own.sum(), first)
    values[unmasked], slopes[unmasked] = own.detach().to(values.dtype), slope
    return values, slopes
