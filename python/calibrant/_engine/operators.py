"""The operators that run a described call, and its backward pass, within a compiled graph."""

from typing import Any

import torch
from torch import Tensor

from .forms import KEEPS_ORDER, Call, as_leaves, length_of, run_call
from .result import Loss, Numbers, Result, reporting

#: By their text, which is the operator's argument, and so part of the key of PyTorch's caches.
calls: dict[str, Call] = {}


def _carrying(value: object) -> Tensor:
    """A graph passes only tensors, so the value rides on the memory of one, and ends with it."""
    carrier = torch.empty(1, dtype=torch.uint8, device="cpu")
    vars(carrier.untyped_storage())["calibrant"] = value
    return carrier


def _carried(carrier: Tensor) -> Any:
    try:
        return vars(carrier.untyped_storage())["calibrant"]
    except KeyError:
        raise RuntimeError(
            "a compiled call of calibrant lost its record, since its saved tensors were copied"
        ) from None


class Report:
    """Fills in a result's diagnostics when they are first read."""

    def __init__(self, carrier: Tensor) -> None:
        self._carrier = carrier

    def __call__(self, diagnostics: Numbers, counts: Numbers) -> None:
        diagnostics.update(_carried(self._carrier).diagnostics)
        counts.update(_carried(self._carrier).counts)


class _Tape:
    """A call's own autograd graph, between the operator and its backward one.

    The compiler may reuse an argument's memory, and compute the argument again for the backward
    pass. So the tape keeps only the place of such a tensor.
    """

    def __init__(self, leaves: list[Tensor]) -> None:
        self.leaves = leaves
        self.outputs: list[Tensor] = []
        #: The arguments, as the operator that is now running got them. The hooks hold only this
        #: list, since a cycle through autograd's nodes would never be freed.
        self.arguments = list(leaves)

    def recording(self) -> Any:
        arguments = self.arguments

        def pack(saved: Tensor) -> int | Tensor:
            for place, each in enumerate(arguments):
                if (
                    each.dtype == saved.dtype
                    and each.device == saved.device
                    and each.is_set_to(saved)
                ):
                    return place
            is_view = any(each.untyped_storage() is saved.untyped_storage() for each in arguments)
            return saved.detach().clone() if is_view else saved.detach()

        def unpack(packed: int | Tensor) -> Tensor:
            return arguments[packed].detach() if isinstance(packed, int) else packed

        return torch.autograd.graph.saved_tensors_hooks(pack, unpack)


# They may wait for the device, which a CUDA graph cannot do.
_TAGS = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()
_OPTIONS: dict[str, Any] = {"mutates_args": (), **({"tags": _TAGS} if _TAGS else {})}


@torch.library.custom_op("calibrant::call", **_OPTIONS)
def forward(tensors: list[Tensor], key: str) -> list[Tensor]:
    """Gives the carriers of the diagnostics and of the tape, and then the outputs."""
    call = calls[key]
    tape = _Tape(as_leaves(call, tensors))
    with tape.recording():
        result, returned, outputs = run_call(call, tape.leaves)
    found = [(each.shape, each.dtype) for each in outputs]
    planned = [
        (tuple(length_of(size, tensors) for size in each.shape), each.dtype)
        for each in call.outputs
    ]
    if returned != call.returned or found != planned:
        raise ValueError(
            "the fields, shapes or dtypes of this call's result depend on its data, so it cannot "
            "be compiled; call it outside the compiled function"
        )
    tape.outputs = [each for each in outputs if each.requires_grad]
    report = reporting(Result(), result) if isinstance(result, Result | Loss) else None
    # The graph may write over its outputs, which the tape or the caller may also hold.
    copies = [each.detach().clone(memory_format=torch.contiguous_format) for each in outputs]
    return [_carrying(report), _carrying(tape if tape.outputs else None), *copies]


@forward.register_fake
def _(tensors: list[Tensor], key: str) -> list[Tensor]:
    return [torch.empty(1, dtype=torch.uint8, device="cpu") for _ in range(2)] + [
        torch.empty(
            [length_of(size, tensors) for size in each.shape], dtype=each.dtype, device=each.device
        )
        for each in calls[key].outputs
    ]


@torch.library.custom_op("calibrant::call_backward", **_OPTIONS)
def _backward(
    carrier: Tensor, tensors: list[Tensor], upstream: list[Tensor], key: str
) -> list[Tensor]:
    tape, again = _carried(carrier), torch._C._autograd._get_current_graph_task_keep_graph()
    tape.arguments[:] = tensors
    wanted = [each for each in tape.leaves if each.requires_grad]
    with torch.inference_mode(False):
        gradients = torch.autograd.grad(
            tape.outputs, wanted, upstream, retain_graph=again, materialize_grads=True
        )
    return [(each.detach().clone() if again else each.detach()).contiguous() for each in gradients]


@_backward.register_fake
def _(carrier: Tensor, tensors: list[Tensor], upstream: list[Tensor], key: str) -> list[Tensor]:
    pairs = zip(tensors, calls[key].needed, strict=True)
    return [each.new_empty(each.shape) for each, needed in pairs if needed]


def _remember(ctx: Any, inputs: tuple[list[Tensor], str], output: list[Tensor]) -> None:
    tensors, ctx.key = inputs
    ctx.save_for_backward(output[1], *tensors)


def _differentiate(ctx: Any, slopes: list[Tensor]) -> tuple[list[Tensor | None], None]:
    call, (carrier, *tensors) = calls[ctx.key], ctx.saved_tensors
    pairs = zip(slopes[2:], call.outputs, strict=True)
    upstream = [slope for slope, output in pairs if output.differentiable]
    gradients = iter(_backward(carrier, tensors, upstream, ctx.key))
    return [next(gradients) if needed else None for needed in call.needed], None


forward.register_autograd(_differentiate, setup_context=_remember)
# A call may change state or raise, so none may be dropped, merged with its like, or moved.
if KEEPS_ORDER:
    forward.register_effect(torch._library.effects.EffectType.ORDERED)
