"""The extension's passes over logits, for NumPy and PyTorch alike."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from .. import _native
from .._engine.arrays import NUMPY, Array, Place, TorchPlace, choice, is_tensor, number
from .._engine.call import run
from .._engine.entry import Arguments, Returned
from .._engine.errors import DataError
from .._engine.ranks import as_operator, in_step, locally, ranks_hold

DivergenceKind: TypeAlias = Literal["forward_kl", "reverse_kl", "jsd"]
Settings: TypeAlias = dict[str, float]

_DTYPES = {
    "tokens": "int64",
    "mask": "bool",
    "temperature": "float64",
    "teacher_temperature": "float64",
    "support": "int64",
    "support_threshold": "float32",
    "teacher_tokens": "int64",
    "teacher_logprobs": "float64",
}
#: What each pass gives for a row, and the words of the row's state.
RESULTS = {"token_stats": ("logprobs", "entropy"), "divergence": ("divergence",)}
STATE_WORDS = {"token_stats": _native.state_words, "divergence": _native.divergence_state_words}


class TopK(NamedTuple):
    """A teacher's likeliest `tokens` at each position, and their `logprobs`.

    Both have the rows' shape and one more dimension. A negative id is padding, and so is a finite
    log-prob below -9000, a server's placeholder. The student's remaining probability is summed
    directly, and the teacher's is floored at 1e-7. Both choices are ours.
    """

    tokens: Array
    logprobs: Array


def on_shards(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """An entry that all ranks make if it is given a `vocabulary`, and else each by itself."""
    joint, local = in_step(function), locally(function)

    @functools.wraps(function)
    def either(*given: Arguments.args, **named: Arguments.kwargs) -> Returned:
        return (joint if named.get("vocabulary") else local)(*given, **named)

    return as_operator(either)


def _varies(temperature: Array) -> bool:
    return (
        isinstance(temperature, list | tuple) or math.prod(getattr(temperature, "shape", ())) != 1
    )


def _teachers_temperature(temperature: Array, own: Array, teacher: object) -> Array:
    """A top k comes at the temperature that its server used."""
    return own if own is not None else 1.0 if isinstance(teacher, TopK) else temperature


def temperature_columns(
    shape: Sequence[int],
    temperature: Array,
    teacher_temperature: Array = None,
    teacher: object = None,
) -> dict[str, Array]:
    """The temperatures that are arrays. One for each rollout is spread over the rows' `shape`."""
    given, columns = {"temperature": temperature}, {}
    if teacher is not None:
        given["teacher_temperature"] = _teachers_temperature(
            temperature, teacher_temperature, teacher
        )
    for name, values in given.items():
        if not _varies(values):
            continue
        if getattr(values, "requires_grad", False):
            raise NotImplementedError(
                f"the {name} gets no gradient; apply it to the logits yourself"
            )
        array = values if is_tensor(values) else NUMPY.convert(name, values, "float64")
        if array.ndim > len(shape) and array.shape[-1] == 1:  # as it would divide the logits
            array = array[..., 0]
        if len(shape) == 2 and tuple(array.shape) in ((shape[0],), (shape[0], 1)):
            array = array[:, None] if array.ndim == 1 else array
            array = array.expand(shape) if is_tensor(array) else array.repeat(shape[1], 1)
        columns[name] = array
    return columns


def shaping(temperature: Array, softcap: float | None, scale: float, prefix: str = "") -> Settings:
    """A temperature that is an array goes among the columns instead."""
    given = {
        "temperature": 1.0 if _varies(temperature) else temperature,
        "softcap": 0 if softcap is None else softcap,
        "scale": scale,
    }
    return {prefix + name: number(prefix + name, value) for name, value in given.items()}


def shard(vocabulary: int, first_token: int) -> Settings:
    return {"vocabulary": operator.index(vocabulary), "first_token": operator.index(first_token)}


