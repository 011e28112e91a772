"""Describes a call without its tensors, and makes the call again from that description."""

import dataclasses
import functools
import gc
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from .result import Loss, Numbers, Result, TokenStats, awaiting

Function = TypeVar("Function", bound=Callable[..., Any])
#: A value without its tensors, as a kind and its content. It is made of constants.
Form: TypeAlias = tuple[str, Any]
#: A size that is fixed, or an argument's: which one, on which axis, and less how much.
Size: TypeAlias = int | tuple[int, int, int]


class Output(NamedTuple):
    shape: tuple[Size, ...]
    dtype: torch.dtype
    device: torch.device
    differentiable: bool


class Call(NamedTuple):
    function: int
    #: Of its arguments and its named arguments.
    form: Form
    #: Which tensors need a gradient.
    needed: tuple[bool, ...]
    grad_enabled: bool
    #: Each kind of device on which it is on, with its dtype.
    autocast: tuple[tuple[str, torch.dtype], ...]
    returned: Form = ("constant", None)
    outputs: tuple[Output, ...] = ()


#: A form names these, since torch.compile cannot make an instance of a class that is a constant.
_RESULTS = {kind.__name__: kind for kind in (Loss, Result, TokenStats, dict, list, tuple)}
#: What graphs know only by identity: functions, pipelines, fits and running state.
_objects: list[Any] = []
#: PyTorch 2.11 checks only a function's code, so a graph would go on calling its first closure.
_TELLS_CLOSURES_APART = torch.__version__ >= "2.16"
#: Whether a graph can keep its operators' order, which an object with state needs.
KEEPS_ORDER = hasattr(torch._library.custom_ops.CustomOpDef, "register_effect")


def at_compile_time(function: Function) -> Function:
    """torch.compile runs it, where it would read other code, and takes its result as a constant."""
    return torch.compiler.assume_constant_result(function)


def form_of(value: Any, leaves: list[Any]) -> Form:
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
        return "items", (maker, tuple([form_of(each, leaves) for each in value]))
    if kind is dict:
        parts = value
    elif names := _fields_of(kind):
        # A result's private notes follow its diagnostics, which a rehearsal lacks.
        parts = {name: {} if name.startswith("_") else getattr(value, name) for name in names}
    else:
        # To ask for an identity is to have it checked before each run of the graph.
        return "object", _held_at(id(value))
    forms = [(name, form_of(each, leaves)) for name, each in parts.items()]
    return "fields", (maker, tuple(forms))


def built(
    form: Form, tensors: Sequence[Any], report: Callable[[Numbers, Numbers], None] | None = None
) -> Any:
    """The inverse of `form_of`."""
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
        items = [built(part, tensors) for part in parts]
        return kind(items) if kind in (list, tuple) else kind(*items)
    fields = {name: built(part, tensors) for name, part in parts}
    return kind(**fields) if report is None else awaiting(kind, fields, report)


@at_compile_time
def _name_of(kind: type) -> str:
    """If it is among `_RESULTS`. PyTorch 2.11 cannot trace a look-up by a built-in type's name."""
    return kind.__name__ if _RESULTS.get(kind.__name__) is kind else ""


@at_compile_time
def _fields_of(kind: type) -> tuple[str, ...]:
    """Of a loss's settings or a result, which go by value. A result's diagnostics come later."""
    if not dataclasses.is_dataclass(kind) or not kind.__module__.startswith("calibrant"):
        return ()
    names = (each.name for each in dataclasses.fields(kind))
    return tuple(name for name in names if name not in ("diagnostics", "counts"))


@at_compile_time
def _held_at(identity: int) -> int | str:
    """`held` of the object with that identity, or else why a graph cannot hold it.

    PyTorch 2.11 cannot hand over the object itself. The collector lists neither frozen objects nor
    all native ones, but it lists the compiler's picture, which refers to them.
    """
    known = (each for holder in gc.get_objects() for each in (holder, *gc.get_referents(holder)))
    value = next((each for each in known if id(each) == identity), None)
    # What the compiled function itself makes has only the identity of that picture.
    if value is None or type(value).__module__.startswith("torch._dynamo"):
        return "make the function or object that it is given outside the compiled one"
    if not KEEPS_ORDER:
        return "an object that may have state needs a newer PyTorch"
    holds_values = type(value) is functools.partial or (
        type(value) is FunctionType
        and (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    )
    if holds_values and not _TELLS_CLOSURES_APART:
        return "a closure, a partial or a function with defaults needs PyTorch 2.16"
    return held(value)


@at_compile_time
def held(value: object) -> int:
    """Its place in `_objects`."""
    if all(each is not value for each in _objects):
        _objects.append(value)
    return next(place for place, each in enumerate(_objects) if each is value)


def length_of(size: Size, tensors: Sequence[Tensor]) -> int:
    return size if isinstance(size, int) else tensors[size[0]].shape[size[1]] - size[2]


def as_leaves(call: Call, tensors: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(tensors, call.needed, strict=True)
    return [each.detach().requires_grad_(needed) for each, needed in pairs]


def run_call(call: Call, leaves: Sequence[Tensor]) -> tuple[Any, Form, list[Tensor]]:
    """The result, its form and its tensors. A compiled graph runs without the caller's modes."""
    given, named = built(call.form, leaves)
    dtypes = dict(call.autocast)
    with (
        torch.inference_mode(False),  # which also lets autograd work inside an operator
        torch.set_grad_enabled(call.grad_enabled),
        torch.autocast("cpu", dtypes.get("cpu"), enabled="cpu" in dtypes),
        torch.autocast("cuda", dtypes.get("cuda"), enabled="cuda" in dtypes),
    ):
        result = _objects[call.function](*given, **named)
    outputs: list[Tensor] = []
    return result, form_of(result, outputs), outputs
