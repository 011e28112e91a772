"""Any call of the package as one operator of a compiled graph.

The operator runs the ordinary call when the graph runs. So its results, errors and state are those
of that call, and only the shapes of its results are fixed at compile time. Those are found by a
rehearsal on zeros, in which the extension does nothing and no state changes.
"""

import contextvars
import dataclasses
import functools
import gc
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import has_static_value

from .result import Loss, Numbers, Result, TokenStats, awaiting, reporting
from .state import rehearsal

Function = TypeVar("Function", bound=Callable[..., Any])
#: A value without its tensors, as a kind and its content. It is made of constants.
Form: TypeAlias = tuple[str, Any]
#: A size that is fixed, or an argument's: which one, on which axis, and less how much.
Size: TypeAlias = int | tuple[int, int, int]


class _Output(NamedTuple):
    shape: tuple[Size, ...]
    dtype: torch.dtype
    device: torch.device
    differentiable: bool


class _Call(NamedTuple):
    function: int
    #: Of its arguments and its named arguments.
    form: Form
    #: Which tensors need a gradient.
    needed: tuple[bool, ...]
    grad_enabled: bool
    #: Each kind of device on which it is on, with its dtype.
    autocast: tuple[tuple[str, torch.dtype], ...]
    returned: Form = ("constant", None)
    outputs: tuple[_Output, ...] = ()


#: A form names these, since torch.compile cannot make an instance of a class that is a constant.
_RESULTS = {kind.__name__: kind for kind in (Loss, Result, TokenStats, dict, list, tuple)}
#: By their text, which is the operator's argument, and so part of the key of PyTorch's caches.
_calls: dict[str, _Call] = {}
#: What graphs know only by identity: functions, pipelines, fits and running state.
_objects: list[Any] = []
#: The symbolic arguments of the call that is being compiled.
_shown: list[Any] = []
#: PyTorch 2.11 checks only a function's code, so a graph would go on calling its first closure.
_TELLS_CLOSURES_APART = torch.__version__ >= "2.16"


def _at_compile_time(function: Function) -> Function:
    """torch.compile runs it, where it would read other code, and takes its result as a constant."""
    return torch.compiler.assume_constant_result(function)


def record(function: Callable[..., Any], given: Any, named: Any) -> tuple[str, Any]:
    """Puts the call into the graph. It gives the reason why it cannot, or else the result."""
    leaves: list[Any] = []
    form = _form_of((given, named), leaves)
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
        _held(function), form, tuple(needed), enabled, tuple(autocast)
    )
    if reason:
        return reason, None
    report, _, *outputs = _forward(tensors, key)
    outputs = [each if differentiable[k] else each.detach() for k, each in enumerate(outputs)]
    return "", _built(returned, outputs, _Report(report))


def _as_tensor(leaf: Any) -> Tensor:
    if isinstance(leaf, int | float):  # a product keeps it symbolic
        dtype = torch.int64 if isinstance(leaf, int) else torch.float64
        return torch.ones((), dtype=dtype, device="cpu") * leaf
    return leaf if isinstance(leaf, Tensor) else torch.from_numpy(leaf)


def _form_of(value: Any, leaves: list[Any]) -> Form:
    """Moves the value's arrays to the list. torch.compile watches all that this reads of it.

    A number that changes between calls goes there too, so that it needs no new graph.
    """
    kind = type(value)
    if value is None or kind in (bool, str) or (kind in (int, float) and has_static_value(value)):
        return "constant", value
    if kind in (int, float) or isinstance(value, Tensor | np.ndarray):
        leaves.append(value)
        what = (
            "number" if kind in (int, float) else "tensor" if isinstance(value, Tensor) else "array"
        )
        return what, len(leaves) - 1
    maker = _name_of(kind) or kind
    if isinstance(value, list | tuple):
        return "items", (maker, tuple([_form_of(each, leaves) for each in value]))
    if kind is dict:
        parts = value
    elif names := _fields_of(kind):
        # A result's private notes follow its diagnostics, which a rehearsal lacks.
        parts = {name: {} if name.startswith("_") else getattr(value, name) for name in names}
    else:
        # To ask for an identity is to have it checked before each run of the graph.
        return "object", _held_at(id(value))
    forms = [(name, _form_of(each, leaves)) for name, each in parts.items()]
    return "fields", (maker, tuple(forms))


