"""Keeps torch.compile out of a call. This is imported only once the compiler has been."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def _call(function: Callable[..., Any], given: Sequence[Any], named: dict[str, Any]) -> Any:
    return function(*given, **named)


call: Callable[..., Any] = torch.compiler.disable(_call)
