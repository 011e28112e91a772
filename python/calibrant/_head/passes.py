"""Runs the extension's passes over the chunks of an output head, forward and backward."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._engine.arrays import Array, TorchPlace
from .._engine.autograd import attached, needs_gradient
from .._engine.errors import DataError
from .._engine.ranks import agree_on, joined_group, joined_ranks
from .products import GradientFinisher, GradientSums, Projection, move_rows, take
from .softmax import RESULTS, STATE_WORDS, Settings, backward, converted, forward

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_PARTS = ("hidden", "weight", "bias")
_TEACHER = tuple(f"teacher_{name}" for name in _PARTS)
_LISTS = ("support", "teacher_tokens", "teacher_logprobs")
#: The caller's words for what the passes over logits call a column.
_IN_A_HEAD = {
    "logits": "hidden @ weight.T",
    "teacher_logits": "teacher_hidden @ teacher_weight.T",
    "states": "the weight's shards",
}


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
        _refuse(names[0], hidden, "[tokens, size] or [rollouts, tokens, size]")
    if weight.ndim != 2 or weight.shape[1] != hidden.shape[-1] or weight.numel() == 0:
        _refuse(
            names[1], weight, f"[vocabulary, {hidden.shape[-1]}], like {names[0]}, and not empty"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        _refuse(names[2], bias, f"[{len(weight)}], one for each row of {names[1]}")


def _refuse(name: str, array: Tensor, expected: str) -> None:
    raise ValueError(f"{name} has shape {list(array.shape)}; expected {expected}")


def checked(given: Mapping[str, Array]) -> dict[str, Tensor]:
    """A head's tensors as they are, and the other arrays converted. It leaves out what is None."""
    _check_head(_PARTS, given)
    shape = list(given["hidden"].shape[:-1])
    if "teacher_hidden" in given:
        _check_head(_TEACHER, given)
        if list(given["teacher_hidden"].shape[:-1]) != shape:
            _refuse("teacher_hidden", given["teacher_hidden"], f"{shape} and its size, like hidden")
    if "tokens" in given and given["tokens"] is None:
        raise TypeError("tokens is needed, but is None")
    tensors = converted(TorchPlace(given["hidden"]), given)
    for name, array in tensors.items():
        if name in _LISTS and (array.ndim == 0 or list(array.shape[:-1]) != shape):
            _refuse(name, array, f"{shape} and a list's length")
        if name not in (*_LISTS, *_PARTS, *_TEACHER) and list(array.shape) != shape:
            _refuse(name, array, f"{shape}, one value for each hidden state")
    return tensors


