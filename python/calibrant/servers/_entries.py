"""The parts of a reply, which may be parsed JSON or a client library's own objects."""

import math
from collections.abc import Mapping
from typing import Any

# vLLM writes -inf as this. OpenAI writes it for a token outside the top 20.
_PLACEHOLDER = -9999.0


def member(item: Any, name: str) -> Any:
    if isinstance(item, Mapping) and name in item:
        return item[name]
    if not hasattr(item, name):
        raise ValueError(f"the reply has no {name} in {str(item)[:80]!r}")
    return getattr(item, name)


def optional(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def logprob_of(entry: Any, placeholder: float = -math.inf) -> float:
    value = entry if entry is None or isinstance(entry, int | float) else member(entry, "logprob")
    return math.nan if value is None else placeholder if value <= _PLACEHOLDER else float(value)
