"""Refuses a setting of the wrong type by its name, which the extension cannot do."""

import functools
import inspect
import operator
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from .arrays import number
from .entry import Arguments, Returned


def switch(name: str, value: Any) -> bool:
    """Python would take "no" for True."""
    if value not in (False, True):
        raise ValueError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def check_switches(settings: Any) -> None:
    """Of a dataclass."""
    for each in fields(settings):
        if each.type is bool:
            switch(each.name, getattr(settings, each.name))


def _whole(name: str, value: Any) -> int:
    bits = 64 if name == "seed" else 63
    complaint = f"{name} is {value!r}; expected a whole number from 0 to 2**{bits} - 1"
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(complaint) from None
    if not 0 <= whole < 2**bits:
        raise ValueError(complaint)
    return whole


def with_settings(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """The function gets each argument that is annotated as float, int or bool as just that."""
    kinds = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}

    def typed(name: str, value: Any) -> Any:
        for kind, convert in ((float, number), (int, _whole), (bool, switch)):
            if kinds.get(name) is kind or (kinds.get(name) == kind | None and value is not None):
                return convert(name, value)
        return value

    @functools.wraps(function)
    def checked(*given: Any, **named: Any) -> Any:
        by_place = [*map(typed, kinds, given), *given[len(kinds) :]]
        return function(*by_place, **{name: typed(name, value) for name, value in named.items()})

    return checked
