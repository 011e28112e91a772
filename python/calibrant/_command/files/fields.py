"""Where a field's values come from: a column, a path into one, or several columns."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from .batch import ABSENT, Batch, Unreadable, describe

IDS = ("group", "episode", "id", "parent")


class Field(NamedTuple):
    #: For the summary.
    source: str
    read: Callable[[Batch], list[Any]]
    #: Of a sum.
    terms: Sequence[str] = ()


def is_missing(value: Any) -> bool:
    return value is None or value is ABSENT or value != value


def is_number(value: Any) -> bool:
    """Whether a double can stand for it."""
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e308)


def _within(value: Any, steps: Sequence[str]) -> Any:
    """Null on the way gives null. Parquet may hold an object as JSON text."""
    if not steps or value is None or isinstance(value, Unreadable):
        return value
    if isinstance(value, str) and value[:1] in ("{", "["):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return ABSENT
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
    if batch.has(source):
        return getattr(batch, how)(source)
    steps = path_steps(source)
    for end in range(len(steps) - 1, 0, -1):
        if batch.has(column := ".".join(steps[:end])):
            return [_within(value, steps[end:]) for value in batch.values(column)]
    return [ABSENT] * len(batch.places)


def _key(names: Sequence[str], parts: Sequence[Any]) -> Any:
    """A short name, since a prompt can be long."""
    for name, part in zip(names, parts, strict=True):
        if isinstance(part, Unreadable):
            return Unreadable(f"its {name} {part.cause}")
        if is_missing(part):
            return Unreadable(f"its {name} is {describe(part)}")
    plain = [int(part) if isinstance(part, float) and part.is_integer() else part for part in parts]
    texts = [
        json.dumps(each, sort_keys=True, default=str)
        if isinstance(each, list | dict)
        else normalize("NFC", str(each))
        for each in plain
    ]
    joined = "".join(f"{len(text)}:{text}" for text in texts)
    return hashlib.blake2b(joined.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def joined_key(*names: str, how: str = "texts") -> Field:
    def read(batch: Batch) -> list[Any]:
        columns = [at_path(batch, name, "ids" if name == "step" else how) for name in names]
        return [_key(names, parts) for parts in zip(*columns, strict=True)]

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
        columns = [at_path(batch, name) for name in names]
        return [sum_of(names, parts) for parts in zip(*columns, strict=True)]

    return Field(" + ".join(names), read, names)


def taken_from(name: str, source: str, first: Batch) -> Field:
    """a+b joins ids, and adds numbers."""
    if "+" in source and not first.has(source):
        parts = map(str.strip, source.split("+"))
        return joined_key(*parts, how="ids") if name in IDS else total(*parts)

    def read(batch: Batch) -> list[Any]:
        values = at_path(batch, source, "ids" if name in IDS else "values")
        if name == "group" and source != name and {list, dict} & set(map(type, values)):
            return joined_key(source).read(batch)
        if name == "parent":  # pandas writes NaN at the top
            return [
                None if plain is None else own
                for own, plain in zip(values, at_path(batch, source), strict=True)
            ]
        return values

    return Field(source, read)