def _built(form: Form, tensors: Sequence[Any], report: "_Report | None" = None) -> Any:
    """The inverse of `_form_of`."""
    what, content = form
    if what == "constant":
        return content
    if what == "object":
        if isinstance(content, str):
            raise TypeError(content)
        return _objects[content]
    if what == "tensor":
        return tensors[content]
    if what == "number":
        return tensors[content].item()
    if what == "array":
        return tensors[content].numpy()[()]
    maker, parts = content
    kind: Any = _RESULTS[maker] if isinstance(maker, str) else maker
    if what == "items":
        items = [_built(part, tensors) for part in parts]
        return kind(items) if kind in (list, tuple) else kind(*items)
    fields = {name: _built(part, tensors) for name, part in parts}
    return kind(**fields) if report is None else awaiting(kind, fields, report)


@_at_compile_time
def _name_of(kind: type) -> str:
    """If it is among `_RESULTS`. PyTorch 2.11 cannot trace a look-up by a built-in type's name."""
    return kind.__name__ if _RESULTS.get(kind.__name__) is kind else ""


@_at_compile_time
def _fields_of(kind: type) -> tuple[str, ...]:
    """Of a loss's settings or a result, which go by value. A result's diagnostics come later."""
    if not dataclasses.is_dataclass(kind) or not kind.__module__.startswith("calibrant"):
        return ()
    names = (each.name for each in dataclasses.fields(kind))
    return tuple(name for name in names if name not in ("diagnostics", "counts"))


