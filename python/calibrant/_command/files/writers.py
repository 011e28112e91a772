"""The files of other tools: how each is recognised, and where its fields lie."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from .batch import Batch, Unreadable, describe
from .fields import Field, at_path, is_missing, is_number, joined_key, sum_of, taken_from, total


@dataclass
class Layout:
    writer: str
    #: The fields that do not lie under their own names.
    fields: dict[str, Field] = field(default_factory=dict)
    #: Rows that the summary counts, by what it says of them.
    counted: dict[str, Callable[[Batch], list[bool]]] = field(default_factory=dict)


#: Every name that shows a writer, or a CSV's header.
NAMES = (
    *("group", "reward", "step", "input", "output", "score", "uid", "prompt", "completion"),
    *("example_id", "_ng_task_index", "task_id", "trial", "instruction", "preference"),
)


def _length_of(name: str, first: Batch) -> dict[str, Field]:
    """In characters. Of a list of messages, those of their texts."""

    def size(text: Any) -> Any:
        if isinstance(text, list):
            return sum(size(each.get("content")) or 0 for each in text if isinstance(each, dict))
        return len(text) if isinstance(text, str) else None

    def read(batch: Batch) -> list[Any]:
        both = zip(batch.values(name), batch.texts(name), strict=True)
        return [
            size(
                value
                if isinstance(value, list) and all(isinstance(each, dict) for each in value)
                else text
            )
            for value, text in both
        ]

    own = first.has("length") or not first.has(name)
    return {} if own else {"length": Field(f"the characters of {name}", read)}


def _with_step(name: str, first: Batch, taken: Collection[str]) -> Field:
    """An audit parts the steps itself, and needs to know when a prompt comes again."""
    if not first.has("step"):
        return joined_key(name)
    both = joined_key("step", name)
    return both._replace(read=joined_key(name).read) if "step" in taken else both


def _verl(first: Batch, taken: Collection[str]) -> Layout:
    by_text = _with_step("input", first, taken)
    fields = {"group": by_text, "reward": taken_from("reward", "score", first)}

    def uid_up_to(parts: int, batch: Batch) -> list[Any]:
        pairs = zip(batch.ids("step"), batch.ids("uid"), strict=True)
        return [
            None
            if is_missing(uid)
            else uid
            if isinstance(uid, Unreadable)
            else f"{'' if is_missing(step) else step} {str(uid).rsplit('_', parts)[0]}"
            for step, uid in pairs
        ]

    def groups(batch: Batch) -> list[Any]:
        ids = uid_up_to(2, batch)
        return (
            [own or other for own, other in zip(ids, by_text.read(batch), strict=True)]
            if None in ids
            else ids
        )

    uids = [str(uid) for uid in first.ids("uid") if not is_missing(uid)]
    if any(uid.count("_") >= 2 for uid in uids):
        fields["group"] = Field("uid, without its last two parts", groups)
        fields["episode"] = Field("uid, without its last part", lambda batch: uid_up_to(1, batch))
    elif uids:
        fields["group"] = _with_step("uid", first, taken)
    return Layout("verl", fields | _length_of("output", first))


def _trl(first: Batch, taken: Collection[str]) -> Layout:
    def is_reward(name: str) -> bool:
        values = first.values(name)
        numbers = [
            is_number(each) and not isinstance(each, bool)
            for each in values
            if not is_missing(each)
        ]
        return any(numbers) or not numbers or any(isinstance(each, Unreadable) for each in values)

    others = {"step", "prompt", "completion", "advantage", "index", "__index_level_0__", *taken}
    names = [
        name
        for name in first.fields
        if name not in others and not name.lower().startswith("unnamed:") and is_reward(name)
    ]
    fields = {"group": _with_step("prompt", first, taken)} | (
        {"reward": total(*names)} if names else {}
    )
    return Layout("TRL", fields | _length_of("completion", first))


def trl_total(reward: Field, batches: Sequence[Batch]) -> Field:
    """As in a trainer, a reward function with no value for a whole group does not apply to it."""
    group_of = joined_key("step", "prompt").read
    applying = {
        (group, name)
        for batch in batches
        for group, *parts in zip(
            group_of(batch), *(at_path(batch, name) for name in reward.terms), strict=True
        )
        for name, part in zip(reward.terms, parts, strict=True)
        if not is_missing(part)
    }

    def read(batch: Batch) -> list[Any]:
        columns, sums = {name: at_path(batch, name) for name in reward.terms}, []
        for row, group in enumerate(group_of(batch)):
            names = [name for name in columns if (group, name) in applying]
            sums.append(sum_of(names, [columns[name][row] for name in names]) if names else None)
        return sums

    return reward._replace(read=read)


def _with_failures(writer: str, group: str, first: Batch, *flags: str) -> Layout:
    """The reward of a row that has any of the `flags` is missing, whatever was written for it."""

    def failed(batch: Batch) -> list[bool]:
        rows = zip(*(at_path(batch, flag) for flag in flags), strict=True)
        return [any(not is_missing(each) and each for each in row) for row in rows]

    def rewards(batch: Batch) -> list[Any]:
        both = zip(batch.values("reward"), failed(batch), strict=True)
        return [None if lost else own for own, lost in both]

    fields = {
        "group": taken_from("group", group, first),
        "reward": Field(f"reward, unless {flags[0]}", rewards),
    }
    return Layout(writer, fields, {f"with {flags[0]}, whose rewards are missing": failed})


def _verifiers(first: Batch, _: Collection[str]) -> Layout:
    group = "example_id" if first.has("example_id") else "id"
    layout = _with_failures("verifiers", group, first, "error")
    layout.fields |= _length_of("completion", first)
    return layout


def _nemo_gym(first: Batch, _: Collection[str]) -> Layout:
    flags = "mask_sample", "instance_config.mask_sample"
    return _with_failures("NeMo Gym", "_ng_task_index", first, *flags)


def _tau_bench(first: Batch, _: Collection[str]) -> Layout:
    return _with_failures("tau-bench", "task_id", first, "info.error")


def _alpaca_eval(first: Batch, taken: Collection[str]) -> Layout:
    def score(value: Any) -> Any:
        if is_missing(value) or isinstance(value, Unreadable):
            return value
        if is_number(value) and 1 <= value <= 2:
            return value - 1
        return Unreadable(f"its preference is {describe(value)}; expected 1 to 2")

    scores = Field("preference - 1", lambda batch: list(map(score, batch.values("preference"))))
    fields = {"group": joined_key("instruction"), "judge" if "judge" in taken else "reward": scores}
    return Layout("AlpacaEval", fields | _length_of("output_2", first))


_WRITERS: list[tuple[tuple[str, ...], Callable[[Batch, Collection[str]], Layout]]] = [
    (("_ng_task_index",), _nemo_gym),
    (("input", "output", "score"), _verl),
    (("example_id", "reward"), _verifiers),
    (("step", "prompt", "completion"), _trl),
    (("id", "prompt", "completion", "reward"), _verifiers),
    (("task_id", "trial", "reward"), _tau_bench),
    (("instruction", "preference"), _alpaca_eval),
]
OWN = "Calibrant"


def layout_of(first: Batch, taken: Collection[str]) -> Layout:
    """`taken` are the fields that are read as something other than the reward."""
    for names, layout in () if first.has("group") else _WRITERS:
        if all(map(first.has, names)):
            return layout(first, taken)
    return Layout(OWN)
