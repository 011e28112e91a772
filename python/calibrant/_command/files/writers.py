"""The files of other tools: how each is recognised, and where its fields lie."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .batch import ABSENT, Batch, Unreadable, describe
from .fields import (
    Field,
    at_path,
    is_missing,
    is_number,
    joined_key,
    messages,
    scores,
    sum_of,
    taken_from,
    total,
)
from .trl_log import reward_columns

OWN = "Calibrant"
#: Every name that shows a writer, or a table's header.
NAMES = (
    *("group", "reward", "step", "input", "output", "score", "uid", "prompt", "completion"),
    *("example_id", "_ng_task_index", "task_id", "trial", "instruction", "preference"),
)


@dataclass
class Layout:
    writer: str
    #: The fields that do not lie under their own names.
    fields: dict[str, Field] = field(default_factory=dict)
    #: What the rows of a group must have in common, if the guess at the group is right.
    shared: Field | None = None
    #: It is true for a run that failed, whose scores are missing whatever was written for them.
    failed: Field | None = None
    #: It is true for a row that is no rollout.
    padding: Field | None = None
    #: The scores by which this writer means that a judge failed.
    missing: Collection[Any] = ()
    #: The number for a score that is written in another way.
    meaning: Callable[[Any], Any] | None = None


def _of(source: str, combine: Callable[..., Any], *paths: str, how: str = "values") -> Field:
    return Field(source, lambda batch: list(map(combine, *(at_path(batch, p, how) for p in paths))))


def _is_set(value: Any) -> bool:
    return not is_missing(value) and bool(value)


def _any_of(*flags: str) -> Field:
    return _of(flags[0], lambda *values: any(map(_is_set, values)), *flags)


def _moved(first: Batch, **sources: str) -> dict[str, Field]:
    """With the completion's characters as its length, unless the file has one."""
    fields = {name: taken_from(name, source, first) for name, source in sources.items()}
    if (source := sources.get("completion")) and not first.has("length"):

        def size(text: Any) -> int | None:
            return None if is_missing(text) else sum(len(each) for _, each in messages(text))

        fields["length"] = _of(f"the characters of {source}", size, source, how="texts")
    return fields


def _group(first: Batch, taken: Collection[str], key: Field) -> Field:
    """An audit parts the steps itself, and needs to know when a prompt comes again."""
    if not first.has("step"):
        return key
    both = joined_key("step", key, how="ids")
    return both._replace(read=key.read) if "step" in taken else both


def _by_id(writer: str, first: Batch, taken: Collection[str], **sources: str) -> Layout:
    """An id is a place in one data set, so rows of two may share it. Their prompts tell."""
    fields = _moved(first, **sources)
    fields["group"] = _group(first, taken, fields["group"])
    return Layout(writer, fields, shared=fields.get("prompt"))


def _verl(first: Batch, taken: Collection[str]) -> Layout:
    fields = _moved(first, reward="score", completion="output", id="uid")
    # Problems that differ only in their images have the same input.
    truth = [_of("gts", lambda each: [each], "gts", how="texts")] * first.has("gts")
    fields["group"] = by_text = _group(first, taken, joined_key("input", *truth))

    def uid_up_to(parts: int) -> Callable[[Any, Any], Any]:
        def cut(step: Any, uid: Any) -> Any:
            if is_missing(uid) or isinstance(uid, Unreadable):
                return None if is_missing(uid) else uid
            return f"{'' if is_missing(step) else step} {str(uid).rsplit('_', parts)[0]}"

        return cut

    def groups(batch: Batch) -> list[Any]:
        ids = list(map(uid_up_to(2), batch.ids("step"), batch.ids("uid")))
        others = by_text.read(batch) if None in ids else ids
        return [own or other for own, other in zip(ids, others, strict=True)]

    def is_padding(uid: Any, output: Any) -> bool:
        return not _is_set(output) and bool(re.fullmatch(r"pad[0-9a-f]+(_[0-9]+)*", str(uid)))

    def agreed(score: Any, reward: Any) -> Any:
        cause = "differs from score; choose --field reward=score or --field reward=reward"
        return score if is_missing(reward) or score == reward else Unreadable(cause)

    uids = [str(uid) for uid in first.ids("uid") if not is_missing(uid)]
    if any(uid.count("_") >= 2 and not is_padding(uid, "") for uid in uids):
        fields["group"] = Field("uid, without its last two parts", groups)
        fields["episode"] = _of(
            "uid, without its last part", uid_up_to(1), "step", "uid", how="ids"
        )
    elif uids:
        fields["group"] = _group(first, taken, taken_from("group", "uid", first))
    if first.has("reward") and "score" in taken:
        del fields["reward"]
    elif first.has("reward"):
        fields["reward"] = Field(
            "score",
            lambda batch: list(map(agreed, *(scores(batch, n) for n in ("score", "reward")))),
        )
    padding = _of("verl's padding", is_padding, "uid", "output", how="texts")
    return Layout("verl", fields, padding=padding if uids else None)


