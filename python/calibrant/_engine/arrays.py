"""Takes NumPy arrays, tensors and lists to the dtypes of the extension, with no needless copy."""

import hashlib
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .deferred import Check, check_later, open_block
from .errors import DataError

#: A NumPy array, a PyTorch tensor, or a list.
Array: TypeAlias = Any
#: One id a rollout, or the size of adjacent groups.
Groups: TypeAlias = Any


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def in_numpy(name: str, value: Array, dtype: str) -> Any:
    if is_tensor(value):
        value = value.detach().cpu()
        value = (
            value.float() if value.element_size() < 4 and value.is_floating_point() else value
        ).numpy()
    elif isinstance(value, list | tuple) and is_tensor(first_row(value)):
        value = [row if row is None else in_numpy(name, row, dtype) for row in value]
    if np.ma.isMaskedArray(value):
        raise TypeError(f"{name} is a masked array; use NaN for missing values, or a mask")
    try:
        array = np.asarray(value := _with_missing_rows(value) if "float" in dtype else value)
        if array.dtype.kind == "O" and str in map(type, array.flat):
            array = array.astype(str)  # to be refused below, where NumPy would read "7" as 7
        elif array.dtype.kind == "O" and dtype != "int64":
            array = np.asarray(value, np.float64)  # only so does pandas turn its NA into NaN
    except (TypeError, ValueError) as fault:
        raise ValueError(
            f"{name} is not an array of numbers with rows of one length. If its rows are of "
            "tokens, pad them and give a `mask`, or join them and give `offsets`"
        ) from fault
    if array.dtype.kind not in ("biu" if dtype == "int64" and array.size else "biufV"):
        wanted = "integers" if dtype == "int64" else "real numbers"
        raise TypeError(f"{name} holds {array.dtype}; expected {wanted}")
    if dtype == "bool" and array.dtype.kind not in "bu":
        return _as_mask(name, array.astype(np.float32) if array.dtype.kind == "V" else array)
    return array.astype(dtype, copy=not array.flags.aligned)


def first_row(rows: Iterable[Any]) -> Any:
    return next((row for row in rows if row is not None), None)


def _with_missing_rows(value: Array) -> Array:
    """None in the place of a whole row is a row of NaN."""
    if not isinstance(value, list | tuple):
        return value
    shape = np.shape(first_row(value))
    return [np.full(shape, np.nan) if row is None else row for row in value] if shape else value


def _as_mask(name: str, values: Any) -> Any:
    """Takes a NumPy array or a tensor."""
    flags = values != 0
    whole = not values.is_floating_point() if is_tensor(values) else values.dtype.kind == "i"
    if 0 in values.shape:
        return flags
    if is_tensor(values) and (block := open_block()) is not None:
        check_later(block, f"the check of {name}", _queued_check(name, values, whole=whole))
    # Comparing integers with their flags would copy them.
    elif not (values.min() >= 0 if whole else (flags == values).all()):
        numbers = in_numpy(name, values, "float64")
        first = (np.isfinite(numbers) & (numbers >= 0) & (numbers == np.floor(numbers))).argmin()
        _check_flag(name, numbers.shape, int(first), float(numbers.flat[first]))
    return flags


def _queued_check(name: str, values: Any, *, whole: bool) -> Check:
    """Picks out the first bad value now, since the mask's memory may be used again."""
    import torch

    sound = values >= 0 if whole else (values >= 0) & (values.frac() == 0)
    first = sound.view(torch.uint8).argmin()
    shape, flag = tuple(values.shape), values.detach().take(first)

    def check() -> None:
        if flag.is_cuda:  # the stream may be another by now
            torch.cuda.synchronize(flag.device)
        _check_flag(name, shape, int(first), float(flag))

    return check


def _check_flag(name: str, shape: Sequence[int], position: int, flag: float) -> None:
    if not (flag >= 0 and flag.is_integer()):
        shown = "NaN or None" if np.isnan(flag) else f"{flag:g}"
        place = list(map(int, np.unravel_index(position, shape)))
        cause = (
            f"is {shown}; "
            "expected 0 to ignore a position, and 1 or a greater whole number to use it"
        )
        within_row = place[1] if len(place) > 1 else None
        raise DataError(
            f"{name}{place} {cause}", name, place[0] if place else None, within_row, cause
        )


def numbered(ids: Array, *, everywhere: bool = False) -> Array:
    """Ids as they are if int64 holds them, or else numbered, alike on all ranks if `everywhere`."""
    if is_tensor(ids) or (isinstance(ids, np.ndarray) and ids.dtype.kind in "iu"):
        return ids
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise TypeError(f"expected one id for each rollout, but got {type(ids).__name__}")
    items = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
    numbers = dict.fromkeys(items, 0)
    if all(isinstance(key, int | np.integer) for key in numbers):
        if not numbers or -(2**63) <= min(numbers) <= max(numbers) < 2**63:
            return items
    elif not all(isinstance(key, str) for key in numbers):
        raise TypeError("ids must be all integers or all strings")
    for rank, key in enumerate(sorted(numbers)):
        numbers[key] = _digest(str(key)) if everywhere else rank
    return [numbers[key] for key in items]


def _digest(text: str) -> int:
    # Another rank may hold the same id as an integer.
    if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


#: NumPy would parse a dtype's name at each use.
_DTYPES = {name: np.dtype(name) for name in ("bool", "int64", "float32", "float64")}


#: NumPy asks Linux for huge pages, and PyTorch does not. For an output of this many values, the
#: first touch of small pages takes longer than the arithmetic.
HUGE = 2**22


