"""A loss and its gradients, in one pass over the chunks of an output head."""

from collections.abc import Mapping

import torch
from torch import Tensor

from .. import _native
from .._engine.arrays import Array, TorchPlace
from .._engine.autograd import attached, needs_gradient
from .._engine.loss import Batch, Loss
from .._engine.objective import Objective
from .._engine.ranks import alone
from .._engine.result import Result, TokenStats
from .passes import Pass, Plan, bad_row, checked, student, unmasked_rows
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
    tensors = checked(given)
    plan = Plan.of("token_stats", tensors, settings, chunk_rows)
    hidden, sharded = tensors["hidden"], plan.finisher.sharded
    batch = objective._batch(
        TorchPlace(hidden), hidden.shape[:-1], columns | {"mask": tensors.get("mask")}, "float64"
    )
    # Until a row's chunk has run, it holds a stand-in that any loss can take.
    batch.columns["logprobs"] = hidden.new_full(batch.shape, -1, dtype=torch.float64)
    batch.columns["entropy"] = hidden.new_ones(batch.shape, dtype=torch.float64)
    with alone(sharded):  # shards all hold the same rollouts
        whole = objective._evaluate(batch, divisor)[0]
    divisor = whole.diagnostics["divisor"]
    rows = unmasked_rows(tensors)
    _check_tokens(tensors["tokens"], rows, int(settings["vocabulary"]) or len(tensors["weight"]))
    if skip and objective._idle_without_advantage():
        rows = _without_idle_rollouts(batch, rows)
    plan.agree_on_chunks(
        rows, hidden, {name: each for name, each in batch.columns.items() if name != "offsets"}
    )

    sums = _run_chunks(plan, tensors, objective, batch, rows, divisor)
    with alone(sharded):
        stats = _with_skipped(objective._evaluate(batch, divisor)[0], whole.counts["loss"])
    loss = hidden.new_tensor(stats.diagnostics["loss"], dtype=torch.float32)
    (loss,) = attached(
        [loss],
        student(tensors),
        sums,
        lambda kept, slopes, _: plan.finisher(kept, float(slopes[0])),
    )
    seen = (batch.columns[name].float() * batch.columns["mask"] for name in ("logprobs", "entropy"))
    return Loss(loss, stats.diagnostics, stats.counts, stats=None if skip else TokenStats(*seen))


def _check_tokens(tokens: Tensor, rows: Tensor, vocabulary: int) -> None:
    """All of them at once, since some rows may never reach a chunk."""
    ids = tokens.flatten()[rows]
    for row in rows[(ids < 0) | (ids >= vocabulary)][:1].tolist():
        cause = "is out of range; expected an id from 0 to the vocabulary's size less 1"
        raise bad_row("tokens", tokens.shape, row, cause)


def _offsets(batch: Batch) -> list[int]:
    """Each rollout's first row, and then the number of rows."""
    if "offsets" in batch.columns:
        return batch.columns["offsets"].tolist()
    return [rollout * batch.shape[1] for rollout in range(batch.rollouts + 1)]


def _without_idle_rollouts(batch: Batch, rows: Tensor) -> Tensor:
    """Masks the rollouts that have no advantage, and returns the other rows."""
    advantages = batch.columns["token_advantages"].flatten().contiguous().cpu().numpy()
    active = _native.with_advantage(rows.cpu().numpy(), _offsets(batch), advantages)
    rows = torch.from_numpy(active).to(rows.device)
    batch.columns["mask"] = rows.new_zeros(batch.shape, dtype=torch.bool)
    batch.columns["mask"].view(-1)[rows] = True
    return rows


def _with_skipped(measured: Result, tokens: float) -> Result:
    """A figure that leaves out some of the `tokens` does not keep the whole batch's name."""
    active, stats = measured.counts["loss"], Result()
    for name, value in measured.diagnostics.items():
        own = name if active == tokens or name in ("loss", "divisor") else f"active_{name}"
        stats.diagnostics[own], stats.counts[own] = value, measured.counts[name]
    stats.diagnostics["skipped_tokens"] = 1 - active / tokens if tokens else 0.0
    stats.counts["skipped_tokens"] = tokens
    return stats


def _run_chunks(
    plan: Plan,
    tensors: Mapping[str, Tensor],
    objective: Objective,
    batch: Batch,
    rows: Tensor,
    divisor: float,
) -> list[Tensor | None]:
    """Fills the batch's log-probs and entropies, and returns the gradients."""
    coupled = objective._couples_tokens(has_old_logprobs="old_logprobs" in batch.columns)
    runs = plan.runs(rows, _offsets(batch) if coupled else ())
    sizes = [len(chunk) for run in runs for chunk in run]
    needed = needs_gradient(student(tensors))
    sums = GradientSums(
        student(tensors), needed, plan.dtype, chunks=len(sizes), sharded=plan.finisher.sharded
    )
    work = Pass(plan, tensors, max(sizes, default=0))
    work.check_settings()
    for run in runs:
        done = []
        for chunk in run:
            work.load(chunk)
            logprobs, entropy, states = work.forward()
            batch.columns["logprobs"].view(-1)[chunk] = logprobs.double()
            batch.columns["entropy"].view(-1)[chunk] = entropy.double()
            done.append((chunk, states))
        if not any(needed):
            continue
        with alone():
            _, *gradients = objective._evaluate(batch, divisor)
        for age, (chunk, states) in enumerate(reversed(done)):
            slopes = [each.view(-1)[chunk] for each in gradients]
            if any(each.any() for each in slopes):
                if age > 0:  # only the last chunk's logits are still there
                    work.load(chunk)
                work.backward(states, slopes, sums)
    return sums.finished()
