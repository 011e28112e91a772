"""Runs the extension's passes over the chunks of an output head, forward and backward."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._engine.arrays import Array, TorchPlace
from .._engine.autograd import attached, needs_gradient
from .._engine.deferred import checked_at_the_end
from .._engine.errors import DataError
from .._engine.ranks import agree_on, joined_group, joined_ranks
from .._engine.state import rehearsing
from .arguments import PARTS, TEACHER, bad_row, checked, refuse_shape, refuse_unless, student
from .products import GradientFinisher, GradientSums, LiveRows, Projection, narrow_sum, take
from .softmax import RESULTS, STATE_WORDS, Settings, backward, forward

#: The caller's words for what the passes over logits call a column.
_IN_A_HEAD = {
    "logits": "hidden @ weight.T",
    "teacher_logits": "teacher_hidden @ teacher_weight.T",
    "states": "the weight's shards",
}


def queued(hidden: Array) -> AbstractContextManager[object]:
    """On a GPU, the chunks are checked after the last. A CPU loses nothing by stopping at once."""
    return checked_at_the_end() if getattr(hidden, "is_cuda", False) else nullcontext()


def on_host(*tensors: Tensor) -> list[Any]:
    """As flat NumPy arrays. All are ready before the first is copied, so this is one wait."""
    return [each.cpu().numpy() for each in [each.flatten().contiguous() for each in tensors]]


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
        method: str,
        tensors: Mapping[str, Tensor],
        settings: Settings,
        rows: int,
        chunk_rows: int | None,
    ) -> "Plan":
        device, weight = tensors["hidden"].device.type, tensors["weight"]
        if torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
        else:
            factors = (
                tensors[name].dtype for name in (*PARTS[:2], *TEACHER[:2]) if name in tensors
            )
            dtype = functools.reduce(torch.promote_types, factors)
        if device == "cuda" and dtype != torch.float32 and torch.__version__ < "2.8":
            raise RuntimeError("on a GPU, a head in 16 bits needs PyTorch 2.8, to sum in float32")
        sharded = settings["vocabulary"] != 0 and joined_ranks.get() is not None
        if chunk_rows is None:
            vocabulary = max(int(settings["vocabulary"]), len(weight))
            # One chunk spares the float32 sum, which is larger than the gradient by the weight.
            spares = needs_gradient([weight])[0] and narrow_sum(weight, dtype, chunks=1)
            spared = spares * weight.shape[1] // (1 + ("teacher_weight" in tensors))
            chunk_rows = _native.rows_per_chunk(
                device != "cpu", dtype.itemsize, vocabulary, rows, spared
            )
        elif not isinstance(chunk_rows, Integral) or chunk_rows < 1:
            raise ValueError(f"chunk_rows is {chunk_rows}; expected a whole number, 1 or more")
        if settings["first_token"] != 0 and settings["vocabulary"] == 0:
            raise ValueError("first_token needs the whole `vocabulary`")
        if not sharded and settings["vocabulary"] > len(weight) and not rehearsing.get():
            raise ValueError(
                f"the weight has {len(weight)} of the vocabulary's "
                f"{settings['vocabulary']} rows; for a shard use `across`"
            )
        dtypes = [tensors[name].dtype if name in tensors else None for name in PARTS]
        finisher = GradientFinisher(dtypes, sharded, joined_group.get())
        return Plan(method, settings, dtype, chunk_rows, finisher)

    def runs(self, rows: Any, offsets: Sequence[int] = (), start: int = 0) -> list[list[slice]]:
        """The chunks of each run, as `plan_runs` in detail/head/chunks.hpp cuts a list of rows."""
        return [
            [slice(start, start := start + size) for size in sizes]
            for sizes in _native.chunk_sizes(rows, offsets, self.chunk_rows)
        ]

    def sums(
        self, tensors: Mapping[str, Tensor], needed: Sequence[bool], chunks: int
    ) -> GradientSums:
        sharded = self.finisher.sharded
        return GradientSums(student(tensors), needed, self.dtype, chunks=chunks, sharded=sharded)

    def agree_on_chunks(self, rows: Tensor, hidden: Tensor, columns: Mapping[str, Tensor]) -> None:
        """Shards take the same rows and columns, and all add up a gradient or none do."""
        if not self.finisher.sharded:
            return
        shared = {"the rows that count": rows} | {
            name: each.flatten()[rows] for name, each in columns.items()
        }
        for name, values in zip(shared, on_host(*shared.values()), strict=True):
            digest = hashlib.blake2b(values.tobytes(), digest_size=6).digest()
            agree_on(f"{name}, by their fingerprint", int.from_bytes(digest, "little"))
        agree_on("chunk_rows", self.chunk_rows)
        agree_on("whether hidden needs a gradient", needs_gradient([hidden])[0])


class Pass:
    """A method of the extension on a head's logits. `backward` follows the `load` of its chunk."""

    def __init__(self, plan: Plan, tensors: Mapping[str, Tensor], chunks: Sequence[slice]) -> None:
        self._plan, self._place = plan, TorchPlace(tensors["hidden"])
        self._shape = tensors["hidden"].shape[:-1]
        self._columns = {
            name: each for name, each in tensors.items() if name not in (*PARTS, *TEACHER, "mask")
        }
        most_rows = max((chunk.stop - chunk.start for chunk in chunks), default=0)
        self._heads = {
            logits: Projection([tensors.get(name) for name in names], plan.dtype, most_rows)
            for logits, names in (("logits", PARTS), ("teacher_logits", TEACHER))
            if names[0] in tensors
        }
        if not chunks:  # a pass over no rows still finds bad settings
            self.forward(tensors["hidden"].new_zeros(0, dtype=torch.int64))

    def load(self, rows: Tensor) -> None:
        self._rows = rows
        self._loaded = {name: take(each, self._shape, rows) for name, each in self._columns.items()}
        self._loaded |= {name: head.logits(rows) for name, head in self._heads.items()}

    def forward(self, rows: Tensor) -> list[Tensor]:
        self.load(rows)
        plan = self._plan
        return forward(self._place, plan.method, self._loaded, plan.settings, self._relocate)

    def backward(
        self,
        states: Tensor,
        slopes: Sequence[Tensor],
        sums: GradientSums,
        live: LiveRows | None = None,
        gain: Tensor | float = 1.0,
    ) -> None:
        """`gain` is about the most that a z moves its row's result: for a reverse KL, its value.

        Unless it is told which rows are `live`, it looks only on a CPU, where that is no wait.
        """
        plan, logits, settings = self._plan, self._loaded["logits"], self._plan.settings
        if live is None and logits.is_cpu:
            live = LiveRows(sizes_of(slopes).numpy(), logits.device)
        if live is not None and live.count == 0:
            return
        if plan.dtype == torch.float16:
            sizes = sizes_of(slopes) / self._loaded.get("temperature", settings["temperature"])
            scale = sums.loss_scale(sizes.max() * settings["scale"] * gain)
            slopes = [each * scale for each in slopes]
        slopes = [each.float() for each in slopes]
        backward(
            self._place, plan.method, self._loaded, settings, states, slopes, logits, self._relocate
        )
        rows = self._rows
        if live is not None:
            rows, logits = live.packed(rows.clone()), live.packed(logits)
        sums.add(self._heads["logits"], rows, logits)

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