def comparison(
    kind: DivergenceKind,
    beta: float,
    teacher: object,
    temperature: Array,
    teacher_temperature: Array,
    softcap: float | None,
    scale: float,
) -> Settings:
    teacher_temperature = _teachers_temperature(temperature, teacher_temperature, teacher)
    return {
        "kind": choice("kind", kind, get_args(DivergenceKind)),
        "beta": number("beta", beta),
        **shaping(teacher_temperature, softcap, scale, "teacher_"),
    }


def converted(place: Place, columns: Mapping[str, Array]) -> dict[str, Any]:
    """Leaves out what is None, and leaves logits as they are."""
    for name in ("support", "teacher_tokens"):
        if "bool" in str(getattr(columns.get(name), "dtype", "")):
            raise TypeError(f"{name} holds booleans; expected a list of token ids for each row")
    return {
        name: place.convert(name, value, _DTYPES[name]) if name in _DTYPES else value
        for name, value in columns.items()
        if value is not None
    }


def numpy_logits(name: str, logits: Array) -> Any:
    if not isinstance(logits, np.ndarray):
        logits = NUMPY.convert(name, logits, "float32")
    if logits.dtype.name not in ("float32", "float16", "bfloat16"):
        raise TypeError(f"{name} holds {logits.dtype}; expected float32, float16 or bfloat16")
    return np.require(logits, logits.dtype.newbyteorder("="), "A")


def forward(
    place: Place,
    method: str,
    columns: Mapping[str, Array],
    settings: Settings,
    relocate: Callable[[DataError], DataError] | None = None,
) -> list[Any]:
    """The method's results, and then the states that its backward pass needs."""
    if settings["vocabulary"] != 0:
        ranks_hold("shards")
    inputs = converted(place, columns)
    for name, array in inputs.items():
        if isinstance(array, np.ndarray) and array.dtype.name == "bfloat16":
            inputs[name] = array.view(np.uint16)
    shape = tuple(inputs["logits"].shape)
    if len(shape) not in (2, 3):
        raise ValueError(
            f"logits has shape {list(shape)}; "
            "expected [rows, vocabulary] or [rollouts, tokens, vocabulary]"
        )
    outputs = {name: place.empty(shape[:-1], "float32") for name in RESULTS[method]}
    outputs["states"] = place.empty((*shape[:-1], STATE_WORDS[method]), "int64")
    run(place, method, inputs, outputs, settings, relocate=relocate)
    return list(outputs.values())


def differentiable(method: str, columns: Mapping[str, Array], settings: Settings) -> Sequence[Any]:
    """The method's results for a tensor of logits, which alone gets a gradient."""
    from .._engine.autograd import attached, refuse_tangents

    logits = columns["logits"]
    refuse_tangents(logits)
    kept = converted(TorchPlace(logits), columns)
    *results, states = forward(TorchPlace(logits), method, kept, settings)
    names = [name for name in kept if name != "mask"]

    def pullback(saved: Sequence[Any], upstream: list[Any], _: Sequence[bool]) -> list[Any]:
        own = dict(zip(names, saved[1:], strict=True))
        gradient = own["logits"].new_empty(own["logits"].shape)
        backward(TorchPlace(gradient), method, own, settings, saved[0], upstream, gradient)
        return [gradient]

    return attached(results, [logits], [states, *(kept[name] for name in names)], pullback)


def backward(
    place: Place,
    method: str,
    columns: Mapping[str, Array],
    settings: Settings,
    states: Any,
    upstream: list[Any],
    gradient: Any,
    relocate: Callable[[DataError], DataError] | None = None,
) -> None:
    """Fills `gradient`, which may be the logits."""
    inputs = converted(place, columns) | {"states": states.contiguous()}
    inputs |= {
        f"{name}_gradient": each for name, each in zip(RESULTS[method], upstream, strict=True)
    }
    run(place, f"{method}_backward", inputs, {"gradient": gradient}, settings, relocate=relocate)