@dataclass(frozen=True)
class Plan:
    """All that a pass needs beside its tensors."""

    method: str
    settings: Settings
    dtype: torch.dtype
    chunk_rows: int
    finisher: GradientFinisher

    @staticmethod
    def of(
        method: str, tensors: Mapping[str, Tensor], settings: Settings, chunk_rows: int | None
    ) -> "Plan":
        device = tensors["hidden"].device.type
        if torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
        else:
            factors = (
                tensors[name].dtype for name in (*_PARTS[:2], *_TEACHER[:2]) if name in tensors
            )
            dtype = functools.reduce(torch.promote_types, factors)
        if chunk_rows is None:
            vocabulary = max(int(settings["vocabulary"]), len(tensors["weight"]))
            chunk_rows = _native.rows_per_chunk(device != "cpu", dtype.itemsize, vocabulary)
        elif not isinstance(chunk_rows, Integral) or chunk_rows < 1:
            raise ValueError(f"chunk_rows is {chunk_rows}; expected a whole number, 1 or more")
        if settings["first_token"] != 0 and settings["vocabulary"] == 0:
            raise ValueError("first_token needs the whole `vocabulary`")
        sharded = settings["vocabulary"] != 0 and joined_ranks.get() is not None
        if not sharded and settings["vocabulary"] > len(tensors["weight"]):
            raise ValueError(
                f"the weight has {len(tensors['weight'])} of the vocabulary's "
                f"{settings['vocabulary']} rows; for a shard use `across`"
            )
        dtypes = [tensors[name].dtype if name in tensors else None for name in _PARTS]
        finisher = GradientFinisher(dtypes, sharded, joined_group.get())
        return Plan(method, settings, dtype, chunk_rows, finisher)

    def runs(self, rows: Tensor, offsets: Sequence[int] = ()) -> list[Sequence[Tensor]]:
        """The chunks of each run, as `plan_runs` in detail/head/chunks.hpp cuts them."""
        runs = _native.chunk_sizes(rows.cpu().numpy(), offsets, self.chunk_rows)
        parts = rows.split([sum(sizes) for sizes in runs]) if runs else ()
        return [part.split(sizes) for part, sizes in zip(parts, runs, strict=True)]

    def chunks(self, rows: Tensor, states: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each with its rows' states. The first is the largest."""
        chunks = [chunk for run in self.runs(rows) for chunk in run]
        return list(
            zip(chunks, states.split(list(map(len, chunks))) if chunks else (), strict=True)
        )

    def agree_on_chunks(self, rows: Tensor, hidden: Tensor, columns: Mapping[str, Tensor]) -> None:
        """Shards take the same rows and columns, and all add up a gradient or none do."""
        if not self.finisher.sharded:
            return
        shared = {"the rows that count": rows} | {
            name: each.flatten()[rows] for name, each in columns.items()
        }
        for name, values in shared.items():
            digest = hashlib.blake2b(values.cpu().numpy().tobytes(), digest_size=6).digest()
            agree_on(f"{name}, by their fingerprint", int.from_bytes(digest, "little"))
        agree_on("chunk_rows", self.chunk_rows)
        agree_on("whether hidden needs a gradient", needs_gradient([hidden])[0])


class Pass:
    """A method of the extension on a head's logits. `backward` follows the `load` of its chunk."""

    def __init__(self, plan: Plan, tensors: Mapping[str, Tensor], most_rows: int) -> None:
        self._plan, self._place = plan, TorchPlace(tensors["hidden"])
        self._shape = tensors["hidden"].shape[:-1]
        self._columns = {
            name: each for name, each in tensors.items() if name not in (*_PARTS, *_TEACHER, "mask")
        }
        self._heads = {
            logits: Projection([tensors.get(name) for name in names], plan.dtype, most_rows)
            for logits, names in (("logits", _PARTS), ("teacher_logits", _TEACHER))
            if names[0] in tensors
        }
        self._rows = torch.zeros(0, dtype=torch.int64, device=tensors["hidden"].device)
        self._loaded: dict[str, Tensor] = {}

    def check_settings(self) -> None:
        """By a pass over no rows, so that bad ones are found even if no chunk runs."""
        self.load(self._rows[:0])
        self.forward()

    def load(self, rows: Tensor) -> None:
        self._rows = rows
        self._loaded = {name: take(each, self._shape, rows) for name, each in self._columns.items()}
        self._loaded |= {name: head.logits(rows) for name, head in self._heads.items()}

    def forward(self) -> list[Tensor]:
        plan = self._plan
        return forward(self._place, plan.method, self._loaded, plan.settings, self._relocate)

    def backward(
        self, states: Tensor, upstream: Sequence[Tensor], sums: GradientSums, gain: float = 1.0
    ) -> None:
        """`gain` is about the most that a z moves its row's result."""
        plan, logits, settings = self._plan, self._loaded["logits"], self._plan.settings
        sizes = torch.stack([each.abs().double() for each in upstream]).sum(0)
        live, holes, fillers, loss_scale = _native.plan_backward(
            (sizes / self._loaded.get("temperature", 1)).cpu().numpy(),
            gain * settings["scale"] / settings["temperature"],
            plan.dtype == torch.float16,
        )
        if live == 0:
            return
        slopes = [(each * loss_scale).float() for each in upstream]
        backward(
            self._place, plan.method, self._loaded, settings, states, slopes, logits, self._relocate
        )
        rows = self._rows.clone()
        for each in (rows, logits):
            move_rows(each, fillers, holes)
        sums.add(self._heads["logits"], rows[:live], logits[:live], 1 / loss_scale)

    @property
    def _relocate(self) -> Callable[[DataError], DataError]:
        """It holds on to this chunk's rows, since a deferred error comes after later chunks."""
        return functools.partial(_in_the_batch, self._rows, self._shape)


def _in_the_batch(rows: Tensor, shape: Sequence[int], fault: DataError) -> DataError:
    column = _IN_A_HEAD.get(fault.column, fault.column)
    if fault.row is None:
        return fault._of_column(column)
    entry = "" if fault.position is None else f", {fault._unit} {fault.position}"
    return bad_row(column, shape, int(rows[fault.row]), fault.cause, entry)


def bad_row(column: str, shape: Sequence[int], row: int, cause: str, entry: str = "") -> DataError:
    """`row` counts through the whole batch."""
    if len(shape) == 1:
        return DataError(f"{column}, row {row}{entry}: {cause}", column, row, None, cause)
    rollout, token = divmod(row, shape[1])
    place = f"{column}, rollout {rollout}, token {token}{entry}"
    return DataError(f"{place}: {cause}", column, rollout, token, cause)


def unmasked_rows(tensors: Mapping[str, Tensor]) -> Tensor:
    hidden = tensors["hidden"]
    if "mask" in tensors:
        return tensors["mask"].flatten().nonzero()[:, 0]
    return torch.arange(hidden.shape[:-1].numel(), device=hidden.device)


def student(tensors: Mapping[str, Tensor]) -> list[Tensor | None]:
    return [tensors.get(name) for name in _PARTS]


def by_token(
    method: str, given: Mapping[str, Array], settings: Settings, chunk_rows: int | None
) -> tuple[Tensor, ...]:
    """The method's results. Their backward pass works out each chunk's logits again."""
    tensors = checked(given)
    plan = Plan.of(method, tensors, settings, chunk_rows)
    hidden, rows = tensors["hidden"], unmasked_rows(tensors)
    plan.agree_on_chunks(rows, hidden, {})
    results = [hidden.new_zeros(hidden.shape[:-1], dtype=torch.float32) for _ in RESULTS[method]]
    states = rows.new_empty((len(rows), STATE_WORDS[method]))
    chunks = plan.chunks(rows, states)
    work = Pass(plan, tensors, len(chunks[0][0]) if chunks else 0)
    work.check_settings()
    for chunk, own_states in chunks:
        work.load(chunk)
        *values, own_states[:] = work.forward()
        for result, value in zip(results, values, strict=True):
            result.view(-1)[chunk] = value
    # A reverse KL's gradient is as large as its value.
    gain = 1 + float(results[0].max()) if method == "divergence" and chunks else 1.0
    pullback = functools.partial(_pullback, plan, gain, list(tensors))
    return attached(results, student(tensors), [rows, states, *tensors.values()], pullback)


def _pullback(
    plan: Plan,
    gain: float,
    names: list[str],
    kept: Sequence[Any],
    upstream: list[Tensor],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    rows, states, *others = kept
    tensors = dict(zip(names, others, strict=True))
    # The forward pass's own chunks give the very logits that its states came from.
    chunks = plan.chunks(rows, states)
    sums = GradientSums(
        student(tensors), needed, plan.dtype, chunks=len(chunks), sharded=plan.finisher.sharded
    )
    work = Pass(plan, tensors, len(chunks[0][0]) if chunks else 0)
    for chunk, own_states in chunks:
        slopes = [take(each, each.shape, chunk) for each in upstream]
        if any(each.any() for each in slopes):
            work.load(chunk)
            work.backward(own_states, slopes, sums, gain)
    del work
    return plan.finisher(sums.finished())
