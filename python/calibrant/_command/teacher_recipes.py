"""The recipes that read log-probs: those with a teacher, and RLPR."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import DataError, Result, calibrate, filter, pipeline, recipes, reward, token_stats
from .job import Answer, Job, Recipe, Setting, settings_of
from .rollouts import Rollouts
from .state_file import saved_state

_LOGITS = ("--student-logits", "--teacher-logits")


def _from_logits(job: Job) -> dict[str, Any]:
    from .files.logits_file import logits_in  # only this needs safetensors

    tokens, offsets, mask = job.rollouts.side_by_side("tokens").values()
    tokens = np.where(np.isnan(tokens), -1, tokens)  # which is valid only under the mask
    for index in np.flatnonzero((tokens != tokens.round()) | (abs(tokens) >= 2**53)):
        raise job.rollouts.item_refusal(offsets, index, "tokens", "is not an integer")
    files = [(job.paths[flag], logits_in(job.paths[flag])) for flag in _LOGITS]
    widths = [logits.shape[1] for _, logits in files]
    if job["vocabulary"] > min(widths) or (not job["vocabulary"] and widths[0] != widths[1]):
        raise ValueError(
            f"the student has {widths[0]} logits a token, and the teacher {widths[1]}; if they "
            f"share a tokenizer and the rest is padding, --set vocabulary={min(widths)}"
        )

    def scored(path: str, logits: Any) -> Any:
        if len(logits) != len(tokens):
            raise ValueError(
                f"{path} has {len(logits)} rows of logits, but the rollouts have "
                f"{len(tokens)} tokens"
            )
        real = logits[:, : job["vocabulary"] or None]
        try:
            stats = token_stats(real, tokens.astype(np.int64), job["temperature"], mask)
        except DataError as fault:
            cause = f"with {path}: {fault}"
            raise job.rollouts.item_refusal(offsets, fault.row or 0, "tokens", cause) from None
        return np.array(stats, float)

    (own, _), (taught, entropy) = (scored(*each) for each in files)
    scores = {"logprobs": own, "teacher_logprobs": taught, "teacher_entropy": entropy}
    return scores | {"offsets": offsets, "mask": mask}


def _trac(job: Job) -> Answer:
    if len(job.paths) == 1:
        raise ValueError("--student-logits requires --teacher-logits, and the reverse")
    rollouts, grouping = job.rollouts, job.grouping(paired=True)
    rewards, rates = rollouts.rewards(), rollouts.required_numbers("teacher_pass_rate")
    of_first = rates[np.unique(grouping["groups"], return_index=True)[1]][grouping["groups"]]
    differs = ~np.isclose(rates, of_first, rtol=0, atol=0, equal_nan=True)
    rollouts.refuse(differs, "teacher_pass_rate", "differs from that of its group's first line")
    if job.paths:
        tokens = _from_logits(job)
    else:
        job.refuse_changed("temperature", "vocabulary", where="on log-probs, only on raw logits")
        tokens = rollouts.side_by_side("logprobs", "teacher_logprobs", "teacher_entropy")
    settings = job.take("beta", "clip")
    result = recipes.trac(rewards, teacher_pass_rate=rates, **grouping, **tokens, **settings)
    return Answer(result, tokens["offsets"])


def _overruled(recipe: Callable[..., Result], summary: str, **meanings: str) -> Recipe:
    """For a recipe in which the verifier overrules the teacher."""
    lists = "logprobs", "teacher_logprobs"

    def compute(job: Job) -> Answer:
        tokens = job.rollouts.side_by_side(*lists)
        result = recipe(job.rollouts.rewards(), **job.grouping(), **tokens, **job.given)
        return Answer(result, tokens["offsets"])

    return Recipe(compute, summary, ("reward", *lists, "mask"), settings_of(recipe, **meanings))


def teacher_scores(rollouts: Rollouts) -> Any:
    """The mean of each rollout's token rewards."""
    mean = pipeline(reward.teacher_logprob, calibrate.token_mean)
    return mean(**rollouts.side_by_side("logprobs", "teacher_logprobs")).reward


def _references(rollouts: Rollouts) -> dict[str, Any]:
    columns = rollouts.side_by_side("reference_logprobs", "baseline_logprobs", prefix="reference_")
    if rollouts.has("format_ok"):
        columns["format_ok"] = rollouts.required_numbers("format_ok")
    return columns


def rlpr_scores(rollouts: Rollouts) -> Any:
    return reward.reference_probability(**_references(rollouts)).reward


_SCHEDULE = settings_of(
    filter.SpreadSchedule,
    ignored_steps="calls with --state that are not recorded",
    starting_steps="the calls after those, whose mean std starts the average",
    decay="of that average",
    factor="the threshold over that average",
)


def _rlpr(job: Job) -> Answer:
    if "--state" not in job.paths:
        job.refuse_changed(*_SCHEDULE, where="without --state")
    if "threshold" in job.given:
        job.refuse_changed("factor", where="beside a threshold")
    schedule = filter.SpreadSchedule(**job.take(*_SCHEDULE))
    if saved := saved_state(job.paths.get("--state")):
        saved.load_into(schedule)
    threshold = job.given.get("threshold", schedule.threshold)
    settings = job.take("pooling", "format_weight") | {"threshold": threshold}
    result = recipes.rlpr(**job.grouping(), **_references(job.rollouts), **settings)
    schedule.record(result)
    schedule.finish_step()
    job.notes.append(f"step {schedule.finished_steps}, with the threshold {threshold:g}")
    return Answer(result, state=schedule.state_dict()["state"])


TRAC = Recipe(
    _trac,
    "GRPO plus a teacher's token reward, as far as the teacher is trusted",
    (
        "reward",
        "teacher_pass_rate",
        "logprobs",
        "teacher_logprobs",
        "teacher_entropy",
        "mask",
        "tokens",
    ),
    settings_of(
        recipes.trac,
        beta="the weight of the teacher's term",
        clip="the largest size of a token's reward",
    )
    | settings_of(token_stats, temperature="divides both models' raw logits")
    | {"vocabulary": Setting(0, "how many of a row's raw logits are not padding; 0 for all")},
    flags=_LOGITS,
)
VETO = _overruled(
    recipes.veto,
    "GRPO plus a teacher's token reward, which may not blame a rollout that passed",
    beta="the weight of the teacher's term",
    passing_reward="the least reward that passes; it is needed unless rewards are 0 or 1",
    clip="the largest size of a token's reward",
)
RLSD = _overruled(
    recipes.rlsd,
    "GRPO, which a teacher shares out among the tokens",
    lam="the share of the advantage that the teacher reweights",
    clip="how far the teacher's weight may lie from 1",
)
RLPR = Recipe(
    _rlpr,
    "GRPO on how much the reasoning raises the reference answer's probability",
    ("reference_logprobs", "baseline_logprobs", "reference_mask", "format_ok"),
    settings_of(
        recipes.rlpr,
        pooling="of the reference tokens' probabilities",
        format_weight="the share of format_ok in the reward",
        threshold="the least std of rewards that keeps a group; if set, it overrides --state's",
    )
    | _SCHEDULE,
    writes=("reward", "advantage", "kept"),
    flags=("--state",),
)
