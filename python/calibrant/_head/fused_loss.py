"""A loss and its gradients, in one pass over the chunks of an output head."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._engine.arrays import Array, TorchPlace
from .._engine.autograd import attached, needs_gradient
from .._engine.loss import Batch, Loss
from .._engine.objective import Objective
from .._engine.ranks import alone
from .._engine.result import TokenStats
from .passes import Pass, Plan, checked, place_in, student, unmasked_rows
from .products import GradientSums, Handover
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
    tensors = checked(given)
    plan = Plan.of("token_stats", tensors, settings, chunk_rows)
    hidden, sharded = tensors["hidden"], plan.handover.sharded
    batch = objective._batch(
        TorchPlace(hidden), hidden.shape[:-1], columns | {"mask": tensors.get("mask")}, "float64"
    )
    # Until a row's chunk has run, it holds a stand-in that any loss can take.
    batch.columns["logprobs"] = hidden.new_full(batch.shape, -1, dtype=torch.float64)
    batch.columns["entropy"] = hidden.new_ones(batch.shape, dtype=torch.float64)
    with alone(sharded):  # shards all hold the same rollouts
        whole = objective._evaluate(batch, divisor, quiet=True)[0]
    divisor = whole.diagnostics["divisor"]
    rows = unmasked_rows(tensors)
    _check_tokens(tensors["tokens"], rows, int(settings["vocabulary"]) or len(tensors["weight"]))
    _check_signs(batch, rows)
    if skip and objective._idle_without_advantage():
        rows = _without_idle_rollouts(batch)
    plan.agree_on_chunks(
        rows, hidden, {name: each for name, each in batch.columns.items() if name != "offsets"}
    )

    sums = _run_chunks(plan, tensors, objective, batch, rows, divisor)
    with alone(sharded):
        stats = objective._evaluate(batch, divisor)[0]
    tokens = stats.counts["skipped_tokens"] = whole.counts["loss"]
    stats.diagnostics["skipped_tokens"] = 1 - stats.counts["loss"] / tokens if tokens else 0.0
    loss = hidden.new_tensor(stats.diagnostics["loss"], dtype=torch.float32)
    pullback = functools.partial(_pullback, plan.handover)
    own = (
        None
        if skip
        else TokenStats(
            *(
                batch.columns[name].float() * batch.columns["mask"]
                for name in ("logprobs", "entropy")
            )
        )
    )
    return Loss(
        attached([loss], student(tensors), sums, pullback)[0],
        stats.diagnostics,
        stats.counts,
        stats=own,
    )


def _pullback(
    handover: Handover, sums: Sequence[Any], upstream: list[Tensor], _: Sequence[bool]
) -> list[Tensor | None]:
    return handover(sums, float(upstream[0]))


def _check_tokens(tokens: Tensor, rows: Tensor, vocabulary: int) -> None:
    """All of them at once, since some rows may never reach a chunk."""
    ids = tokens.flatten()[rows]
    for row in rows[(ids < 0) | (ids >= vocabulary)][:1].tolist():
        raise ValueError(
            f"tokens, {place_in(tokens.shape, row)}: is out of range; "
            "expected an id from 0 to the vocabulary's size less 1"
        )


def _check_signs(batch: Batch, rows: Tensor) -> None:
    """Unlike a continuous action's, a token's log-prob is never above 0."""
    for name in (name for name in batch.columns if name.endswith("_logprobs")):
        for row in rows[batch.columns[name].flatten()[rows] > 1e-3][:1].tolist():
            raise ValueError(
                f"{name}, {place_in(batch.shape, row)}: is above 0; a cross-entropy has the other "
                "sign"
            )


def _without_idle_rollouts(batch: Batch) -> Tensor:
    """Masks the rollouts that have no advantage, and returns the other rows."""
    mask, rollouts = batch.columns["mask"], batch.rollout_of_tokens()
    counts = mask.new_zeros(batch.rollouts)
    counts[rollouts[mask & (batch.columns["token_advantages"] != 0)]] = True
    batch.columns["mask"] = mask & counts[rollouts]
    return batch.columns["mask"].flatten().nonzero()[:, 0]


def _whole_rollouts(rows: Tensor, batch: Batch, most: int) -> Sequence[Tensor]:
    """Runs of rows in which only a single rollout can be longer than `most`."""
    runs: list[int] = []
    for length in (
        batch.rollout_of_tokens().flatten()[rows].unique_consecutive(return_counts=True)[1].tolist()
    ):
        if runs and runs[-1] + length <= most:
            runs[-1] += length
        else:
            runs.append(length)
    return rows.split(runs) if runs else ()


def _run_chunks(
    plan: Plan,
    tensors: Mapping[str, Tensor],
    objective: Objective,
    batch: Batch,
    rows: Tensor,
    divisor: float,
) -> list[Tensor | None]:
    """Fills the batch's log-probs and entropies, and returns the gradients."""
    coupled = objective._traits(has_old_logprobs="old_logprobs" in batch.columns)["couples_tokens"]
    runs = _whole_rollouts(rows, batch, plan.chunk_rows) if coupled else plan.even_chunks(rows)
    sizes = [len(chunk) for run in runs for chunk in plan.even_chunks(run)]
    needed = needs_gradient(student(tensors))
    sums = GradientSums(
        student(tensors), needed, plan.dtype, chunks=len(sizes), sharded=plan.handover.sharded
    )
    work = Pass(plan, tensors, max(sizes, default=0))
    work.check_settings()
    for run in runs:
        done = []
        for chunk in plan.even_chunks(run):
            work.load(chunk)
            logprobs, entropy, states = work.forward()
            batch.columns["logprobs"].view(-1)[chunk] = logprobs.double()
            batch.columns["entropy"].view(-1)[chunk] = entropy.double()
            done.append((chunk, states))
        if not any(needed):
            continue
        with alone():
            _, *gradients = objective._evaluate(batch, divisor, quiet=True)
        for age, (chunk, states) in enumerate(reversed(done)):
            slopes = [each.view(-1)[chunk] for each in gradients]
            if any(each.any() for each in slopes):
                if age > 0:  # only the last chunk's logits are still there
                    work.load(chunk)
                work.backward(states, slopes, sums)
    return sums.finished()
