"""The one place where a call enters the package, and where torch.compile stops following it."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
#: Puts a call into the graph. It gives the reason why it cannot, or else "" and the result.
Recorder: TypeAlias = Callable[[Callable[..., Any], Any, Any], tuple[str, Any]]


def compiling() -> bool:
    """Whether torch.compile is reading this code, and not running it."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def entry(
    function: Callable[Arguments, Returned], record: Recorder
) -> Callable[Arguments, Returned]:
    """Under torch.compile, a call that cannot be recorded breaks the graph, and says why."""
    name = function.__qualname__

    def entered(*given: Any, **named: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*given, **named)
        if compiling():
            reason, returned = record(function, given, named)
            if not reason:
                return returned
            message = f"calibrant cannot compile {name}: {reason}"
            sys.modules["torch._dynamo"].graph_break(msg=message)
        from .uncompiled import call

        return call(function, given, named)

    # torch.compile limits how often it compiles one piece of code, so each function gets its own.
    entered.__code__ = entered.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(entered)


def _refuse(*_: object) -> tuple[str, None]:
    return (
        "it works on Python's own values, so do this outside the compiled function",
        None,
    )


def outside_graphs(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    return entry(function, _refuse)
