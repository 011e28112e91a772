"""Keeps torch.compile out of a call. This is imported only once the compiler has been."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_innermost_proxy_mode


def _call(function: Callable[..., Any], given: Sequence[Any], named: dict[str, Any]) -> Any:
    if get_innermost_proxy_mode() is not None:  # the graph would hold only the empty outputs
        raise NotImplementedError(
            "calibrant cannot be traced by torch.export or make_fx; use torch.compile"
        )
    return function(*given, **named)


call: Callable[..., Any] = torch.compiler.disable(_call)