class NumpyPlace:
    device = -1
    stream = 0
    threads = 0
    default_real = "float64"

    def convert(self, name: str, value: Array, dtype: str) -> Any:
        if type(value) is np.ndarray and value.flags.aligned:
            if value.dtype is _DTYPES[dtype]:
                return value
            if value.dtype.kind == _DTYPES[dtype].kind:
                return value.astype(_DTYPES[dtype], copy=False)
        return in_numpy(name, value, dtype)

    def export(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        return dict(arrays)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return np.empty(shape, _DTYPES[dtype])


class TorchPlace:
    default_real = "float32"

    def __init__(self, tensor: Any) -> None:
        self._torch = sys.modules["torch"]
        self._device = tensor.device
        if not (tensor.is_cuda or tensor.is_cpu):
            raise TypeError(f"tensors must be on the CPU or on CUDA, not on {tensor.device}")
        self.device = tensor.device.index if tensor.is_cuda else -1
        self.stream = (
            self._torch.cuda.current_stream(self._device).cuda_stream if tensor.is_cuda else 0
        )
        self.threads = self._torch.get_num_threads()

    def convert(self, name: str, value: Array, dtype: str) -> Any:
        if not is_tensor(value):
            return self._torch.from_numpy(in_numpy(name, value, dtype).copy()).to(self._device)
        if value.device != self._device:
            raise ValueError(f"{name} is on {value.device}, but another array is on {self._device}")
        if value.is_complex() or (dtype == "int64" and value.is_floating_point() and value.numel()):
            wanted = "integers" if dtype == "int64" else "real numbers"
            raise TypeError(f"{name} holds {value.dtype}; expected {wanted}")
        if dtype == "bool" and value.dtype.is_signed:
            return _as_mask(name, value.detach())
        # A call that changes nothing still costs a microsecond, which shows on a small batch.
        if value.requires_grad:
            value = value.detach()
        wanted = getattr(self._torch, dtype)
        return value if value.dtype is wanted else value.to(wanted)

    def export(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        # Capsules, because `__dlpack__` would order the work after another stream.
        capsule = self._torch.utils.dlpack.to_dlpack
        return {name: capsule(each.resolve_neg()) for name, each in tensors.items()}

    def empty(self, shape: Sequence[int], dtype: Any) -> Any:
        """Takes PyTorch's dtype, or its name."""
        dtype = getattr(self._torch, dtype) if isinstance(dtype, str) else dtype
        if self.device >= 0 or math.prod(shape) < HUGE:
            return self._torch.empty(tuple(shape), dtype=dtype, device=self._device)
        memory = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
        aligned = memory[-memory.ctypes.data % 64 :][: len(memory) - 64]
        # Without `detach` it would be a view, which autograd treats otherwise.
        return self._torch.from_numpy(aligned).view(dtype).view(tuple(shape)).detach()


Place: TypeAlias = NumpyPlace | TorchPlace
NUMPY = NumpyPlace()


def place_of(values: Iterable[Array]) -> Place:
    for value in values:
        if type(value) is not np.ndarray and is_tensor(value):
            return TorchPlace(value)
    return NUMPY


def precision_of(values: Iterable[Array], otherwise: str) -> str:
    """float64 if any floating array is, and float32 if there are only narrower ones."""
    found = otherwise
    for value in values:
        dtype = getattr(value, "dtype", None)
        if dtype is not None and (
            getattr(dtype, "kind", "") in ("f", "V") or getattr(dtype, "is_floating_point", False)
        ):
            if dtype.itemsize >= 8:
                return "float64"
            found = "float32"
    return found


def is_narrow(value: Array) -> bool:
    """Whether it holds floats of 32 bits or fewer, as an array or as a list of scalars."""
    if isinstance(value, list | tuple):
        value = first_row(value)
    return precision_of([value], "") == "float32"


def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`if_true` is an array."""
    if is_tensor(condition):
        return if_true.where(condition, if_false)
    return np.where(condition, if_true, if_false)


def zeros_like(array: Array) -> Array:
    """Takes no memory."""
    if is_tensor(array):
        return array.new_zeros(()).expand(array.shape)
    return np.broadcast_to(np.zeros((), getattr(array, "dtype", bool)), np.shape(array))


def as_result(place: Place, name: str, values: Array, real: str) -> Array:
    """An output in the call's precision. A bound is rounded outwards, so that it covers no less."""
    typed = place.convert(name, values, "bool" if name in ("kept", "missing") else real)
    if name not in ("lower", "upper") or typed.dtype == values.dtype:
        return typed
    library = sys.modules["torch"] if is_tensor(typed) else np
    inside, far = (typed > values, -np.inf) if name == "lower" else (typed < values, np.inf)
    return where(inside, library.nextafter(typed, library.full_like(typed, far)), typed)


def like(model: Array, values: Any) -> Array:
    """A host result, as a tensor beside `model` if that is one."""
    place = place_of([model])
    return place.convert("the result", values, precision_of([model], place.default_real))


def choice(name: str, given: str, choices: Sequence[str]) -> int:
    """The number of a C++ enumerator."""
    if given not in choices:
        raise ValueError(f"{name} is {given!r}; expected one of {', '.join(choices)}")
    return choices.index(given)


def number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if getattr(value, "requires_grad", False):
        raise NotImplementedError(f"the {name} gets no gradient; apply it to the logits yourself")
    if isinstance(value, str | None) or math.prod(getattr(value, "shape", ())) != 1:
        raise TypeError(f"{name} must be one number")
    return float(value)
