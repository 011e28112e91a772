"""Any call of the package as one operator of a compiled graph.

The operator runs the ordinary call when the graph runs. So its results, errors and state are those
of that call, and only the shapes of its results are fixed at compile time. Those are found by a
rehearsal on zeros, in which the extension does nothing and no state changes.
"""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .forms import (
    Call,
    Form,
    Output,
    Size,
    as_leaves,
    at_compile_time,
    built,
    form_of,
    held,
    length_of,
    run_call,
)
from .operators import Report, calls, forward
from .state import rehearsal

#: The symbolic arguments of the call that is being compiled.
_shown: list[Any] = []


def record(function: Callable[..., Any], given: Any, named: Any) -> tuple[str, Any]:
    """Puts the call into the graph. It gives the reason why it cannot, or else the result."""
    leaves: list[Any] = []
    form = form_of((given, named), leaves)
    if not any(isinstance(each, Tensor) for each in leaves):
        return "none of its arrays is a tensor", None
    if forward_ad._current_level >= 0:  # an operator would drop the tangents
        return "it has no forward-mode derivative", None
    tensors = [_as_tensor(each) for each in leaves]
    enabled = torch.is_grad_enabled()
    autocast = [
        (device, torch.get_autocast_dtype(device))
        for device in ("cpu", "cuda")
        if torch.is_autocast_enabled(device)
    ]
    needed = [enabled and each.requires_grad for each in tensors]
    # A lone number is a setting, such as a divisor, which the rehearsal cannot do with 0.
    fills = [each if isinstance(each, int | float) else int(each.ndim == 0) for each in leaves]
    _show([each.detach() for each in tensors], fills)
    reason, key, returned, differentiable = _planned(
        held(function), form, tuple(needed), enabled, tuple(autocast)
    )
    if reason:
        return reason, None
    report, _, *outputs = forward(tensors, key)
    outputs = [each if differentiable[k] else each.detach() for k, each in enumerate(outputs)]
    return "", built(returned, outputs, Report(report))


def _as_tensor(leaf: Any) -> Tensor:
    if isinstance(leaf, int | float):  # a product keeps it symbolic
        dtype = torch.int64 if isinstance(leaf, int) else torch.float64
        return torch.ones((), dtype=dtype, device="cpu") * leaf
    return leaf if isinstance(leaf, Tensor) else torch.from_numpy(leaf)


@torch.library.custom_op("calibrant::show", mutates_args=())
def _show(tensors: list[Tensor], fills: list[torch.types.Number]) -> Tensor:
    """Traced code cannot see the values of its symbols, but a rule for shapes can."""
    _shown.clear()  # this runs only if nothing is being traced
    return torch.empty(0)


@_show.register_fake
def _(tensors: list[Tensor], fills: list[Any]) -> Tensor:
    _shown[:] = tensors, fills
    return torch.empty(0)


@at_compile_time
def _planned(*given: Any) -> tuple[str, str, Any, tuple[bool, ...]]:
    """A refusal, or else the call's key, its result's form, and which outputs have a gradient."""
    if not _shown:
        return "torch.compile cannot follow one of its arguments", "", None, ()
    call, (tensors, fills) = Call(*given), _shown
    _shown.clear()
    try:
        zeros = [
            torch.full((), _example(fill), dtype=each.dtype, device=each.device).expand(
                [_example(length) for length in each.shape]
            )
            for each, fill in zip(tensors, fills, strict=True)
        ]
        # In a new context, it is outside the caller's `deferred` and `across`.
        _, returned, outputs = contextvars.Context().run(_rehearsed, call, zeros)
        described = tuple(
            Output(
                tuple(_size(length, tensors) for length in each.shape),
                each.dtype,
                each.device,
                each.requires_grad,
            )
            for each in outputs
        )
    except Exception as fault:  # the call itself will raise it, if the graph may break
        return f"on arrays of zeros it raises {type(fault).__name__}: {fault}", "", None, ()
    call = call._replace(returned=returned, outputs=described)
    calls[repr(call)] = call
    return "", repr(call), returned, tuple(each.differentiable for each in described)


def _example(symbol: Any) -> Any:
    """Its value in the call that is being compiled. This ties the graph to nothing."""
    value = symbol.node.hint if hasattr(symbol, "node") else symbol
    if value is None:
        raise TypeError("a size depends on the data; use a mask in the place of indexing")
    return value


def _size(length: int, tensors: Sequence[Tensor]) -> Size:
    """An output's axis is as long as one of an argument, or one shorter than its offsets."""
    found = [
        (place, axis, less)
        for place, each in enumerate(tensors)
        for axis, own in enumerate(each.shape[:2])
        for less in ((0, 1) if each.ndim == 1 and not each.is_floating_point() else (0,))
        if _example(own) - less == length
    ]
    if length == 0 and not found:
        raise TypeError("only the values of offsets tell the result's size; give a mask too")
    # To compare two symbols is to have the graph compiled again once they differ.
    alike = [each for each in found if length_of(each, tensors) == length_of(found[0], tensors)]
    return alike[0] if alike else length


def _rehearsed(call: Call, tensors: Sequence[Tensor]) -> tuple[Any, Form, list[Tensor]]:
    with rehearsal():
        return run_call(call, as_leaves(call, tensors))
