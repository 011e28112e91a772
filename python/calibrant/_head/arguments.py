"""The checks of a head's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._engine.arrays import Array, TorchPlace
from .._engine.deferred import check_later, open_block
from .._engine.errors import DataError
from .._engine.state import rehearsing
from .softmax import converted

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
PARTS = ("hidden", "weight", "bias")
TEACHER = tuple(f"teacher_{name}" for name in PARTS)
_LISTS = ("support", "teacher_tokens", "teacher_logprobs")


def _check_head(names: Sequence[str], given: Mapping[str, Any]) -> None:
    for name in names:
        value = given.get(name)
        if value is None and name == names[2]:
            continue
        if not isinstance(value, Tensor) or value.dtype not in _DTYPES:
            found = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(f"{name} must be a tensor of float32, float16 or bfloat16, not {found}")
        if value.device != given["hidden"].device:
            raise ValueError(
                f"{name} is on {value.device}, but hidden is on {given['hidden'].device}"
            )
    hidden, weight, bias = (given.get(name) for name in names)
    assert hidden is not None and weight is not None
    if hidden.ndim not in (2, 3):
        refuse_shape(names[0], hidden, "[tokens, size] or [rollouts, tokens, size]")
    if weight.ndim != 2 or weight.shape[1] != hidden.shape[-1] or weight.numel() == 0:
        refuse_shape(
            names[1], weight, f"[vocabulary, {hidden.shape[-1]}], like {names[0]}, and not empty"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        refuse_shape(names[2], bias, f"[{len(weight)}], one for each row of {names[1]}")


def refuse_shape(name: str, array: Tensor, expected: str) -> None:
    raise ValueError(f"{name} has shape {list(array.shape)}; expected {expected}")


def checked(given: Mapping[str, Array]) -> dict[str, Tensor]:
    """A head's tensors as they are, and the other arrays converted. It leaves out what is None."""
    _check_head(PARTS, given)
    shape = list(given["hidden"].shape[:-1])
    if "teacher_hidden" in given:
        _check_head(TEACHER, given)
        if list(given["teacher_hidden"].shape[:-1]) != shape:
            refuse_shape(
                "teacher_hidden", given["teacher_hidden"], f"{shape} and its size, like hidden"
            )
    tensors = converted(TorchPlace(given["hidden"]), given)
    for name, array in tensors.items():
        if name in _LISTS and (array.ndim == 0 or list(array.shape[:-1]) != shape):
            refuse_shape(name, array, f"{shape} and a list's length")
        if name not in (*_LISTS, *PARTS, *TEACHER) and list(array.shape) != shape:
            refuse_shape(name, array, f"{shape}, one value for each hidden state")
    if rehearsing.get():  # which needs no product
        tensors["mask"] = given["hidden"].new_zeros(shape, dtype=torch.bool)
    return tensors


def student(tensors: Mapping[str, Tensor]) -> list[Tensor | None]:
    return [tensors.get(name) for name in PARTS]


def bad_row(column: str, shape: Sequence[int], row: int, cause: str, entry: str = "") -> DataError:
    """`row` counts through the whole batch."""
    if len(shape) == 1:
        return DataError(f"{column}, row {row}{entry}: {cause}", column, row, None, cause)
    rollout, token = divmod(row, shape[1])
    place = f"{column}, rollout {rollout}, token {token}{entry}"
    return DataError(f"{place}: {cause}", column, rollout, token, cause)


def refuse_unless(
    sound: Tensor, rows: Tensor, shape: Sequence[int], column: str, cause: str
) -> None:
    """Raises for the first of the rows that is not sound, now or at the end of the open block."""

    def check() -> None:
        if sound.is_cuda:  # the stream may be another by now
            torch.cuda.synchronize(sound.device)
        for row in rows.cpu()[~sound.cpu()][:1].tolist():
            raise bad_row(column, shape, row, cause)

    if (block := open_block()) is None:
        check()
    else:
        check_later(block, f"the check of {column}", check)
