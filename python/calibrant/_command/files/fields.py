"""Where a field's values come from: a column, a path into one, or several columns."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple
from unicodedata import normalize

from .batch import ABSENT, Batch, Picked, Unreadable, describe, is_chat
from .cells import structure

IDS = ("group", "episode", "id", "parent")
#: The names under which a file may hold each text.
TEXTS = {
    "prompt": ("prompt", "question", "input", "instruction"),
    "completion": ("completion", "response", "output"),
    "reference": ("reference", "gts", "ground_truth", "target", "answer"),
}
_NOT_SCORES = (*IDS, *TEXTS, "step", "length", "chance", "weight", "format_ok", "state", "tokens")
#: These hold a score for each turn.
TURNS = ("turn_rewards", "progress", "safe")
_WEIGHTED = re.compile(r"(-?[0-9]*\.?[0-9]+) *\* *(.+)")


class Field(NamedTuple):
    #: For the summary.
    source: str
    read: Callable[[Batch], list[Any]]
    #: The paths of the scores that it takes or adds, each with its weight if it has one.
    terms: Sequence[str] = ()


def is_missing(value: Any) -> bool:
    return value is None or value is ABSENT or value != value


def is_number(value: Any) -> bool:
    """Whether a double can stand for it."""
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e308)


def is_score(name: str) -> bool:
    """A user's signal may have any name."""
    return name not in _NOT_SCORES and not name.endswith(("logprobs", "_entropy", "mask"))


def _within(value: Any, steps: Sequence[str]) -> Any:
    """Null on the way gives null. Parquet may hold an object as JSON text."""
    if not steps or value is None or isinstance(value, Unreadable):
        return value
    if isinstance(value, str) and value[:1] in ("{", "["):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return ABSENT
    if isinstance(value, list) and steps[0] == "*":
        return [_within(each, steps[1:]) for each in value]
    if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", steps[0]):
        number = int(steps[0])
        return _within(value[number], steps[1:]) if -len(value) <= number < len(value) else ABSENT
    for end in range(len(steps), 0, -1) if isinstance(value, dict) else ():
        if (key := ".".join(steps[:end])) in value:
            return _within(value[key], steps[end:])
    return ABSENT


def path_steps(source: str) -> list[str]:
    return re.sub(r"\[(-?[0-9]+)\]", r".\1", source).split(".")


def at_path(batch: Batch, source: str, how: str = "values") -> list[Any]:
    """A column whose own name has dots comes first."""
    if isinstance(batch, Picked):
        return batch.pick(at_path(batch.whole, source, how))
    if batch.has(source):
        return getattr(batch, how)(source)
    steps = path_steps(source)
    for end in range(len(steps) - 1, 0, -1):
        if batch.has(column := ".".join(steps[:end])):
            return [_within(value, steps[end:]) for value in batch.values(column)]
    return [ABSENT] * len(batch.places)


def sources_in(source: str) -> list[str]:
    """The paths in a+0.5*b."""
    return [_WEIGHTED.sub(r"\2", part.strip()) for part in source.split("+")]


def scores(batch: Batch, term: str) -> list[Any]:
    """As numbers, with None for those that mean a failure."""
    if not batch.has(term) and (weighted := _WEIGHTED.fullmatch(term)):
        weight = float(weighted[1])
        return [weight * each if is_number(each) else each for each in scores(batch, weighted[2])]
    values = at_path(batch, term)
    return batch.meaning(term, values) if batch.meaning else values


def _plain(part: Any) -> str:
    if isinstance(part, list):
        return "\n".join(filter(None, map(_plain, part)))
    if isinstance(part, dict) and ("type" in part or "role" in part):  # an image has no text
        return _plain(part.get("content") or part.get("text"))
    if isinstance(part, dict):
        return json.dumps(part, ensure_ascii=False, sort_keys=True, default=str)
    return "" if is_missing(part) else str(part)


def messages(value: Any) -> list[tuple[str, str]]:
    """The role and the text of each. A plain text is one message with no role."""
    if isinstance(value, str) and value.startswith("[{") and is_chat(parsed := structure(value)):
        value = parsed
    if not is_chat(value):
        return [("", _plain(value))]
    return [(each.get("role", ""), _plain(each)) for each in value if isinstance(each, dict)]


def _text(value: Any) -> str:
    said = messages(value)
    return "\n\n".join(f"{role}: {text}" if role and said[1:] else text for role, text in said)


def _key(names: Sequence[str], parts: Sequence[Any]) -> Any:
    """A short name, since a prompt can be long."""
    for name, part in zip(names, parts, strict=True):
        if isinstance(part, Unreadable):
            return Unreadable(f"its {name} {part.cause}")
        if is_missing(part):
            return Unreadable(f"its {name} is {describe(part)}")
        if isinstance(part, float) and abs(part) >= 2**53:
            return Unreadable(f"its {name} is {part}, so several ids may have been rounded to one")
    plain = [int(part) if isinstance(part, float) and part.is_integer() else part for part in parts]
    texts = [
        json.dumps(each, sort_keys=True, default=str)
        if isinstance(each, list | dict)
        else normalize("NFC", str(each))
        for each in plain
    ]
    joined = "".join(f"{len(text)}:{text}" for text in texts)
    return hashlib.blake2b(joined.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def joined_key(*sources: str | Field, how: str = "texts") -> Field:
    names = [each if isinstance(each, str) else each.source for each in sources]

    def column(batch: Batch, source: str | Field) -> list[Any]:
        if isinstance(source, Field):
            return source.read(batch)
        return at_path(batch, source, "ids" if source == "step" else how)

    def read(batch: Batch) -> list[Any]:
        keys = []
        for parts, run in groupby(zip(*(column(batch, each) for each in sources), strict=True)):
            keys += [_key(names, parts)] * len(list(run))
        return keys

    return Field(" and ".join(names), read)


def sum_of(names: Sequence[str], parts: Sequence[Any]) -> Any:
    for name, part in zip(names, parts, strict=True):
        if isinstance(part, Unreadable):
            return Unreadable(f"its {name} {part.cause}")
        if not (is_missing(part) or is_number(part)):
            return Unreadable(f"its {name} is {describe(part)}; expected a number")
    return math.nan if any(map(is_missing, parts)) else sum(map(float, parts))


def total(*names: str) -> Field:
    """A sum is missing where any of its terms is."""

    def read(batch: Batch) -> list[Any]:
        columns = [scores(batch, name) for name in names]
        return [sum_of(names, parts) for parts in zip(*columns, strict=True)]

    return Field(" + ".join(names), read, names)


def taken_from(name: str, source: str, first: Batch) -> Field:
    """a+b joins ids, and adds numbers."""
    if name in TEXTS:
        return Field(source, lambda batch: list(map(_text, at_path(batch, source, "texts"))))
    if sources_in(source) != [source] and not first.has(source):
        parts = map(str.strip, source.split("+"))
        return joined_key(*parts, how="ids") if name in IDS else total(*parts)

    def read(batch: Batch) -> list[Any]:
        if is_score(name):
            return scores(batch, source)
        values = at_path(batch, source, "ids" if name in IDS else "values")
        if name == "group" and source != name and {list, dict} & set(map(type, values)):
            return joined_key(source).read(batch)
        if name == "parent":  # pandas writes NaN at the top
            return [
                None if plain is None else own
                for own, plain in zip(values, at_path(batch, source), strict=True)
            ]
        return values

    return Field(source, read, [source])