@_at_compile_time
def _held_at(identity: int) -> int | str:
    """`_held` of the object with that identity, or else why a graph cannot hold it.

    PyTorch 2.11 cannot hand over the object itself. The collector lists neither frozen objects nor
    all native ones, but it lists the compiler's picture, which refers to them.
    """
    known = (each for holder in gc.get_objects() for each in (holder, *gc.get_referents(holder)))
    value = next((each for each in known if id(each) == identity), None)
    # What the compiled function itself makes has only the identity of that picture.
    if value is None or type(value).__module__.startswith("torch._dynamo"):
        return "make the function or object that it is given outside the compiled one"
    if not _KEEPS_ORDER:
        return "an object that may have state needs a newer PyTorch"
    holds_values = type(value) is functools.partial or (
        type(value) is FunctionType
        and (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    )
    if holds_values and not _TELLS_CLOSURES_APART:
        return "a closure, a partial or a function with defaults needs PyTorch 2.16"
    return _held(value)


@_at_compile_time
def _held(value: object) -> int:
    """Its place in `_objects`."""
    if all(each is not value for each in _objects):
        _objects.append(value)
    return next(place for place, each in enumerate(_objects) if each is value)


@torch.library.custom_op("calibrant::show", mutates_args=())
def _show(tensors: list[Tensor], fills: list[torch.types.Number]) -> Tensor:
    """Traced code cannot see the values of its symbols, but a rule for shapes can."""
    _shown.clear()  # this runs only if nothing is being traced
    return torch.empty(0)


@_show.register_fake
def _(tensors: list[Tensor], fills: list[Any]) -> Tensor:
    _shown[:] = tensors, fills
    return torch.empty(0)


@_at_compile_time
def _planned(*given: Any) -> tuple[str, str, Any, tuple[bool, ...]]:
    """A refusal, or else the call's key, its result's form, and which outputs have a gradient."""
    if not _shown:
        return "torch.compile cannot follow one of its arguments", "", None, ()
    call, (tensors, fills) = _Call(*given), _shown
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
            _Output(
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
    _calls[repr(call)] = call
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
    alike = [each for each in found if _length(each, tensors) == _length(found[0], tensors)]
    return alike[0] if alike else length


def _length(size: Size, tensors: Sequence[Tensor]) -> int:
    return size if isinstance(size, int) else tensors[size[0]].shape[size[1]] - size[2]


def _rehearsed(call: _Call, tensors: Sequence[Tensor]) -> tuple[Any, Form, list[Tensor]]:
    with rehearsal():
        return _run(call, _as_leaves(call, tensors))


def _as_leaves(call: _Call, tensors: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(tensors, call.needed, strict=True)
    return [each.detach().requires_grad_(needed) for each, needed in pairs]


def _run(call: _Call, leaves: Sequence[Tensor]) -> tuple[Any, Form, list[Tensor]]:
    """The result, its form and its tensors. A compiled graph runs without the caller's modes."""
    given, named = _built(call.form, leaves)
    dtypes = dict(call.autocast)
    with (
        torch.inference_mode(False),  # which also lets autograd work inside an operator
        torch.set_grad_enabled(call.grad_enabled),
        torch.autocast("cpu", dtypes.get("cpu"), enabled="cpu" in dtypes),
        torch.autocast("cuda", dtypes.get("cuda"), enabled="cuda" in dtypes),
    ):
        result = _objects[call.function](*given, **named)
    outputs: list[Tensor] = []
    return result, _form_of(result, outputs), outputs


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


class _Report:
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
def _forward(tensors: list[Tensor], key: str) -> list[Tensor]:
    """Gives the carriers of the diagnostics and of the tape, and then the outputs."""
    call = _calls[key]
    tape = _Tape(_as_leaves(call, tensors))
    with tape.recording():
        result, returned, outputs = _run(call, tape.leaves)
    found = [(each.shape, each.dtype) for each in outputs]
    if returned != call.returned or found != [
        (tuple(_length(size, tensors) for size in each.shape), each.dtype) for each in call.outputs
    ]:
        raise ValueError(
            "the fields, shapes or dtypes of this call's result depend on its data, so it cannot "
            "be compiled; call it outside the compiled function"
        )
    tape.outputs = [each for each in outputs if each.requires_grad]
    report = reporting(Result(), result) if isinstance(result, Result | Loss) else None
    # The graph may write over its outputs, which the tape or the caller may also hold.
    copies = [each.detach().clone(memory_format=torch.contiguous_format) for each in outputs]
    return [_carrying(report), _carrying(tape if tape.outputs else None), *copies]


@_forward.register_fake
def _(tensors: list[Tensor], key: str) -> list[Tensor]:
    return [torch.empty(1, dtype=torch.uint8, device="cpu") for _ in range(2)] + [
        torch.empty(
            [_length(size, tensors) for size in each.shape], dtype=each.dtype, device=each.device
        )
        for each in _calls[key].outputs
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
    pairs = zip(tensors, _calls[key].needed, strict=True)
    return [each.new_empty(each.shape) for each, needed in pairs if needed]


def _remember(ctx: Any, inputs: tuple[list[Tensor], str], output: list[Tensor]) -> None:
    tensors, ctx.key = inputs
    ctx.save_for_backward(output[1], *tensors)


def _differentiate(ctx: Any, slopes: list[Tensor]) -> tuple[list[Tensor | None], None]:
    call, (carrier, *tensors) = _calls[ctx.key], ctx.saved_tensors
    pairs = zip(slopes[2:], call.outputs, strict=True)
    upstream = [slope for slope, output in pairs if output.differentiable]
    gradients = iter(_backward(carrier, tensors, upstream, ctx.key))
    return [next(gradients) if needed else None for needed in call.needed], None


_forward.register_autograd(_differentiate, setup_context=_remember)
# A call may change state or raise, so none may be dropped, merged with its like, or moved.
_KEEPS_ORDER = hasattr(_forward, "register_effect")
if _KEEPS_ORDER:
    _forward.register_effect(torch._library.effects.EffectType.ORDERED)