def sizes_of(slopes: Sequence[Tensor]) -> Tensor:
    return torch.stack([each.abs().double() for each in slopes]).sum(0)


def _planned(
    method: str, tensors: Mapping[str, Tensor], settings: Settings, chunk_rows: int | None
) -> tuple[Plan, Tensor, list[slice]]:
    """Also gives the unmasked rows, and the chunks of that list."""
    hidden = tensors["hidden"]
    if "mask" in tensors:
        listed = np.flatnonzero(*on_host(tensors["mask"]))
        rows = torch.from_numpy(listed).to(hidden.device)
    else:
        listed = np.arange(hidden.shape[:-1].numel())
        rows = torch.arange(len(listed), device=hidden.device)
    plan = Plan.of(method, tensors, settings, len(rows), chunk_rows)
    plan.agree_on_chunks(rows, hidden, {})
    return plan, rows, [chunk for run in plan.runs(listed) for chunk in run]


def by_token(
    method: str, given: Mapping[str, Array], settings: Settings, chunk_rows: int | None
) -> tuple[Tensor, ...]:
    """The method's results. Their backward pass works out each chunk's logits again."""
    with queued(given["hidden"]):
        tensors = checked(given)
        plan, rows, chunks = _planned(method, tensors, settings, chunk_rows)
        hidden, work = tensors["hidden"], Pass(plan, tensors, chunks)
        shape = hidden.shape[:-1]
        results = [hidden.new_zeros(shape, dtype=torch.float32) for _ in RESULTS[method]]
        states = rows.new_empty((len(rows), STATE_WORDS[method]))
        for chunk in chunks:
            *values, states[chunk] = work.forward(rows[chunk])
            for result, value in zip(results, values, strict=True):
                result.view(-1)[rows[chunk]] = value
        gain = 1 + results[0].max() if method == "divergence" and chunks else 1.0
    pullback = functools.partial(_pullback, plan, chunks, gain, list(tensors))
    return attached(results, student(tensors), [rows, states, *tensors.values()], pullback)


