"""A teacher's values by response token: from a user's fields, or from verl's own distillation."""

from typing import Any

import torch
from torch import Tensor

from ._fields import Batch


def _of_response(logprobs: Tensor, ids: Tensor, response: Tensor) -> tuple[Tensor, ...]:
    """The sampled token's log-prob or NaN, the entropy, and the least log-prob that is listed.

    verl's rows cover the prompt too, and each is a top k for the token after it.
    """
    if logprobs.shape != ids.shape or len(ids) <= len(response):
        raise ValueError(
            f"teacher_logprobs has shape {list(logprobs.shape)} and teacher_ids "
            f"{list(ids.shape)}; expected a row for each token of the prompt and the response"
        )
    rows = slice(-len(response) - 1, -1)
    listed, sampled = logprobs[rows].double(), ids[rows] == response[:, None]
    own = (
        listed.masked_fill(~sampled, -torch.inf)
        .amax(dim=1)
        .masked_fill(~sampled.any(dim=1), torch.nan)
    )
    rest = (1 - listed.exp().sum(dim=1)).clamp(min=0)
    entropy = torch.special.entr(listed.exp()).sum(dim=1) + torch.special.entr(rest)
    return own, entropy, listed.amin(dim=1)


def teacher_columns(batch: Batch, *, needs_entropy: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Also the temperatures, where they are known."""
    logprobs, entropy, temperatures = batch["teacher_logprobs"], batch.get("teacher_entropy"), {}
    student = batch.tokens("old_log_probs")
    if (ids := batch.get("teacher_ids")) is not None:
        responses = batch["responses"]
        listed, bounds, floors = zip(*map(_of_response, logprobs, ids, responses), strict=True)
        own, least = (batch.tokens("teacher_logprobs", each) for each in (listed, floors))
        # The tokens that the top k lacks are those that the teacher most objects to. Their bound
        # says so, unless the student gave them even less.
        logprobs = least.where(own.isnan() & (least < student), own)
        if entropy is None and ids[0].shape[1] > 1:
            entropy = bounds
        temperatures = {
            "teacher_temperature": 1.0,
            # Rows may differ, and any that is not at the teacher's must show.
            "student_temperature": max(map(float, batch["temperature"]), key=lambda t: abs(t - 1)),
        }
    columns = {"logprobs": student, "teacher_logprobs": batch.tokens("teacher_logprobs", logprobs)}
    if needs_entropy:
        columns["teacher_entropy"] = batch.tokens("teacher_entropy", entropy)
    return columns, temperatures