def _trl(first: Batch, taken: Collection[str]) -> Layout:
    """`TrlLog` finishes this, once it has the whole file."""
    names = [name for name in reward_columns(first) if name not in taken]
    if "reward" in names and not first.has("advantage"):
        names = ["reward"]
    fields = {"group": _group(first, taken, joined_key("prompt"))}
    fields |= {"reward": total(*names)} if names else {}
    return Layout("TRL", fields | _moved(first, completion="completion"))


def _verifiers(first: Batch, taken: Collection[str]) -> Layout:
    group = "example_id" if first.has("example_id") else "id"
    layout = _by_id(
        "verifiers", first, taken, group=group, prompt="prompt", completion="completion"
    )
    layout.failed = _any_of("error")
    return layout


def _episodes(first: Batch, _: Collection[str]) -> Layout:
    def reward(rewards: Any, trainable: Any) -> Any:
        if not isinstance(rewards, list):
            return None
        # The reward of a frozen opponent or judge is not the policy's.
        trained = [each for each, flag in zip(rewards, trainable, strict=True) if flag is not False]
        names, parts = [], []
        for named in trained or rewards:
            for name, each in named.items() if isinstance(named, dict) else ():
                each = each if isinstance(each, dict) else {"score": each}
                score, weight = each.get("score"), each.get("weight", 1)
                if weight != 0:
                    names.append(name)
                    parts.append(
                        score * weight if is_number(score) and is_number(weight) else score
                    )
        return sum_of(names, parts) if names else None

    def failed(ok: Any, traces_ok: Any, errors: Any) -> bool:
        """Errors of earlier attempts stay in an episode that ends well."""
        if isinstance(traces_ok, list) and False in traces_ok:
            return True
        return _is_set(errors) if is_missing(ok) else not ok

    def group(*ids: Any) -> Any:
        return next((each for each in ids if not is_missing(each)), ABSENT)

    fields = _moved(
        first, prompt="task.data.prompt", completion="traces.-1.nodes.-1.message.content"
    )
    source = "group.id" if first.has("group") else "task.key"
    fields["group"] = _of(source, group, "group.id", "task.key", "task.hash")
    source = "the weighted sum of traces.*.rewards"
    fields["reward"] = _of(source, reward, "traces.*.rewards", "traces.*.agent.trainable")
    if not all(map(is_missing, at_path(first, "run.work.step"))):
        fields |= _moved(first, step="run.work.step")
    return Layout("verifiers", fields, failed=_of("error", failed, "ok", "traces.*.ok", "errors"))


_GRADES = {"c": 1, "p": 0.5, "i": 0, "n": 0, "yes": 1, "true": 1, "no": 0, "false": 0}


def _grade(score: Any) -> Any:
    """As Inspect reads a score, except that an unknown word is refused and not 0."""
    value = score.get("value", score) if isinstance(score, dict) else score
    if isinstance(value, str):
        with suppress(ValueError):
            return float(_GRADES.get(value.lower(), value))
    return value


def _inspect(first: Batch, taken: Collection[str]) -> Layout:
    texts = {"prompt": "input", "completion": "output.choices.0.message.content"}
    layout = _by_id("Inspect", first, taken, group="id", id="uuid", **texts)

    def scorers(batch: Batch) -> list[str]:
        found = [each for each in batch.values("scores") if isinstance(each, dict)]
        names = dict.fromkeys(f"scores.{name}" for each in found for name in each)
        return [n for n in names if not any(f"{source}.".startswith(f"{n}.") for source in taken)]

    def rewards(batch: Batch) -> list[Any]:
        if len(names := scorers(batch)) == 1:
            return scores(batch, names[0])
        cause = f"there are several scorers; choose --field reward={' or '.join(names[:9])}"
        return [Unreadable(cause) if names else ABSENT] * len(batch.places)

    layout.fields["reward"] = Field(" or ".join(scorers(first)) or "no other scorer", rewards)
    layout.failed, layout.meaning = _any_of("error", "invalidation"), _grade
    return layout