def _pullback(
    plan: Plan,
    chunks: list[slice],
    gain: Tensor | float,
    names: list[str],
    kept: Sequence[Any],
    upstream: list[Tensor],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """The forward pass's own chunks give the very logits that its states came from."""
    rows, states, *others = kept
    tensors = dict(zip(names, others, strict=True))
    slopes = [take(each, each.shape, rows) for each in upstream]
    (sizes,) = on_host(sizes_of(slopes))
    planned = [(chunk, LiveRows(sizes[chunk], rows.device)) for chunk in chunks]
    sums = plan.sums(tensors, needed, len(chunks))
    with queued(tensors["hidden"]):
        work = Pass(plan, tensors, chunks or [slice(0, 0)])  # the settings have been checked
        for chunk, live in planned:
            if live.count > 0:
                work.load(rows[chunk])
                work.backward(states[chunk], [each[chunk] for each in slopes], sums, live, gain)
        del work
        return plan.finisher(sums.finished())


def weighted_divergence(
    given: Mapping[str, Array], settings: Settings, token_weights: Array, chunk_rows: int | None
) -> Tensor:
    """The weights are the slopes, so each chunk's gradient is made while its logits are there."""
    with queued(given["hidden"]):
        tensors = checked(given)
        hidden, needed = tensors["hidden"], needs_gradient(student(tensors))
        if isinstance(token_weights, Real):
            token_weights = hidden.new_full((), float(token_weights), dtype=torch.float64)
        weights = TorchPlace(hidden).convert("token_weights", token_weights, "float64")
        if weights.shape not in ((), hidden.shape[:-1]):
            refuse_shape("token_weights", weights, f"{list(hidden.shape[:-1])}, or one number")
        weights = weights.expand(hidden.shape[:-1])
        plan, rows, chunks = _planned("divergence", tensors, settings, chunk_rows)
        slopes = take(weights, weights.shape, rows)
        refuse_unless(slopes.isfinite(), rows, weights.shape, "token_weights", "is not finite")
        work, sums = Pass(plan, tensors, chunks), plan.sums(tensors, needed, len(chunks))
        total = weights.new_zeros(())
        for chunk in chunks:
            values, states = work.forward(rows[chunk])
            total += (values * slopes[chunk]).sum()
            if any(needed):
                work.backward(states, [slopes[chunk]], sums, gain=1 + values.max())
        return with_gradients(total.float(), plan, tensors, sums)


def with_gradients(
    loss: Tensor, plan: Plan, tensors: Mapping[str, Tensor], sums: GradientSums
) -> Tensor:
    """A loss whose backward pass only scales the sums."""
    return attached(
        [loss],
        student(tensors),
        sums.finished(),
        lambda kept, slopes, _: plan.finisher(kept, slopes[0]),
    )[0]
