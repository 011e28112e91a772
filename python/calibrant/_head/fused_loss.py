"""A loss and its gradients, in one pass over the chunks of an output head."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._engine.arrays import Array, TorchPlace
from .._engine.autograd import needs_gradient, scalar_beside
from .._engine.loss import Batch, Loss
from .._engine.objective import Objective
from .._engine.ranks import alone
from .._engine.result import Numbers, TokenStats, amend, reporting
from .arguments import checked, refuse_unless, student
from .passes import Pass, Plan, on_host, queued, with_gradients
from .products import GradientSums
from .softmax import Settings


def fused_loss(
    given: Mapping[str, Array],
    settings: Settings,
    objective: Objective,
    columns: dict[str, Array],
    *,
    divisor: float | None,
    skip: bool,
    chunk_rows: int | None,
) -> Loss:
    if not isinstance(objective, Objective):
        raise TypeError(
            f"the objective must be a policy's loss, such as objective.Ppo(), not {objective!r}"
        )
    with queued(given["hidden"]):
        tensors = checked(given)
        hidden, sharded = tensors["hidden"], settings["vocabulary"] != 0
        columns = columns | {"mask": tensors.get("mask")}
        batch = objective._batch(TorchPlace(hidden), hidden.shape[:-1], columns, "float64")
        # Until a row's chunk has run, it holds a stand-in that any loss can take.
        batch.columns["logprobs"] = hidden.new_full(batch.shape, -1, dtype=torch.float64)
        batch.columns["entropy"] = hidden.new_ones(batch.shape, dtype=torch.float64)
        with alone(sharded):  # shards all hold the same rollouts
            rows = _Rows(objective, batch, divisor, skip=skip)
        plan = Plan.of("token_stats", tensors, settings, len(rows.active), chunk_rows)
        unmasked = rows.on_device
        ids = tensors["tokens"].flatten()[unmasked]  # of which some may never reach a chunk
        known = (ids >= 0) & (ids < (settings["vocabulary"] or len(tensors["weight"])))
        cause = "is out of range; expected an id from 0 to the vocabulary's size less 1"
        refuse_unless(known, unmasked, batch.shape, "tokens", cause)
        shared = {name: each for name, each in batch.columns.items() if name != "offsets"}
        plan.agree_on_chunks(unmasked[: len(rows.active)] if skip else unmasked, hidden, shared)

        sums = _run_chunks(plan, tensors, objective, batch, rows, skip=skip)
        with alone(sharded):
            measured = objective._evaluate(batch, rows.divisor)[0]
        amend(measured, rows.name_the_active)
        value = scalar_beside(hidden, measured.loss, torch.float32)
        seen = (
            batch.columns[name].float() * batch.columns["mask"] for name in ("logprobs", "entropy")
        )
        stats = None if skip else TokenStats(*seen)
        loss = Loss(with_gradients(value, plan, tensors, sums), {}, {}, stats=stats)
        return reporting(loss, measured)


class _Rows:
    """Which rows count. To learn that is the head's only wait before its last chunk is queued."""

    def __init__(
        self, objective: Objective, batch: Batch, divisor: float | None, *, skip: bool
    ) -> None:
        columns = batch.columns
        # The stand-ins give the divisor, and check the columns of rollouts that will be skipped.
        whole = objective._evaluate(batch, divisor)[0]
        mask, advantages, *packed = on_host(
            *(columns[name] for name in ("mask", "token_advantages", "offsets") if name in columns)
        )
        self.divisor, self._tokens = whole.diagnostics["divisor"], whole.counts["loss"]
        #: Each rollout's first row, and then the number of rows.
        self.offsets = (
            packed[0] if packed else np.arange(batch.rollouts + 1) * batch.shape[1]
        ).tolist()
        #: The unmasked rows that may have a slope, and the others.
        self.active: Any = np.flatnonzero(mask)
        if objective._idle_without_advantage():
            self.active = _native.with_advantage(self.active, self.offsets, advantages)
        is_active = np.zeros_like(mask)
        is_active[self.active] = True
        self.idle = np.flatnonzero(mask & ~is_active)
        device = columns["mask"].device
        #: Both, in that order.
        self.on_device = torch.from_numpy(np.concatenate([self.active, self.idle])).to(device)
        if skip and len(self.idle):
            columns["mask"] = torch.from_numpy(is_active.reshape(batch.shape)).to(device)

    def rollouts_of(self, run: list[slice]) -> tuple[int, int]:
        """The first that these chunks of active rows touch, and the one after the last."""
        first, last = self.active[[run[0].start, run[-1].stop - 1]]
        return bisect_right(self.offsets, first) - 1, bisect_right(self.offsets, last)

    def name_the_active(self, diagnostics: Numbers, counts: Numbers) -> None:
        """A figure that leaves out some of the tokens does not keep the whole batch's name."""
        active, tokens = counts["loss"], self._tokens
        for numbers in (diagnostics, counts) if active < tokens else ():
            for name in [name for name in numbers if name not in ("loss", "divisor")]:
                numbers[f"active_{name}"] = numbers.pop(name)
        diagnostics["skipped_tokens"] = 1 - active / tokens if tokens else 0.0
        counts["skipped_tokens"] = tokens


def _run_chunks(
    plan: Plan,
    tensors: Mapping[str, Tensor],
    objective: Objective,
    batch: Batch,
    rows: _Rows,
    *,
    skip: bool,
) -> GradientSums:
    """Fills the batch's log-probs and entropies, and returns the gradients."""
    coupled = objective._couples_tokens(has_old_logprobs="old_logprobs" in batch.columns)
    runs = plan.runs(rows.active, rows.offsets if coupled else ())
    chunks = [chunk for run in runs for chunk in run]
    idle = [] if skip else [run[0] for run in plan.runs(rows.idle, start=len(rows.active))]
    needed = needs_gradient(student(tensors))
    work, sums = Pass(plan, tensors, chunks + idle), plan.sums(tensors, needed, len(chunks))

    def forward(chunk: slice) -> tuple[Tensor, Tensor]:
        own = rows.on_device[chunk]
        logprobs, entropy, states = work.forward(own)
        batch.columns["logprobs"].view(-1)[own] = logprobs.double()
        batch.columns["entropy"].view(-1)[own] = entropy.double()
        return own, states

    for run in runs:
        done = [forward(chunk) for chunk in run]
        if not any(needed):
            continue
        first, end = rows.rollouts_of(run)
        with alone():
            _, *gradients = objective._evaluate(batch.part(first, end, rows.offsets), rows.divisor)
        for age, (own, states) in enumerate(reversed(done)):
            if age > 0:  # only the last chunk's logits are still there
                work.load(own)
            slopes = [each.view(-1)[own - rows.offsets[first]] for each in gradients]
            work.backward(states, slopes, sums)
    for chunk in idle:
        forward(chunk)
    return sums