def _promptfoo(first: Batch, _: Collection[str]) -> Layout:
    def failed(reason: Any, error: Any, graded: Any, graders_failed: Any) -> bool:
        """An assertion that does not hold also writes an `error`, with the reason 1."""
        if reason == 2 or (isinstance(graders_failed, list) and True in graders_failed):
            return True
        return reason != 1 and _is_set(error) and is_missing(graded)

    reward = "score" if first.has("score") else "success"
    texts = {"prompt": "prompt.raw", "completion": "response.output"}
    graders = "gradingResult.componentResults.*.metadata.graderError"
    return Layout(
        "promptfoo",
        _moved(first, group="testIdx", reward=reward, **texts),
        shared=taken_from("prompt", "testCase.vars", first),
        failed=_of("error", failed, "failureReason", "error", "gradingResult", graders),
    )


def _nemo_gym(first: Batch, taken: Collection[str]) -> Layout:
    texts = {"prompt": "responses_create_params.input", "completion": "response.output"}
    layout = _by_id("NeMo Gym", first, taken, group="_ng_task_index", **texts)
    layout.failed = _any_of("mask_sample", "instance_config.mask_sample")
    return layout


def _tau_bench(first: Batch, taken: Collection[str]) -> Layout:
    texts = {"prompt": "info.task.instruction", "completion": "traj"}
    layout = _by_id("tau-bench", first, taken, group="task_id", **texts)
    layout.failed = _any_of("info.error")
    return layout


def _mt_bench(first: Batch, taken: Collection[str]) -> Layout:
    fields = _moved(first, prompt="user_prompt")
    fields["group"] = joined_key("question_id", *["turn"] * first.has("turn"), how="ids")
    fields["judge" if "judge" in taken else "reward"] = taken_from("reward", "score", first)
    return Layout("MT-Bench", fields, missing=[-1])


def _alpaca_eval(first: Batch, taken: Collection[str]) -> Layout:
    def score(value: Any) -> Any:
        if is_missing(value) or isinstance(value, Unreadable):
            return value
        if is_number(value) and 1 <= value <= 2:
            return value - 1
        return Unreadable(f"its preference is {describe(value)}; expected 1 to 2")

    shifted = Field("preference - 1", lambda batch: list(map(score, scores(batch, "preference"))))
    fields = {
        "group": joined_key("instruction"),
        "judge" if "judge" in taken else "reward": shifted,
    }
    return Layout("AlpacaEval", fields | _moved(first, completion="output_2"))


def _atropos(first: Batch, _: Collection[str]) -> Layout:
    if list not in map(type, first.values("scores")):  # a chat and its scores by name
        return Layout(OWN)
    return Layout("Atropos", _moved(first, reward="scores", completion="messages"))


_WRITERS: list[tuple[tuple[str, ...], Callable[[Batch, Collection[str]], Layout]]] = [
    (("_ng_task_index",), _nemo_gym),
    (("id", "epoch", "scores"), _inspect),
    (("id", "epoch", "input", "target"), _inspect),
    (("testIdx",), _promptfoo),
    (("question_id", "judgment", "score"), _mt_bench),
    (("input", "output", "score"), _verl),
    (("example_id", "reward"), _verifiers),
    (("step", "prompt", "completion"), _trl),
    (("id", "prompt", "completion", "reward"), _verifiers),
    (("task_id", "trial", "reward"), _tau_bench),
    (("instruction", "preference"), _alpaca_eval),
    (("scores", "tokens"), _atropos),
    (("scores", "messages"), _atropos),
]


def layout_of(first: Batch, taken: Collection[str]) -> Layout:
    """`taken` are the fields that are read as something other than the reward."""
    if first.has("task") and first.has("traces"):  # these may have a `group` of their own kind
        return _episodes(first, taken)
    for names, layout in () if first.has("group") else _WRITERS:
        if all(map(first.has, names)):
            return layout(first, taken)
    return Layout(OWN)
